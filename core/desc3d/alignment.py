"""Aligning two scans."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from desc3d.arguments import check_count, choose_radius, seeded
from desc3d.detection import DetectorSource, open_detector
from desc3d.features import infer_features
from desc3d.files import as_cloud, usable
from desc3d.geometry import Cloud, Points, Scan, make_pose, overlap_of, pair_radius
from desc3d.interfaces import NO_POSE, Described, Detector, Look, Pass
from desc3d.pipelines import Device, Pipeline, Source, ready

_KEYPOINTS = 5000


@dataclass(frozen=True, eq=False)
class Registration:
    """`transform` is (4, 4), source -> target. Without `success` it is a best guess, and `reason` says why."""

    transform: Points
    confidence: float
    radius: float
    reason: str = ""
    matches: int = 0  # the matches that were weighed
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
    keypoints: int | None = None,
    seed: int = 0,
    detector: DetectorSource | None = None,
) -> Registration:
    """Find the rigid pose that moves `source` onto `target`. The radius is picked from the data unless given.

    With `keypoints` or a `detector`, both scans are described once, at that many (by default 5000) of its keypoints.
    """
    clouds = usable(as_cloud(source, "the source")), usable(as_cloud(target, "the target"))
    model = ready(pipeline, device)
    ours, theirs = scans_for(model, *clouds, radius)
    chosen = keypoints is not None or detector is not None or not model.plan.detector.entry.default
    passes = None if chosen else model.solver.passes(ours, theirs)
    if passes is not None:
        return align(model, ours, theirs, looks_in(model, ours, theirs, passes), seed)
    chooser = model.detector if detector is None else open_detector(detector, device)
    count = check_count(_KEYPOINTS if keypoints is None else keypoints)
    return align(model, ours, theirs, _detected(model, ours, theirs, chooser, count, seed), seed)


def scans_for(pipeline: Pipeline, source: Cloud, target: Cloud, radius: float | str | None = None) -> tuple[Scan, Scan]:
    support = pair_radius(source, target) if radius in (None, "auto") else choose_radius(radius, ())
    return Scan(source, support, pipeline.spec.voxel), Scan(target, support, pipeline.spec.voxel)


def align(pipeline: Pipeline, source: Scan, target: Scan, looks: Iterable[Look], seed: int = 0) -> Registration:
    """The solver's verdict, in the clouds' own coordinates."""
    verdict = pipeline.solver.align(source, target, looks, seeded(seed))
    if verdict.pose is NO_POSE.pose:
        return Registration(np.eye(4), 0.0, source.radius, verdict.doubt, verdict.matches)
    rotation = verdict.pose[:3, :3]
    return Registration(
        make_pose(rotation, target.to_cloud(verdict.pose[:3, 3]) - rotation @ source.centre),
        float(verdict.confidence),
        source.radius,
        "" if verdict.confidence >= 0.5 else verdict.doubt,
        verdict.matches,
        verdict.inliers,
        overlap_of(source, target, verdict.pose),
    )


def looks_in(pipeline: Pipeline, source: Scan, target: Scan, passes: Iterable[Pass]) -> Iterator[Look]:
    for each in passes:
        ours = _described(pipeline, source, each.source, each.zoom)
        yield Look(ours, _described(pipeline, target, each.target, each.zoom), pipeline.device)


def _detected(
    pipeline: Pipeline, source: Scan, target: Scan, detector: Detector, count: int, seed: int
) -> Iterator[Look]:
    ours, theirs = (scan.points[detector.select(scan.points, count, 1.0, seeded(seed))] for scan in (source, target))
    fixed = _described(pipeline, target, theirs)
    uses_normals = "normals" in vars(target)
    yield Look(_described(pipeline, source, ours), fixed, pipeline.device)
    if uses_normals:
        # A flat scan does not show which side its sensor was on, and the wrong one reverses its normals.
        yield Look(_described(pipeline, source.from_behind(), ours), fixed, pipeline.device)


def _described(pipeline: Pipeline, scan: Scan, places: Points, zoom: float = 1.0) -> Described:
    seen = scan if zoom == 1 else Scan(scan.cloud, zoom * scan.radius, pipeline.spec.voxel)
    descriptors, frames, valid = infer_features(pipeline, seen, places / zoom)
    return Described(places[valid], descriptors[valid], frames[valid])
