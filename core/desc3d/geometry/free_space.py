"""The space that a scan's sensor saw to be empty."""

import math
from typing import NamedTuple

import numpy as np

from desc3d.compute import allocation_free, kernel, launch
from desc3d.geometry.arrays import Floats, Indices, Points
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import COARSE_VOXEL, coarse_surface
from desc3d.geometry.sensor import cube_pixel, locate_sensor
from desc3d.geometry.vectors import Vector, add, dot, row_of, transformed

_PIXELS, _TILE = 128, 16
_WIDEST = 8
_PROBES, _HIDDEN_PROBES, _LOCATING = 400, 1300, 2500
_UNSEEN = np.float32(1e30)
# A point is in front of a surface, or behind it, if it is so by this many radii plus this share of its range.
_MARGIN, _MARGIN_OF_RANGE = 0.2, 0.03
# Where poses are ranked roughly, how much the log of a violation counts against the log of the inliers.
VIOLATION_WEIGHT = 0.4


class RangeImage(NamedTuple):
    """A cube map of the nearest and the furthest `ranges` from the (3,) `sensor`, as (T, side, side, 2) tiles.

    `tiles` gives each tile's row in `ranges`, by face, row and column. All blank tiles share one row.
    """

    ranges: Floats
    tiles: Indices
    sensor: Points


NO_RANGE_IMAGE = RangeImage(np.empty((0, _TILE, _TILE, 2), np.float32), np.empty((0, 0, 0), np.int64), np.zeros(3))


def range_image(scan: Scan) -> RangeImage:
    return scan.derived(range_image, _render)


def hidden_share(scan: Scan) -> float:
    """How much of a scan lies behind the rest from its likeliest viewpoint. If much does, it had no one viewpoint."""

    def measure(scan: Scan) -> float:
        return _hidden_share(coarse_surface(scan).points, range_image(scan))

    return scan.derived(hidden_share, measure)


@allocation_free
def _hidden_share(points: Points, image: RangeImage) -> float:
    hidden, rows = 0, range(0, len(points), len(points) // _HIDDEN_PROBES + 1)
    for row in rows:
        hidden += clearance(image, row_of(points, row))[0] < -2
    return hidden / len(rows)


def free_space_violation(source: Scan, target: Scan, poses: Points) -> Points:
    """(H,): of a few points that land in the other scan's view, the share that is well inside its free space."""
    return violation_share(count_mutual_violations(source, target, poses))


def count_mutual_violations(source: Scan, target: Scan, poses: Points) -> Points:
    """As `count_violations`, summed over both directions."""
    inverses = np.asarray(np.linalg.inv(poses), np.float64)
    return count_violations(source, target, poses) + count_violations(target, source, inverses)


def violation_share(counts: Points) -> Points:
    """(H,), from (H, 3) counts."""
    return np.asarray(counts[:, 0] / (counts[:, 2] + 5))


def count_violations(source: Scan, target: Scan, poses: Points) -> Points:
    """(H, 3): of a few of the source's points, those well before the target, well behind it, and in its view."""
    counts = np.zeros((len(poses), 3))
    launch(_count_violations, len(poses), coarse_surface(source).points, range_image(target), poses, counts, grain=16)
    return counts


@allocation_free
def _count_violations(first: int, last: int, points: Points, image: RangeImage, poses: Points, counts: Points) -> None:
    for h in range(first, last):
        pose = poses[h]
        for i in range(0, len(points), len(points) // _PROBES + 1):
            ahead, behind = clearance(image, transformed(pose, row_of(points, i)))
            counts[h, 0] += ahead > 1.5
            counts[h, 1] += behind > 1.5
            counts[h, 2] += ahead > -1


def _render(scan: Scan) -> RangeImage:
    # The origin of the coordinates is no hint here, or moving a scan could change its pose.
    surface, stated = coarse_surface(scan), None if scan.cloud.viewpoint is None else scan.origin
    points, normals = (
        np.ascontiguousarray(each[:: len(each) // _LOCATING + 1]) for each in (surface.points, surface.normals)
    )
    sensor, count = locate_sensor(points, normals.astype(np.float32), stated, stated=True), _PIXELS // _TILE
    ranges = np.zeros((6, _PIXELS, _PIXELS, 2), np.float32)
    ranges[..., 0] = _UNSEEN
    _draw(surface.points, sensor, ranges)
    tiles = ranges.reshape(6, count, _TILE, count, _TILE, 2).swapaxes(2, 3).reshape(-1, _TILE, _TILE, 2)
    is_drawn = tiles[..., 0].min((1, 2)) < _UNSEEN
    kept, rows = np.unique(np.where(is_drawn, np.arange(len(tiles)), is_drawn.argmin()), return_inverse=True)
    return RangeImage(tiles[kept], rows.reshape(6, count, count), sensor)


@allocation_free
def clearance(image: RangeImage, position: Vector) -> tuple[float, float]:
    """How many margins a position lies before all that the sensor saw there, and behind it all. NaN if it saw none."""
    ray = add(position, (image.sensor[0], image.sensor[1], image.sensor[2]), -1.0)
    face, row, column = cube_pixel(ray, _PIXELS)
    y, x, side = np.uint64(row), np.uint64(column), np.uint64(_TILE)  # unsigned, they divide by a shift
    pixel = image.ranges[np.uint64(image.tiles[face, y // side, x // side]), y % side, x % side]
    length, near, far = math.sqrt(dot(ray, ray)), pixel[0], pixel[1]
    margin = _MARGIN + _MARGIN_OF_RANGE * length if near < _UNSEEN else math.nan
    return (near - length) / margin, (length - far) / margin


@kernel
def _draw(points: Points, sensor: Points, ranges: Floats) -> None:
    """Each point covers its voxel and a little more, so that no surface has holes."""
    for i in range(len(points)):
        ray = add(row_of(points, i), (sensor[0], sensor[1], sensor[2]), -1.0)
        face, row, column = cube_pixel(ray, _PIXELS)
        length, depth = math.sqrt(dot(ray, ray)), max(abs(ray[0]), abs(ray[1]), abs(ray[2]), 1e-9)
        half = int(min(0.9 * COARSE_VOXEL / depth * _PIXELS / 2 + 1, _WIDEST))
        for y in range(max(row - half, 0), min(row + half + 1, _PIXELS)):
            for x in range(max(column - half, 0), min(column + half + 1, _PIXELS)):
                ranges[face, y, x, 0] = min(ranges[face, y, x, 0], length)
                ranges[face, y, x, 1] = max(ranges[face, y, x, 1], length)
