"""Every job and preset through Python and the command, at three sizes: python benchmarks/sweep.py A B

A and B are two overlapping scans. They are also cut to 2000 points, and filled to 3 million. It prints a table of
seconds. Commands read and write files, and Python calls get arrays. The `-paper` presets run on random weights.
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
    for name in "default", "equivariant", "multiview", "ukpgan":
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


def run(command, size):
    try:
        desc(*(f"{size}{word}.ply" if word in ("A", "B") else word for word in command.split()))
    except subprocess.CalledProcessError as error:
        if "Not trustworthy" not in error.stderr:
            raise


with TemporaryDirectory() as folder:
    os.chdir(folder)
    for size, clouds in enumerate(sizes.values()):
        for letter, points in zip("AB", clouds, strict=True):
            desc3d.write(f"{size}{letter}.ply", points)
    print(f"| Python / command | {' | '.join(sizes)} |\n|---|---|---|---|")
    for name, call, command in jobs():
        call(*sizes["2000 points"])
        cells = [
            f"{seconds(partial(call, *clouds), 3, 0):.2f} / {seconds(partial(run, command, size), 1, 0):.1f}"
            for size, clouds in enumerate(sizes.values())
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
