"""`register` beside Open3D and KISS-Matcher, on one core:

python benchmarks/register.py DATA VOXEL [PAIRS [PYTHON]]

DATA has the 3DMatch layout. PAIRS of each scene are drawn (by default 20), and every scan is rotated at random.
The peers are given VOXEL; `register` is given nothing. It needs `pip install open3d`, and Linux.
PYTHON has `pip install kiss-matcher`, whose wheels end at Python 3.12, and is by default this one.
"""

# ruff: noqa: E402
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before the imports, which size their thread pools by it

import numpy as np

import desc3d
from desc3d.datasets import open_dataset
from desc3d.evaluation.metrics import pose_counts, pose_is_right
from desc3d.geometry import inverse, make_pose, move, pose_error, random_rotation
from open3d_script import fpfh_ransac_icp
from timing import finish, report

voxel, sample = float(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 20


def timed(method):
    """For each pair, the seconds and the pose."""
    method(*rotated[0])
    for source, target in rotated:
        start = time.perf_counter()
        pose = method(source, target)
        yield time.perf_counter() - start, pose


def kiss():
    with TemporaryDirectory() as folder:
        given, found = Path(folder, "pairs.npz"), Path(folder, "poses.npy")
        np.savez(given, *(points for pair in rotated for points in pair))
        python = sys.argv[4] if len(sys.argv) > 4 else sys.executable
        command = [python, Path(__file__).with_name("kiss_script.py"), given, str(voxel), found]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return [(row[0], row[1:].reshape(4, 4)) for row in np.load(found)]


def scored(results):
    rows = []
    for (seconds, found), (pair, source, rotations) in zip(results, cases, strict=True):
        pose = inverse(rotations[1]) @ found @ rotations[0]
        rows.append((seconds, pose_is_right(pose, pair, source), *pose_error(pose, pair.pose, source.mean(0))))
    return np.array(rows)


rng, cases, rotated = np.random.default_rng(0), [], []
for scene in open_dataset(sys.argv[1]):
    pairs = [pair for pair in scene.pairs if pose_counts(pair) and (pair.overlap or 1) >= 0.3]
    for pair in (pairs[index] for index in rng.permutation(len(pairs))[:sample]):
        clouds = [scene.cloud(number).points for number in (pair.source, pair.target)]
        rotations = [make_pose(random_rotation(rng)) for _ in clouds]
        cases.append((pair, clouds[0], rotations))
        rotated.append(list(map(move, clouds, rotations)))

tables = {
    "desc3d": scored(timed(lambda source, target: desc3d.register(source, target).transform)),
    "KISS-Matcher": scored(kiss()),
    "Open3D": scored(timed(partial(fpfh_ransac_icp, voxel=voxel))),
}
all_right = np.all([table[:, 1] for table in tables.values()], axis=0)
print(f"{len(all_right)} pairs, of which all three get {all_right.sum()} right")
for name, table in tables.items():
    report(f"{name}: median time", np.median(table[:, 0]), "s")
    report("  mean time", table[:, 0].mean(), "s")
    report("  right", 100 * table[:, 1].mean(), "%")
    report("  median rotation error, where all are right", np.median(table[all_right, 2]), "degrees")
    report("  median translation error, likewise", np.median(table[all_right, 3]), "")
mine, *peers = (np.median(table[:, 0]) for table in tables.values())
report("speed-up on the faster peer", min(peers) / mine, "x", at_least=2)
for what, average, target in ("median", np.median, 3), ("mean", np.mean, 2):
    ratio = average(tables["KISS-Matcher"][:, 0]) / average(tables["desc3d"][:, 0])
    report(f"speed-up on KISS-Matcher, {what}", ratio, "x", at_least=target)
finish()
