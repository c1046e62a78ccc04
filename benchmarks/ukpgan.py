"""UKPGAN's grids and the `ukpgan` preset, for a scan in metres at 2 cm: python benchmarks/ukpgan.py SCAN [LARGER ...]

3DSmoothNet's C++ needs a build of PCL, so its time is a stated baseline.
"""

import sys

import numpy as np
import torch

import desc3d
from desc3d.datasets import open_dataset
from desc3d.geometry import Scan
from timing import baseline_factor, finish, peak_memory, report, seconds

BASELINE = 1.5e-3  # seconds a point

scans, shape = [desc3d.read(path).points for path in sys.argv[1:]], open_dataset("shapes")[9].cloud(0)
report("detect on a shape of 2048 points", seconds(lambda: desc3d.detect(shape)), "s", under=0.2)
for points in scans:
    report(f"detect on a scan of {len(points):,} points", seconds(lambda p=points: desc3d.detect(p)), "s", under=2)
report("  peak memory of the process", peak_memory(), "GB", under=1)

torch.set_num_threads(1)
paper = desc3d.compose("ukpgan-paper")


def grids(count=5000):
    scan = Scan(scans[0], paper.spec.radius, voxel=0)
    positions = scan.points[np.random.default_rng(0).choice(len(scan.points), count)]
    return paper.infer(scan, positions.astype(np.float32), ["signal"])


ours, theirs = seconds(grids) / 5000, BASELINE * baseline_factor()
report("frame and grid of 16^3, one thread", 1e3 * ours, "ms a point")
report("  3DSmoothNet's stated baseline", 1e3 * theirs, "ms a point")
report("  speed-up", theirs / ours, "x", at_least=10)
finish()
