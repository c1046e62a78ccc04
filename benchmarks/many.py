"""Joint poses of whole scenes: pairwise recall, time and memory, with every scan rotated at random.

python benchmarks/many.py 3dmatch 3dmatch/3DLoMatch [--seed 0] [--open3d]

Further folders give other pairs of the same scenes. A pair counts only if both scans were aligned with the reference.
`--open3d` also times a sample of the pairs that Open3D's multiway recipe registers, and scales that to them all. Its
pose graph and refinement are left out, in its favour.
"""

import argparse
import time
from itertools import combinations
from pathlib import Path

import numpy as np

import desc3d
from desc3d.datasets import first_scenes, open_dataset
from desc3d.evaluation.metrics import pose_counts, pose_is_right
from desc3d.geometry import inverse, make_pose, random_rotation
from timing import finish, peak_memory, report

SAMPLE, VOXEL = 10, 0.05


def open3d_seconds(clouds, rng):
    """With RANSAC, which is the recipe's default, and with fast global registration."""
    from open3d_script import described, fast_global, ransac

    start = time.perf_counter()
    pairs = list(combinations([described(cloud.points, VOXEL) for cloud in clouds], 2))
    describing, sample, totals = time.perf_counter() - start, rng.choice(len(pairs), SAMPLE, replace=False), []
    for method in ransac, fast_global:
        start = time.perf_counter()
        for row in sample:
            method(*zip(*pairs[row], strict=True), VOXEL)
        totals.append(describing + (time.perf_counter() - start) * len(pairs) / SAMPLE)
    return totals


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+")
parser.add_argument("--seed", type=int, default=0, help="of the rotations and of the search")
parser.add_argument("--open3d", action="store_true")
options = parser.parse_args()
datasets = [{scene.name: scene for scene in first_scenes(open_dataset(folder), None)} for folder in options.folders]
print("scene, scans, aligned, seconds, then for each folder: recall, and recall if the other groups count too")
rows, times, ratios = [], [], []
for name, scene in datasets[0].items():
    rng, start = np.random.default_rng(options.seed), time.perf_counter()
    clouds = {number: scene.cloud(number) for number in scene.scans}
    rotations = {number: make_pose(random_rotation(rng)) for number in clouds}
    result = desc3d.register_many(
        [cloud.moved(rotations[number]) for number, cloud in clouds.items()], seed=options.seed
    )
    seconds, placed, recalls = time.perf_counter() - start, dict(zip(clouds, result.scans, strict=True)), []
    for dataset in datasets:
        outcomes = []
        for pair in filter(pose_counts, dataset[name].pairs):
            source, target = placed[pair.source], placed[pair.target]
            pose = inverse(target.in_group @ rotations[pair.target]) @ source.in_group @ rotations[pair.source]
            right = source.group == target.group and pose_is_right(pose, pair, clouds[pair.source].points)
            outcomes.append((right and source.transform is not None, right))
        recalls += list(100 * np.mean(outcomes, 0))
    aligned = sum(pose is not None for pose in result.transforms)
    print(f"{name[:32]:32} {len(clouds):3} {aligned:3} {seconds:5.0f}", *(f"{x:5.1f}" for x in recalls), flush=True)
    rows.append(recalls)
    times.append(seconds)
    if options.open3d:
        ratios.append(np.divide(open3d_seconds(clouds.values(), rng), seconds))
for folder, recall, target in zip(options.folders, np.mean(rows, 0)[::2], (98, 93), strict=False):
    report(f"mean recall, {Path(folder).name}", recall, "%", at_least=target)
for method, own in zip(("RANSAC", "FGR"), np.transpose(ratios), strict=False):
    report(f"faster than Open3D with {method}: the median scene", np.median(own), "x", at_least=10)
    report(f"faster than Open3D with {method}: the worst scene", own.min(), "x", at_least=10)
report("the slowest scene", max(times), "s", under=120)
report("peak memory", peak_memory(), "GB", under=2)
finish()
