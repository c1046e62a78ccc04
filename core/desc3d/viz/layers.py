"""The points of each scan that a report shows, and how far they end from the other scans."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from desc3d.files import as_cloud, usable
from desc3d.geometry import Points, Scan, inverse, move
from desc3d.geometry.overlap import distances_to
from desc3d.geometry.voxels import capped
from desc3d.registration import Registration
from desc3d.registration.multiway import Assembly

_POINTS, _MOST_OF_ONE = 300_000, 60_000
_VOXEL = 1 / 15


@dataclass(frozen=True)
class Layer:
    """(N, 3) `points` as the file has them, the `pose` that aligns them, and (N,) `gaps`, NaN outside the overlap."""

    name: str
    points: Points
    centre: Points
    pose: Points | None
    gaps: Points

    @property
    def width(self) -> float:
        return 2 * float(np.quantile(np.linalg.norm(self.points - self.centre, axis=1), 0.95)) or 1.0

    @property
    def placed(self) -> Points:
        return self.centre if self.pose is None else move(self.centre, self.pose)

    @property
    def overlap(self) -> float:
        return float(np.isfinite(self.gaps).mean())

    @property
    def residual(self) -> float | None:
        return float(np.nanmedian(self.gaps)) if np.isfinite(self.gaps).any() else None


def pair_layers(result: Registration, source: Any, target: Any) -> dict[int, Layer]:
    scans = {0: _scan(source, "the source", result.radius), 1: _scan(target, "the target", result.radius)}
    return _shown(scans, {0: result.transform, 1: np.eye(4)}, [(0, 1)])


def multiway_layers(result: Assembly) -> dict[int, Layer]:
    read = {number: own for number, own in enumerate(result.scans) if own.group is not None}
    scans = {number: _scan(result.given[number], own.name, result.radius) for number, own in read.items()}
    poses = {number: own.transform for number, own in read.items() if own.transform is not None}
    return _shown(
        scans, poses, [(own.source, own.target) for own in result.connections if own.used and own.source in poses]
    )


def _scan(given: Any, name: str, radius: float) -> Scan:
    return Scan(capped(usable(as_cloud(given, name))), radius, _VOXEL)


def _shown(scans: dict[int, Scan], poses: dict[int, Points], pairs: list[tuple[int, int]]) -> dict[int, Layer]:
    partners, shown = defaultdict(list), {}
    for one, other in pairs:
        partners[one].append(other)
        partners[other].append(one)
    for number, scan in scans.items():
        points = np.random.default_rng(0).permutation(scan.points)[: min(_POINTS // len(scans), _MOST_OF_ONE)]
        gaps = np.full(len(points), np.nan)
        # The median over its partners: the least would shrink with their number.
        each = [
            distances_to(
                scans[other], points, scan.pose_between_scans(scans[other], inverse(poses[other]) @ poses[number])
            )
            for other in partners[number]
        ]
        if each:
            overlapping = np.isfinite(each).any(0)
            gaps[overlapping] = np.nanmedian(np.array(each)[:, overlapping], 0) * scan.radius
        shown[number] = Layer(scan.cloud.name, scan.to_cloud(points), scan.centre, poses.get(number), gaps)
    return shown


def principal_axes(points: Points) -> Points:
    """Right, up and towards the viewer as rows, for the view from which the points look largest."""
    offsets = points - np.median(points, axis=0)
    lengths = np.linalg.norm(offsets, axis=1)
    offsets = offsets[lengths <= np.quantile(lengths, 0.98)]
    towards, _, right = np.linalg.eigh(offsets.T @ offsets)[1].T
    towards = towards * (-1 if np.mean((offsets @ towards) ** 3) < 0 else 1)  # from the hollow side of a room
    return np.stack([right, np.cross(towards, right), towards])
