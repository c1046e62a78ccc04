"""FLARE and SHOT against PCL on one thread, for a scan in metres: python benchmarks/against_pcl.py SCAN

Both are given normals, and both times include building the search structure. Needs g++, pkg-config and PCL.
"""

import subprocess
import sys
from pathlib import Path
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
flare, shot = desc3d.compose("spherical+s2cnn+flare").stages["flare_0"], desc3d.compose("shot352")


def keypoints():
    scan = Scan(points, 0.3, voxel=0)
    scan.normals = prepared.normals
    return scan, scan.points[order[:COUNT]].astype(np.float32)


def frames():
    scan, centres = keypoints()
    for batch in np.array_split(centres, 20):  # as `describe` does
        flare.from_patches(Patches(scan, batch))


def descriptors():
    shot.infer(*keypoints(), ["descriptors"])


def pcl():
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "pcl_features"], text=True).split()
    rows = np.hstack([prepared.to_cloud(prepared.points), prepared.normals])[order].astype(np.float32)
    with TemporaryDirectory() as folder:
        program = Path(folder) / "features"
        subprocess.run(["g++", "-O3", Path(__file__).with_name("pcl_features.cpp"), "-o", program, *flags], check=True)
        times = subprocess.check_output([program, str(COUNT)], input=rows.tobytes()).split()
    return np.median(np.array(times, float).reshape(-1, 2), 0)


for name, theirs, work in zip(("FLARE", "SHOT"), pcl(), (frames, descriptors), strict=True):
    own = seconds(work)
    report(f"{name}, ours", 1e6 * own / COUNT, "us a keypoint")
    report(f"{name}, PCL", 1e6 * theirs / COUNT, "us a keypoint")
    report(f"{name}, speed-up", theirs / own, "x", at_least=2)
finish()
