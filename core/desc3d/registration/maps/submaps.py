"""The part of a map that a scan is registered with. Lengths are in support radii."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from desc3d.geometry import Cloud, Indices, Mask, Points, Scan, coarse_surface, inverse, move
from desc3d.geometry.cells import are_listed, cell_keys, number_cells
from desc3d.geometry.overlap import surface_gaps
from desc3d.interfaces import Guess, ScanFeatures
from desc3d.pipelines import Pipeline
from desc3d.registration.maps.contents import Contents
from desc3d.registration.maps.packed import PackedFeatures

Selection = Callable[[Points], Mask]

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


def submap(pipeline: Pipeline, contents: Contents, source: Scan, pose: Points, voted: Indices) -> Submap | None:
    """Close around where a pose into the map's units puts the scan. Of keyframes it takes the `voted`, best first.

    Those agree with each other, however far the map has drifted between two visits.
    """
    numbers = np.flatnonzero(contents.gaps_to(pose[:3, 3]) < reach_of(source))
    numbers = _leading(contents, source, voted) if contents.has_keyframes else numbers
    near = (partial(_beside, source, pose, cell) for cell in (_CELL, _KEYPOINT_CELL))
    return _assembled(pipeline, contents, numbers.tolist(), *near)


def submap_near(pipeline: Pipeline, contents: Contents, source: Scan, guess: Guess) -> Submap | None:
    """With all that the scan may reach from a guess. Of keyframes it takes the nearest."""
    centre, reach = guess.pose[:3, 3], reach_of(source) + guess.distance
    numbers = np.flatnonzero(contents.gaps_to(centre) < reach)
    if contents.has_keyframes:
        gaps = np.linalg.norm(contents.placements[numbers, :3, 3] - centre, axis=1)
        numbers = _leading(contents, source, numbers[np.argsort(gaps, kind="stable")])

    def is_near(points: Points) -> Mask:
        return np.asarray(np.linalg.norm(points - centre, axis=1) < reach)

    return _assembled(pipeline, contents, numbers.tolist(), is_near, is_near)


def _leading(contents: Contents, source: Scan, keyframes: Indices) -> Indices:
    sizes = np.cumsum([len(contents.tiles[number].points) for number in keyframes[: _KEYFRAMES[1]]])
    return keyframes[: np.clip(np.searchsorted(sizes, _TIMES * len(source.points)) + 1, *_KEYFRAMES)]


def _assembled(
    pipeline: Pipeline, contents: Contents, tiles: list[int], of_points: Selection, of_keypoints: Selection
) -> Submap | None:
    points = np.concatenate([np.empty((0, 3)), *map(contents.placed, tiles)])
    if not len(points := points[of_points(points)]):
        return None
    scan = pipeline.scan(Cloud(contents.origin + contents.radius * points, "the map"), contents.radius)
    offset = (scan.centre - contents.origin) / contents.radius
    packed = PackedFeatures.joined([contents.tile(number).features for number in tiles])
    features = packed[of_keypoints(packed.positions_under(contents.placements))].placed(contents.placements)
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


def _beside(source: Scan, pose: Points, cell: float, points: Points) -> Mask:
    def cells(scan: Scan) -> Indices:
        own = np.unique(cell_keys(coarse_surface(scan).points, cell))
        return number_cells((own[:, None] + _BESIDE).ravel(), 8 * len(own))[1]

    return are_listed(source.derived((_beside, cell), cells), cell_keys(move(points, inverse(pose)), cell))
