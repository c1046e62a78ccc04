"""The Python calls and the commands, on two overlapping scans in metres: python benchmarks/calls.py A B [--train]

`--train` adds the training with no options, and checks that its model aligns A and B.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import desc3d
from desc3d.geometry import pose_error
from timing import desc, finish, peak_memory, report, seconds

paths = [Path(path).resolve() for path in sys.argv[1:3]]
source, target = (desc3d.read(path).points for path in paths)
print(f"{len(source):,} and {len(target):,} points")
report("describe 5000 keypoints, default", seconds(lambda: desc3d.describe(source)), "s")
describing = seconds(lambda: desc3d.describe(source, 5000, "equivariant"))
report("describe 5000 keypoints, equivariant", describing, "s", under=1)
report("  peak memory of the process", peak_memory(), "GB", under=1)
describing = seconds(lambda: desc3d.describe(source, 5000, "multiview"))
report("describe 5000 keypoints, multiview", describing, "s", under=3)
report("  peak memory of the process", peak_memory(), "GB", under=1.5)
report("register", seconds(lambda: desc3d.register(source, target)), "s")
report("desc plugins", seconds(lambda: desc("plugins")), "s", under=0.5)

if "--train" in sys.argv:
    with TemporaryDirectory() as folder:
        spec = "spherical+s2cnn+folding"
        training = seconds(lambda: desc("compose", spec, "--train", cwd=folder), repeats=1, warm_up=0)
        report(f"desc compose {spec} --train", training, "s", under=300)
        pose = np.loadtxt(desc("register", *paths, "--pipeline", f"{spec}.safetensors", cwd=folder).splitlines())
    angle, _ = pose_error(pose, desc3d.register(source, target).transform, source.mean(0))
    report("  its pose against the shipped model's", angle, "degrees", under=1)
finish()
