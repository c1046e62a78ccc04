"""The part of a map that a scan is registered with. Lengths are in support radii."""

from dataclasses import dataclass, replace

import numpy as np

from desc3d.geometry import Cloud, Indices, Mask, Points, Scan, coarse_surface, inverse, move
from desc3d.geometry.cells import are_listed, cell_keys, number_cells
from desc3d.geometry.overlap import surface_gaps
from desc3d.interfaces import ScanFeatures
from desc3d.pipelines import Pipeline
from desc3d.registration.maps.contents import Contents
from desc3d.registration.maps.packed import PackedFeatures

# A submap takes keyframes until it has so many times the scan's points, but within these numbers.
_TIMES, _KEYFRAMES = 3, (2, 6)
# It has what lies in or beside the scan's cells of this size, and keypoints likewise.
_CELL, _KEYPOINT_CELL = 0.6, 0.3
_BESIDE = np.array([(x << 42) + (y << 21) + z for x in (-1, 0, 1) for y in (-1, 0, 1) for z in (-1, 0, 1)])
# A keyframe is overlapped if, of so many of its points, this share of the best keyframe's number lie on the scan.
_PROBES, _OVERLAPPED = 300, 0.25


@dataclass(frozen=True)
class Submap:
    """A `scan` in the map's coordinates; its stored `features`; and the (3,) `offset` of its units in the map's."""

    scan: Scan
    features: ScanFeatures
    offset: Points

    def poses_into(self, poses: Points) -> Points:
        """(H, 4, 4) poses into the map's units, as into its own."""
        poses = poses.copy()
        poses[:, :3, 3] -= self.offset
        return poses


def reach_of(source: Scan) -> float:
    """How far from its centre a scan extends, strays aside."""
    return float(np.quantile(np.linalg.norm(source.downsampled(0.5), axis=1), 0.97)) + 1


def submap(
    pipeline: Pipeline, contents: Contents, source: Scan, pose: Points, voted: Indices | None = None
) -> Submap | None:
    """Around where a pose into the map's units puts the scan. Of keyframes it takes the `voted`, or else the nearest.

    Those that voted agree with each other, however far the map has drifted between two visits.
    """
    numbers = np.flatnonzero(contents.gaps_to(pose[:3, 3]) < reach_of(source))
    if contents.has_keyframes:
        nearest = numbers[np.argsort(np.linalg.norm((contents.placements[numbers] - pose)[:, :3, 3], axis=1))]
        numbers = (nearest if voted is None else voted)[: _KEYFRAMES[1]]
        sizes = np.cumsum([len(contents.tiles[number].points) for number in numbers])
        numbers = numbers[: max(int(np.searchsorted(sizes, _TIMES * len(source.points))) + 1, _KEYFRAMES[0])]
    if not len(numbers):
        return None
    tiles = [contents.tile(number) for number in numbers.tolist()]
    points = np.concatenate([contents.placed(number) for number in numbers.tolist()])
    if not len(points := points[_beside(source, pose, points, _CELL)]):
        return None
    scan = pipeline.scan(Cloud(contents.origin + contents.radius * points, "the map"), contents.radius)
    offset, packed = (
        (scan.centre - contents.origin) / contents.radius,
        PackedFeatures.joined([x.features for x in tiles]),
    )
    features = packed[_beside(source, pose, packed.positions_under(contents.placements), _KEYPOINT_CELL)].placed(
        contents.placements
    )
    return Submap(scan, replace(features, positions=features.positions - offset), offset)


def overlapped_keyframes(contents: Contents, source: Scan, pose: Points) -> tuple[int, ...]:
    """For a pose into the map's units, those that share most with the scan first."""
    numbers, back = np.flatnonzero(contents.gaps_to(pose[:3, 3]) < 0), inverse(pose)
    surface, shared = coarse_surface(source), []
    for number in numbers.tolist():
        points = contents.tile(number).points
        probes = points[:: len(points) // _PROBES + 1].astype(np.float64)
        shared.append(np.isfinite(surface_gaps(probes, surface, back @ contents.placements[number], 0.2)).mean())
    order = np.argsort(-np.array(shared), kind="stable")
    return tuple(int(numbers[n]) for n in order if shared[n] > _OVERLAPPED * max(shared))


def _beside(source: Scan, pose: Points, points: Points, cell: float) -> Mask:
    def cells(scan: Scan) -> Indices:
        own = np.unique(cell_keys(coarse_surface(scan).points, cell))
        return number_cells((own[:, None] + _BESIDE).ravel(), 8 * len(own))[1]

    return are_listed(source.derived((_beside, cell), cells), cell_keys(move(points, inverse(pose)), cell))
