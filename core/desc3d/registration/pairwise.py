"""Aligning two scans."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from desc3d.compute import pick_device
from desc3d.features import infer_features
from desc3d.features.detection import DetectorSource, open_detector
from desc3d.files import as_cloud, usable
from desc3d.geometry import Cloud, Points, Scan, make_pose, move, overlap_of, pair_radius
from desc3d.interfaces import NO_POSE, Described, Look, Pass
from desc3d.pipelines import Device, Pipeline, Source, ready
from desc3d.pipelines.arguments import check_count, choose_radius, seeded
from desc3d.pipelines.devices import on_best_device
from desc3d.threads import own_threads, parallel_map

_KEYPOINTS = 5000
# Up to this many keypoints, the two scans are described side by side. More keep all threads busy with one.
_FEW = 1024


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
    matched: Points | None = field(default=None, repr=False)  # (matches, 2, 3), in the source and the target
    success: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "success", self.confidence >= 0.5)


@own_threads()
@on_best_device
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
    return align(model, ours, theirs, Looker(model, keypoints, detector, seed).looks(ours, theirs), seed)


class Looker:
    """Describes scans as the solver asks, or at a detector's keypoints. A scan keeps what was found in it."""

    def __init__(self, pipeline: Pipeline, keypoints: int | None, detector: DetectorSource | None, seed: int) -> None:
        self.pipeline, self.seed = pipeline, seed
        self.chosen = keypoints is not None or detector is not None or not pipeline.plan.detector.entry.default
        self.detector = pipeline.detector if detector is None else open_detector(detector, pipeline.place)
        self.count = check_count(_KEYPOINTS if keypoints is None else keypoints)

    def looks(self, source: Scan, target: Scan) -> Iterator[Look]:
        passes = None if self.chosen else self.pipeline.solver.passes(source, target)
        return self._detected(source, target) if passes is None else looks_in(self.pipeline, source, target, passes)

    def _detected(self, source: Scan, target: Scan) -> Iterator[Look]:
        ours, theirs = (scan.derived(self, self._places) for scan in (source, target))
        yield _look(self.pipeline, source, target, Pass(ours, theirs))
        if target.has_normals:
            # A flat scan does not show which side its sensor was on, and the wrong one reverses its normals.
            behind = source.derived("from behind", Scan.with_flipped_normals)
            yield _look(self.pipeline, behind, target, Pass(ours, theirs))

    def _places(self, scan: Scan) -> Points:
        return scan.points[self.detector.select(scan.points, self.count, 1.0, seeded(self.seed))]


def scans_for(pipeline: Pipeline, source: Cloud, target: Cloud, radius: float | str | None = None) -> tuple[Scan, Scan]:
    support = pair_radius(source, target) if radius in (None, "auto") else choose_radius(radius, ())
    ours, theirs = parallel_map(lambda cloud: Scan(cloud, support, pipeline.spec.voxel), [source, target])
    return ours, theirs


def align(pipeline: Pipeline, source: Scan, target: Scan, looks: Iterable[Look], seed: int = 0) -> Registration:
    """The solver's verdict, in the clouds' own coordinates."""
    verdict = pipeline.solver.align(source, target, looks, seeded(seed))
    if verdict.pose is NO_POSE.pose:
        return Registration(np.eye(4), 0.0, source.radius, verdict.doubt, verdict.matches)
    weighed = verdict.weighed
    return Registration(
        between_clouds(source, target, verdict.pose),
        float(verdict.confidence),
        source.radius,
        "" if verdict.confidence >= 0.5 else verdict.doubt,
        verdict.matches,
        verdict.inliers,
        overlap_of(source, target, verdict.pose),
        None if weighed is None else np.stack([source.to_cloud(weighed.source), target.to_cloud(weighed.target)], 1),
    )


def between_clouds(source: Scan, target: Scan, pose: Points) -> Points:
    """A pose between two scans' own units, in their clouds' coordinates."""
    return make_pose(pose[:3, :3], target.to_cloud(pose[:3, 3]) - pose[:3, :3] @ source.centre)


def between_scans(source: Scan, target: Scan, pose: Points) -> Points:
    """A pose between two clouds, in their scans' own units."""
    return make_pose(pose[:3, :3], target.to_local(move(source.centre, pose)))


def looks_in(pipeline: Pipeline, source: Scan, target: Scan, passes: Iterable[Pass]) -> Iterator[Look]:
    for each in passes:
        yield _look(pipeline, source, target, each)


def _look(pipeline: Pipeline, source: Scan, target: Scan, wanted: Pass) -> Look:
    def describe(side: tuple[Scan, Points]) -> Described:
        return _described(pipeline, *side, wanted.zoom)

    sides = [(source, wanted.source), (target, wanted.target)]
    are_few = pipeline.device.type == "cpu" and source is not target and all(len(places) <= _FEW for _, places in sides)
    ours, theirs = parallel_map(describe, sides) if are_few else map(describe, sides)
    if len(ours.places) * len(theirs.places) <= _FEW**2:
        return Look(ours, theirs, pick_device("cpu"))
    return Look(ours, theirs, pipeline.device, pipeline.kernel_device)


def _described(pipeline: Pipeline, scan: Scan, places: Points, zoom: float = 1.0) -> Described:
    def describe(own: Scan) -> Described:
        seen = own if zoom == 1 else Scan(own.cloud, zoom * own.radius, pipeline.spec.voxel)
        descriptors, frames, valid = infer_features(pipeline, seen, places / zoom)
        return Described(places[valid], descriptors[valid], frames[valid])

    return scan.derived((id(pipeline), zoom, places.tobytes()), describe)
