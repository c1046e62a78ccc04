"""`register` beside Open3D and KISS-Matcher, on one core: python benchmarks/register.py DATA VOXEL [PAIRS]

DATA has the 3DMatch layout. PAIRS of each scene are drawn (by default 20), and every scan is rotated at random.
The peers are given VOXEL; `register` is given nothing. It needs `pip install open3d kiss-matcher`, and Linux.
"""

# ruff: noqa: E402
import os
import sys
import time
from functools import partial

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before the imports, which size their thread pools by it

import kiss_matcher
import numpy as np

import desc3d
from desc3d.datasets import open_dataset
from desc3d.evaluation.metrics import pose_counts, pose_is_right
from desc3d.geometry import inverse, make_pose, move, pose_error, random_rotation
from open3d_script import fpfh_ransac_icp
from timing import finish, report

voxel, sample = float(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 20


def ours(source, target):
    return desc3d.register(source, target).transform


def kiss(source, target):
    matcher = kiss_matcher.KISSMatcher(kiss_matcher.KISSMatcherConfig(voxel))
    solution = matcher.estimate(source.astype(np.float32), target.astype(np.float32))
    return make_pose(solution.rotation, solution.translation)


methods = {"desc3d": ours, "KISS-Matcher": kiss, "Open3D": partial(fpfh_ransac_icp, voxel=voxel)}
rng, rows = np.random.default_rng(0), {name: [] for name in methods}
for scene in open_dataset(sys.argv[1]):
    pairs = [pair for pair in scene.pairs if pose_counts(pair) and (pair.overlap or 1) >= 0.3]
    for pair in (pairs[index] for index in rng.permutation(len(pairs))[:sample]):
        clouds = [scene.cloud(number).points for number in (pair.source, pair.target)]
        rotations = [make_pose(random_rotation(rng)) for _ in clouds]
        rotated = [move(points, rotation) for points, rotation in zip(clouds, rotations, strict=True)]
        for name, method in methods.items():
            for _ in range(1 if rows[name] else 2):  # the first call warms up
                start = time.perf_counter()
                pose = method(*rotated)
                seconds = time.perf_counter() - start
            pose = inverse(rotations[1]) @ pose @ rotations[0]
            rows[name].append(
                (seconds, pose_is_right(pose, pair, clouds[0]), *pose_error(pose, pair.pose, clouds[0].mean(0)))
            )

tables = {name: np.array(own) for name, own in rows.items()}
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
finish()
