"""Aligning two scans, and judging the answer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from desc3d.arguments import check_count, choose_radius, seeded
from desc3d.detection import DetectorSource, open_detector
from desc3d.features import Features, describe_scan, match
from desc3d.files import as_cloud, usable
from desc3d.geometry import Indices, Points, Scan, count_voxels, inverse, make_pose, move
from desc3d.geometry.icp import overlap_of, refine
from desc3d.interfaces import Matches
from desc3d.pipelines import Device, Pipeline, Source, ready

# In support radii: how near a match must end to agree with a pose, and the size of the places counted.
_TOLERANCE = 0.25
_PLACE = 0.5
# Chance alone gives a pose about this many places, even when the solver happens to find a weaker rival.
_CHANCE = 7
# Added to the support, so that a lead counts for little when there is little evidence.
_DOUBT = 10
# Shared surfaces less stiff than this can slide along each other.
_STIFF = 0.006
# A smaller share of both scans may be just a part that repeats, or that is symmetric.
_SHARED = 0.25
# Two panoramas from one place share at least this. Their rings and blind spot match even if the scanner moved.
_SHARED_IN_PLACE = 0.75


@dataclass(frozen=True, eq=False)
class Registration:
    """`transform` is (4, 4), source -> target. Without `success` it is a best guess, and `reason` says why."""

    transform: Points
    confidence: float
    radius: float
    reason: str = ""
    matches: int = 0  # mutual matches
    inliers: int = 0  # those that agree with the transform
    overlap: float = 0.0  # the share of the source that lies on the target
    success: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "success", self.confidence >= 0.5)


def register(
    source: Any,
    target: Any,
    pipeline: Source = "default",
    radius: float | str | None = None,
    device: Device = None,
    keypoints: int = 5000,
    seed: int = 0,
    detector: DetectorSource | None = None,
) -> Registration:
    """Find the rigid pose that moves `source` onto `target`. The radius is picked from the data unless given."""
    clouds = [usable(as_cloud(source, "the source")), usable(as_cloud(target, "the target"))]
    model, support = ready(pipeline, device), choose_radius(radius, clouds)
    ours, theirs = (Scan(cloud, support, model.spec.voxel) for cloud in clouds)

    chooser = model.detector if detector is None else open_detector(detector, device)
    our_rows, their_rows = (chooser.select(s.points, check_count(keypoints), 1.0, seeded(seed)) for s in (ours, theirs))

    def described(scan: Scan, rows: Indices) -> Features:
        return describe_scan(model, scan, scan.to_cloud(scan.points[rows]), rows)

    def attempt(scan: Scan) -> Registration:
        features = described(scan, our_rows)
        matches = matched(scan, theirs, features, fixed, match(features, fixed, model.device))
        return align(model, scan, theirs, matches, seed)

    fixed = described(theirs, their_rows)
    uses_normals = "normals" in vars(theirs)
    result = attempt(ours)
    if not result.success and uses_normals:
        # A flat scan does not show which side its sensor was on, and the wrong one reverses its normals.
        retried = attempt(ours.from_behind())
        result = retried if retried.success else result
    return result


def matched(source: Scan, target: Scan, ours: Features, theirs: Features, pairs: Any) -> Matches:
    """The (M, 2) rows from `match`, as points in each scan's own units."""
    rows, columns = pairs.T
    points = source.to_local(ours.keypoints[rows]), target.to_local(theirs.keypoints[columns])
    return Matches(*points, ours.frames[rows], theirs.frames[columns])


def align(pipeline: Pipeline, source: Scan, target: Scan, matches: Matches, seed: int = 0) -> Registration:
    """Solve, refine and judge. A pose is trusted if it has far more support than the best different one."""
    rng = seeded(seed)
    rough = pipeline.solver.solve(matches, _TOLERANCE, rng)
    if rough is None:
        return Registration(np.eye(4), 0.0, source.radius, "too few keypoints match", len(matches))
    pose, stiffness = refine(source, target, rough)
    residuals = _residuals(matches, pose)
    others = matches[residuals > 3 * _TOLERANCE]
    support = _places(matches, pose)
    rival = _places(others, pipeline.solver.solve(others, _TOLERANCE, rng))

    overlap = overlap_of(source, target, pose)
    shared = max(overlap, overlap_of(target, source, inverse(pose)))
    confidence = max(support - max(rival, _CHANCE), 0) / (support + _DOUBT) * min(1, shared / _SHARED)
    reason = "ambiguous: another pose fits nearly as well" if rival > 2 * _CHANCE else "no clear overlap"
    if overlap and stiffness < _STIFF:
        confidence, reason = min(confidence, 0.5 * stiffness / _STIFF), "the surfaces are free to slide"
    elif shared < _SHARED_IN_PLACE and _scanner_stood_still(source, target, pose):
        confidence, reason = confidence / 2, "what matches may be the scanner's own pattern"
    rotation = pose[:3, :3]
    shift = target.to_cloud(pose[:3, 3]) - rotation @ source.centre
    return Registration(
        make_pose(rotation, shift),
        max(confidence, 0.0),
        source.radius,
        "" if confidence >= 0.5 else reason,
        len(matches),
        int((residuals < _TOLERANCE).sum()),
        overlap,
    )


def _scanner_stood_still(source: Scan, target: Scan, pose: Points) -> bool:
    """Whether both scans are panoramas, and the pose puts their two origins together."""
    gap = np.linalg.norm(move(source.origin, pose) - target.origin)
    return bool(gap < 1) and _is_panorama(source) and _is_panorama(target)


def _is_panorama(scan: Scan) -> bool:
    """A LiDAR's scan surrounds its origin and, unlike an object that was centred, thins out far from it."""
    middle, far = np.quantile(np.linalg.norm(scan.points, axis=1), [0.5, 0.95])
    return bool(np.linalg.norm(scan.origin) < middle / 2 and far > 2.2 * middle)


def _residuals(matches: Matches, pose: Points) -> Points:
    return np.asarray(np.linalg.norm(move(matches.source, pose) - matches.target, axis=1))


def _places(matches: Matches, pose: Points | None) -> int:
    """How many separate places agree with a pose. Neighbouring matches are one piece of evidence, not many."""
    if pose is None:
        return 0
    agreeing = matches.source[_residuals(matches, pose) < _TOLERANCE]
    return count_voxels(agreeing, _PLACE) if len(agreeing) else 0
