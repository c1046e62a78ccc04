"""Whole processes, huge inputs and busy machines: python benchmarks/end_to_end.py A B

A and B are two overlapping scans of a room, in metres. It needs `pip install open3d`.
"""

import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import desc3d
from timing import dense, desc, finish, peak_memory, report, seconds

paths = [Path(path).resolve() for path in sys.argv[1:3]]
source, target = (desc3d.read(path).points for path in paths)


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def once(work):
    return seconds(work, repeats=1, warm_up=0)


def whole_processes(folder):
    ours = seconds(lambda: desc("register", *paths))
    theirs = seconds(lambda: python(Path(__file__).with_name("open3d_script.py"), *paths, "0.05"))
    importing = seconds(lambda: python("-c", "import torch"))
    report("Open3D's script", theirs, "s")
    report("importing torch", importing, "s")
    report("desc register", ours, "s", under=round(theirs + importing, 2))
    uncompiled = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    report("  the very first run", once(lambda: desc("register", *paths, env=uncompiled)), "s", under=20)


def huge_inputs(folder):
    files, times = [folder / "source.ply", folder / "target.ply"], {}
    for count in 10**6, 10**7:
        # In a child, or the commands would start out with this process's peak memory.
        if not os.fork():
            for file, points in zip(files, (source, target), strict=True):
                desc3d.write(file, dense(points, count, 0.004), replace=True)
            os._exit(0)
        os.wait()
        times[count] = once(lambda: desc("register", *files))
        report(f"desc register, two scans of {count:,} points", times[count], "s", under=10)
    report("  peak memory", peak_memory(resource.RUSAGE_CHILDREN), "GB", under=3)
    report("  ten times the points take", times[10**7] / times[10**6], "x", under=10)
    report("  with --out in LAZ", once(lambda: desc("register", *files, "--out", folder / "moved.laz")), "s")
    cloud, found = dense(source, 10**6, 0.004), []
    report("describe 100,000 keypoints", once(lambda: found.append(desc3d.describe(cloud, 100_000))), "s")
    report("  match them with as many", once(lambda: desc3d.match(found[0], found[0])), "s")
    report("  peak memory", peak_memory(), "GB", under=1.5)


def beside_a_busy_process(folder):
    calls = {"register": lambda: desc3d.register(source, target), "detect": lambda: desc3d.detect(source)}
    for name in "default", "equivariant", "multiview":
        calls[f"describe 50, {name}"] = lambda name=name: desc3d.describe(source, 50, name)
        calls[f"describe 2000, {name}"] = lambda name=name: desc3d.describe(source, 2000, name)
    model = folder / "model.safetensors"
    calls["train"] = lambda: desc3d.train("spherical+s2cnn+folding", model, steps=20, sources=1, force=True)
    idle = {name: seconds(call, 3) for name, call in calls.items()}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            for name, call in calls.items():
                report(
                    f"{name}: {idle[name]:.3f} s; beside a busy process", seconds(call, 3, 0) / idle[name], "x", under=3
                )
        finally:
            busy.kill()


for part in whole_processes, huge_inputs, beside_a_busy_process:
    with TemporaryDirectory() as scratch:
        part(Path(scratch))
finish()
