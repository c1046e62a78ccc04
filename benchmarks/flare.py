"""FLARE against PCL on one thread, for a scan in metres: python benchmarks/flare.py SCAN

Both are given normals, and both times include building the search structure. Needs g++, pkg-config and PCL.
"""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

import desc3d
from desc3d.geometry import Patches, Scan
from timing import finish, report, seconds

COUNT = 5000

torch.set_num_threads(1)
points = desc3d.read(sys.argv[1]).points
prepared = Scan(points, 0.3, voxel=0)
order = np.random.default_rng(0).permutation(len(points))
flare = desc3d.compose("spherical+s2cnn+flare").stages["flare_0"]


def ours():
    scan = Scan(points, 0.3, voxel=0)
    scan.normals = prepared.normals
    for rows in np.array_split(order[:COUNT], 20):  # in batches, as `describe` does
        flare.from_patches(Patches(scan, scan.points[rows].astype(np.float32)))


def pcl():
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "pcl_features"], text=True).split()
    rows = np.hstack([prepared.to_cloud(prepared.points), prepared.normals])[order].astype(np.float32)
    with TemporaryDirectory() as folder:
        program = Path(folder) / "flare"
        subprocess.run(["g++", "-O3", Path(__file__).with_name("pcl_flare.cpp"), "-o", program, *flags], check=True)
        return median(map(float, subprocess.check_output([program, str(COUNT)], input=rows.tobytes()).split()))


theirs, own = pcl(), seconds(ours)
report("FLARE, ours", 1e6 * own / COUNT, "us a frame")
report("FLARE, PCL", 1e6 * theirs / COUNT, "us a frame")
report("FLARE, speed-up", theirs / own, "x", at_least=2)
finish()
