"""Every job and preset through Python and the command, at three sizes: python benchmarks/sweep.py A B [WORD ...]

A and B are two overlapping scans. They are also cut to 2000 points, and filled to 3 million. It prints a table of
seconds. Commands read and write files, and Python calls get arrays. The `-paper` presets run on random weights.
With words, only the jobs whose names hold one of them are run.
"""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

import desc3d
from timing import dense, desc, seconds

given = [desc3d.read(path).points for path in sys.argv[1:3]]
radius = desc3d.register(*given).radius
sizes = {
    "2000 points": [np.random.default_rng(0).permutation(points)[:2000] for points in given],
    f"{len(given[0]):,}": given,
    "3 million": [dense(points, 3_000_000, radius / 100) for points in given],
}


def jobs():
    """A name, the call on two arrays, and the command on the files A and B."""
    for name in "default", "equivariant", "multiview", "ukpgan":
        yield f"`register`, `{name}`", lambda a, b, p=name: desc3d.register(a, b, p), f"register A B --pipeline {name}"
    yield "`register`, with a report", report, "register A B --report page.html --force"
    yield "`register`, with deviations", deviations, "register A B --accept 0 --deviations --out marked.ply --force"
    yield "`register`, three scans", lambda a, b: desc3d.register_many([a, b, a[::2]]), "register A B A"
    yield "`map`", lambda a, b: desc3d.Map(b).save(f"{len(b)}.map", replace=True), "map B --out M --force"
    yield "`register`, in that map", lambda a, b: desc3d.register(a, desc3d.Map.load(f"{len(b)}.map")), "register A M"
    yield "`find`", find, "find model.ply A"
    for name in "default", "equivariant", "multiview", "ukpgan", "shot352":
        yield describing(name, name, 5000)
    for name in "equivariant-paper", "multiview-paper", "ukpgan-paper":
        model = desc3d.compose(name)
        model.ready = True
        model.save(f"{name}.safetensors")
        yield describing(name, f"{name}.safetensors", 16)
    for name in "ukpgan", "iss":
        command = f"keypoints A --pipeline {name} --force"
        yield f"`keypoints`, `{name}`", lambda a, b, p=name: desc3d.detect(a, 250, p), command
    yield (
        "`draw descriptors`",
        lambda a, b: desc3d.draw("descriptors", a, "a.png", replace=True),
        "draw descriptors A --force",
    )


def describing(name, pipeline, count):
    command = f"describe A --pipeline {pipeline} --keypoints {count} --radius {radius} --detector random --force"
    return (
        f"`describe` {count}, `{name}`",
        lambda a, b: desc3d.describe(a, count, pipeline, radius, detector="random"),
        command,
    )


def report(*clouds):
    desc3d.report("page.html", desc3d.register(*clouds), clouds, replace=True)


def deviations(*clouds):
    desc3d.deviations(*clouds, desc3d.register(*clouds).accepted(0))


def find(scene, _):
    """Moved each time, or what is worked out for a scene would be used again."""
    desc3d.find("model.ply", scene + np.random.default_rng().normal(size=3))


def run(command, size):
    files = {"A": f"{size}A.ply", "B": f"{size}B.ply", "M": f"{size}.map"}
    try:
        desc(*(files.get(word, word) for word in command.split()))
    except subprocess.CalledProcessError as error:
        if error.returncode != 1 or "Traceback" in error.stderr:
            raise


with TemporaryDirectory() as folder:
    os.chdir(folder)
    for size, clouds in enumerate(sizes.values()):
        for letter, points in zip("AB", clouds, strict=True):
            desc3d.write(f"{size}{letter}.ply", points)
    middle = given[0][len(given[0]) // 2]
    desc3d.write("model.ply", given[0][np.linalg.norm(given[0] - middle, axis=1) < 4 * radius])
    print(f"| Python / command | {' | '.join(sizes)} |\n|---|---|---|---|")
    for name, call, command in (job for job in jobs() if any(word in job[0] for word in sys.argv[3:] or [""])):
        call(*sizes["2000 points"])
        cells = [
            f"{seconds(partial(call, *clouds), 1, 0):.2f} / {seconds(partial(run, command, size), 1, 0):.1f}"
            for size, clouds in enumerate(sizes.values())
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
