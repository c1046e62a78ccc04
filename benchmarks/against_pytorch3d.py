"""Rendering and the chamfer loss beside PyTorch3D's, on one thread: python benchmarks/against_pytorch3d.py SCAN

SCAN is in metres. It needs PyTorch3D, and `pip install examples/desc3d-pytorch3d`.
"""

import sys

import numpy as np
import torch

import desc3d
from desc3d.geometry import Patches, Scan
from timing import finish, report, seconds

torch.set_num_threads(1)
scan = Scan(desc3d.read(sys.argv[1]), 0.3, voxel=0)
positions = scan.points[np.random.default_rng(0).choice(len(scan.points), 4)].astype(np.float32)


def compare(what, unit, ours, theirs):
    report(what, ours, unit)
    report("  PyTorch3D", theirs, unit)
    report("  speed-up", theirs / ours, "x", at_least=2)


def rendering(name, cameras, side):
    stages = desc3d.compose({"stages": ["normal", {name: {"cameras": cameras, "side": side}}]}).stages
    patches = Patches(scan, positions, stages["normal_0"].from_patches(Patches(scan, positions))[0].numpy())
    return 1e3 * seconds(torch.no_grad()(lambda: stages[f"{name}_0"](patches)), repeats=3) / len(positions)


def chamfer(name, rows, points):
    loss, (decoded, target) = desc3d.compose(name).losses[f"{name}_0"], torch.rand(2, rows, points, 3)
    return 1e3 * seconds(lambda: loss({"decoded": decoded.requires_grad_(), "target": target}).backward(), repeats=15)


for cameras, side in (8, 64), (3, 20):
    times = (rendering(name, cameras, side) for name in ("renders", "p3d-renders"))
    compare(f"rendering {cameras} views of side {side}", "ms a keypoint", *times)
for rows, points in (96, 64), (32, 1024), (1, 2048):
    times = (chamfer(name, rows, points) for name in ("chamfer", "p3d-chamfer"))
    compare(f"chamfer loss and gradient, {rows} x {points} points", "ms", *times)
finish()
