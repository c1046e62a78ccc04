"""What detectors, solvers, datasets, importers and presets must do. Each check takes a registry entry."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from desc3d import registry
from desc3d.features import describe
from desc3d.features.detection import detect
from desc3d.geometry import make_pose, move, pose_error, random_rotation
from desc3d.interfaces import Matches, Scorer
from desc3d.pipelines import compose
from desc3d.pipelines.samples import landscape
from desc3d.testing.assertions import NotCheckedError, require

_COUNT = 20


def _made(entry: registry.Entry) -> Any:
    component = entry.load()
    return component(component.Config(**component.tiny))


def keypoints(entry: registry.Entry) -> None:
    """Distinct rows, no more than were asked for, and the same for the same seed; also of a few points."""
    for points in landscape(0).points, landscape(0).points[:5]:
        rows, again = (np.asarray(_made(entry).select(points, _COUNT, 1.0, np.random.default_rng(0))) for _ in range(2))
        require(rows.ndim == 1 and rows.dtype.kind in "iu", "it must return a list of whole numbers")
        require(0 < len(rows) <= _COUNT, f"it gave {len(rows)} keypoints, and was asked for {_COUNT}")
        require(len(set(rows) & set(range(len(points)))) == len(rows), "its rows repeat, or are outside the cloud")
        require(np.array_equal(rows, again), "the same seed gives other keypoints")


def pose_and_order(entry: registry.Entry) -> None:
    """A scorer finds the same points in any pose and order."""
    detector, points, rng = _made(entry), landscape(0).points, np.random.default_rng(0)
    if not isinstance(detector, Scorer):
        raise NotCheckedError("it is no Scorer")
    order = rng.permutation(len(points))
    moved = move(points, make_pose(random_rotation(rng), np.full(3, 7.0)))[order]
    before, after = (detect(cloud, _COUNT, detector, radius=0.6).indices for cloud in (points, moved))
    repeated = len(set(before) & set(order[after]))
    require(repeated >= 0.75 * len(before), f"only {repeated} of {len(before)} keypoints repeat")


def poses(entry: registry.Entry) -> None:
    """The pose among as many wrong matches as right ones; from too few matches, None or a finite pose."""
    rng, source = np.random.default_rng(0), landscape(0).points[:200]
    truth = make_pose(random_rotation(rng), rng.normal(size=3))
    target = move(source, truth) + rng.normal(0, 0.01, source.shape)
    target[::2] = rng.permutation(target[::2])
    frames = np.tile(np.eye(3, dtype=np.float32), (len(source), 1, 1))
    matches = Matches(source, target, frames, truth[:3, :3].astype(np.float32) @ frames)
    pose, again = (_made(entry).solve(matches, 0.25, np.random.default_rng(0)) for _ in range(2))
    require(pose is not None and pose.shape == (4, 4), "it found no (4, 4) pose")
    angle, distance = pose_error(pose, truth, source.mean(0))
    require(angle < 3 and distance < 0.1, f"its pose is {angle:.1f} degrees and {distance:.2f} radii off")
    require(np.array_equal(pose, again), "the same seed gives another pose")
    for count in range(3):
        pose = _made(entry).solve(matches[:count], 0.25, rng)
        require(pose is None or np.isfinite(pose).all(), f"its pose from {count} matches is not finite")


def scenes(entry: registry.Entry) -> None:
    """A generated dataset gives the same scene each time, with finite scans and rigid poses."""
    if not entry.load().generated:
        raise NotCheckedError("it reads files")
    scene, again = (_made(entry)[0] for _ in range(2))
    require(len(_made(entry)) and scene.scans, "it has no scans")
    for number in scene.scans:
        points = scene.cloud(number).points
        require(points.shape[1:] == (3,) and np.isfinite(points).all(), "a scan must be finite, of shape (N, 3)")
        require(np.array_equal(points, again.cloud(number).points), "the same index gives another scene")
    for pair in scene.pairs:
        require({pair.source, pair.target} <= scene.scans.keys(), "a pair names a scan that the scene lacks")
        require(np.allclose(pair.pose[:3, :3] @ pair.pose[:3, :3].T, np.eye(3), atol=1e-4), "a pose is not rigid")


def recognition(entry: registry.Entry) -> None:
    """It claims no files that are not its own."""
    with TemporaryDirectory() as folder:
        stray = Path(folder) / "notes.unknown"
        stray.write_text("no data")
        offers = [[], [stray]] if entry.kind == "importer" else [stray, stray.parent]
        require(not any(map(entry.load().recognises, offers)), "it recognises unrelated files")


def destination(entry: registry.Entry) -> None:
    """An importer's pipeline exists."""
    compose(entry.load().pipeline)


def weights(entry: registry.Entry) -> None:
    """A preset resolves, and its weights, if any, fit it and describe."""
    pipeline = compose(entry.name)
    if pipeline.ready:
        features = describe(landscape(0), np.arange(8), pipeline, radius=1.0)
        require(np.ptp(features.descriptors, axis=0).any(), "its descriptors are all alike")
