"""Finding objects: python benchmarks/objects.py DATA [accuracy] [moved] [speed]

DATA holds `objects` and `cases`. `moved` repeats `accuracy` with each scene moved away from its sensor's frame.
`speed` runs beside OpenCV's PPF and Open3D's FPFH, and needs `pip install opencv-contrib-python-headless open3d`.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import desc3d
from desc3d.datasets import open_dataset
from desc3d.evaluation.instances import count_right
from desc3d.geometry import make_pose, move, random_rotation
from desc3d.geometry.oriented import diameter
from desc3d.interfaces import Pair
from timing import finish, peak_memory, report

data, sections = Path(sys.argv[1]), sys.argv[2:] or ["accuracy", "moved", "speed"]
scenes = list(open_dataset(data / "objects"))
CASES = [
    ("toy", "toy-mesh.ply", "toy-scene.ply", "whole-frame"),
    ("toy", "toy-mesh.ply", "toy-scene-crop25.ply", "cropped"),
    ("bottle", "bottle-mm.ply", "scan-whole.ply", "whole-frame"),
    ("bottle", "bottle-mm.ply", "scan-cut-out.ply", "cut-out"),
    ("carton", "milk.pcd", "scene-without-carton.ply", None),
]


def searches():
    """Each model, each scene, and the true instances. Last come the cases."""
    for scene in scenes:
        frame = scene.cloud(0)
        for number in scene.models:
            yield scene.cloud(number), frame, [pair for pair in scene.pairs if pair.source == number]
    for folder, model, frame, truth in CASES:
        clouds = [desc3d.read(data / "cases" / folder / name) for name in (model, frame)]
        poses = [np.loadtxt(data / "cases" / folder / f"{truth}.truth.txt")] if truth else []
        yield *clouds, [Pair(0, 1, pose, symmetric=folder == "bottle") for pose in poses]


def accuracy(moved=False):
    rng, motions, rows = np.random.default_rng(0), {}, []
    for model, frame, truths in searches():
        shift = rng.normal(0, np.linalg.norm(np.median(frame.points, axis=0)), 3)
        motion = motions.setdefault(frame.name, make_pose(random_rotation(rng), shift) if moved else np.eye(4))
        scene = replace(frame.moved(motion), viewpoint=None) if moved else frame
        poses = [each.transform for each in desc3d.find(model, scene)]
        right = count_right(model, poses, [replace(pair, pose=motion @ pair.pose) for pair in truths])
        # Some cups are not listed, so a further one there may be right.
        rows.append((len(truths), right, len(poses) - right, "cup" in model.name))
    (listed, right, wrong, are_cups), cases = np.array(rows).T, slice(-len(CASES), None)
    print("With the scenes moved:" if moved else "In their sensors' frames:")
    found, count = right.sum() - right[cases].sum(), listed.sum() - listed[cases].sum()
    report(f"listed instances found, {found} of {count}", 100 * found / count, "%", at_least=90)
    report(f"  and of the cases' {listed[cases].sum()}", right[cases].sum(), "")
    report("further cups claimed", wrong[are_cups == 1].sum(), "")
    false = wrong[are_cups == 0].sum()
    report(f"other claims right, {false} wrong", 100 * right.sum() / (right.sum() + false), "%", at_least=97)


def opencv_ppf(model):
    """At a step of 0.1, since at 0.05 training is too slow to wait for. It is not timed. Normals are Open3D's."""
    import cv2
    import open3d

    detector = cv2.ppf_match_3d.PPF3DDetector(0.1, 0.05)
    oriented, width = np.c_[model.points, model.normals].astype(np.float32), diameter(model.points)
    detector.trainModel(oriented)

    def search(points):
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)).voxel_down_sample(width / 20)
        cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(12))
        cloud.orient_normals_towards_camera_location()
        scene = np.c_[np.asarray(cloud.points), np.asarray(cloud.normals)].astype(np.float32)
        poses = detector.match(scene, 1 / 40, 0.025)[:2]
        return cv2.ppf_match_3d.ICP(100, 0.005, 2.5, 8).registerModelToScene(oriented, scene, poses)[1][0].pose

    return search


def speed():
    """One model for each scene, which is new to the call. The slow peers get only every third scene."""
    from open3d_script import fpfh_ransac_icp

    chosen = [(scene.cloud(scene.pairs[-1].source), scene) for scene in scenes]
    rows = {name: [] for name in ("desc3d", "OpenCV's PPF", "Open3D's FPFH")}
    for number, (model, scene) in enumerate(chosen):
        points, truths = scene.cloud(0).points, [pair for pair in scene.pairs if pair.source == scene.pairs[-1].source]
        desc3d.find(model, move(points, make_pose(None, np.array([0, 0, 1e-6]))))
        methods = (
            lambda points, model=model: next((each.transform for each in desc3d.find(model, points)), np.eye(4)),
            None if number % 3 else opencv_ppf(model),
            lambda points, model=model: fpfh_ransac_icp(model.points, points, voxel=diameter(model.points) / 25),
        )
        for own, method in zip(rows.values(), methods[: 1 if number % 3 else 3], strict=False):
            start = time.perf_counter()
            pose = method(points)
            own.append((time.perf_counter() - start, count_right(model, [np.array(pose)], truths)))
    ours, *peers = (np.median(own, axis=0)[0] for own in rows.values())
    for name, own in rows.items():
        report(
            f"{name}: best pose right in {sum(x for _, x in own)} of {len(own)}; median", np.median(own, axis=0)[0], "s"
        )
    report("a prepared model in a new depth frame, median", ours, "s", under=0.5)
    report("  and the slowest", max(rows["desc3d"])[0], "s")
    report("speed-up on the faster peer", min(peers) / np.median(rows["desc3d"][::3], axis=0)[0], "x", at_least=2)


if "accuracy" in sections:
    accuracy()
    report("peak memory", peak_memory(), "GB", under=1)
if "moved" in sections:
    accuracy(moved=True)
if "speed" in sections:
    speed()
finish()
