"""Joint poses of whole scenes: pairwise recall, time and memory, with every scan rotated at random.

python benchmarks/many.py 3dmatch 3dmatch/3DLoMatch

Further folders give other pairs of the same scenes. A pair counts only if both scans were aligned with the reference.
"""

import sys
import time
from pathlib import Path

import numpy as np

import desc3d
from desc3d.datasets import first_scenes, open_dataset
from desc3d.evaluation.metrics import pose_counts, pose_is_right
from desc3d.geometry import inverse, make_pose, random_rotation
from timing import finish, peak_memory, report

datasets = [{scene.name: scene for scene in first_scenes(open_dataset(folder), None)} for folder in sys.argv[1:]]
print("scene, scans, aligned, seconds, then for each folder: recall, and recall if the other groups count too")
rows, times = [], []
for name, scene in datasets[0].items():
    rng, start = np.random.default_rng(0), time.perf_counter()
    clouds = {number: scene.cloud(number) for number in scene.scans}
    rotations = {number: make_pose(random_rotation(rng)) for number in clouds}
    result = desc3d.register_many([cloud.moved(rotations[number]) for number, cloud in clouds.items()])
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
for folder, recall, target in zip(sys.argv[1:], np.mean(rows, 0)[::2], (98, 93), strict=False):
    report(f"mean recall, {Path(folder).name}", recall, "%", at_least=target)
report("the slowest scene", max(times), "s", under=120)
report("peak memory", peak_memory(), "GB", under=2)
finish()
