"""A surface as its sensor saw it, at the resolution of its points."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from desc3d.compute import kernel
from desc3d.geometry.arrays import Points
from desc3d.geometry.vectors import Vector, add, cross, dot, row_of, scaled, tangent

Axes = tuple[Vector, Vector, Vector]

_MOST_PIXELS, _MOST_SPREAD = 2048, 8.0
# A point hides others within the first number of voxels, and fills the gaps up to the second.
_HIDING, _FILLING = 0.45, 1.1
# Where a sensor's rays are further apart than a voxel, it fills this many pixels at least.
_LEAST_FILLING = 1.6
# Within one pixel, a surface that is seen at a grazing angle recedes by up to so many widths.
_GRAZING = 4
# A sensor seldom sees much within so many voxels.
_NEAR = 60


class Projection(NamedTuple):
    """Lambert's equal-area projection from the `sensor`, about the last of its `axes`. It takes any field of view.

    The plane's `corner` is the first pixel's, and a pixel spans the angle `step`.
    """

    sensor: Vector
    axes: Axes
    corner: tuple[float, float]
    step: float


class DepthImage(NamedTuple):
    """For each pixel of a `projection`, the row of the point that was seen there, or -1."""

    rows: NDArray[np.int32]
    projection: Projection


NO_DEPTH_IMAGE = DepthImage(
    np.empty((0, 0), np.int32),
    Projection((0.0, 0.0, 0.0), ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)), (0.0, 0.0), 1.0),
)


@kernel
def axes_along(direction: Vector) -> Axes:
    """Right-handed, with the last one along the direction."""
    z = scaled(direction, 1 / math.sqrt(dot(direction, direction))) if dot(direction, direction) else (0.0, 0.0, 1.0)
    x = tangent(z, (1.0, 0.0, 0.0))
    return x, cross(z, x), z


@kernel
def project(projection: Projection, position: Vector) -> tuple[float, float, float]:
    """Its row and column, not rounded, and its range."""
    ray, (x, y, z) = add(position, projection.sensor, -1.0), projection.axes
    length = math.sqrt(dot(ray, ray)) + 1e-12
    factor = math.sqrt(2 / (length * (1.000001 * length + dot(ray, z))))
    row, column = factor * dot(ray, x) - projection.corner[0], factor * dot(ray, y) - projection.corner[1]
    return row / projection.step, column / projection.step, length


@kernel
def seen_towards(image: DepthImage, position: Vector) -> int:
    """The row of the point that the sensor saw in the direction of a position, or -1."""
    row, column, _ = project(image.projection, position)
    if 0 <= row < image.rows.shape[0] and 0 <= column < image.rows.shape[1]:
        return int(image.rows[int(row), int(column)])
    return -1


@kernel
def projected(points: Points, sensor: Vector, voxel: float, pixels: float) -> tuple[Projection, Points, int, int]:
    """A projection that holds all points, with so many `pixels` to a typical voxel; their (N, 3) rows, columns and
    ranges; and its height and width.
    """
    ahead, inverse_ranges = (0.0, 0.0, 0.0), 0.0
    for i in range(len(points)):
        ray = add(row_of(points, i), sensor, -1.0)
        inverse = 1 / math.sqrt(dot(ray, ray) + voxel**2)
        ahead, inverse_ranges = add(ahead, ray, inverse), inverse_ranges + inverse
    unit, places = Projection(sensor, axes_along(ahead), (0.0, 0.0), 1.0), np.empty((len(points), 3))
    top, left, bottom, right = 2.0, 2.0, -2.0, -2.0
    for i in range(len(points)):
        places[i, 0], places[i, 1], places[i, 2] = row, column, _ = project(unit, row_of(points, i))
        top, left, bottom, right = min(top, row), min(left, column), max(bottom, row), max(right, column)
    step = max(voxel * inverse_ranges / len(points) / pixels, math.sqrt((bottom - top) * (right - left)) / _MOST_PIXELS)
    for i in range(len(points)):
        places[i, 0], places[i, 1] = (places[i, 0] - top) / step + 1, (places[i, 1] - left) / step + 1
    projection = Projection(sensor, unit.axes, (top - step, left - step), step)
    return projection, places, int((bottom - top) / step) + 3, int((right - left) / step) + 3


@kernel
def depth_image(points: Points, sensor: Vector, voxel: float) -> DepthImage:
    """Of (N, 3) points that are about a `voxel` apart."""
    projection, places, height, width = projected(points, sensor, voxel, 2.0)
    rows, ranks = np.full((height, width), -1, np.int32), np.full((height, width), np.inf, np.float32)
    for i in range(len(points)):
        row, column, length = row_of(places, i)
        size = min(voxel / (length * projection.step), _MOST_SPREAD)
        reach = max(_FILLING * size, _LEAST_FILLING)
        for y in range(max(int(row - reach + 0.5), 0), min(int(row + reach + 0.5), height)):
            for x in range(max(int(column - reach + 0.5), 0), min(int(column + reach + 0.5), width)):
                square = (y + 0.5 - row) ** 2 + (x + 0.5 - column) ** 2
                # Those that hide come first, by their range, and then the others, by how far aside they lie.
                rank = -1 / length if square < (_HIDING * size) ** 2 else square
                if rank < ranks[y, x] and square < reach**2:
                    ranks[y, x], rows[y, x] = rank, i
    return DepthImage(rows, projection)


@kernel
def view_faults(points: Points, sensor: Vector, voxel: float) -> Vector:
    """Of points that are about a `voxel` apart, the shares that speak against a place being their sensor's: those
    that are concealed, away from any silhouette; those beside a gap, as a shadow is from elsewhere; and those too near.
    """
    projection, places, height, width = projected(points, sensor, voxel, 1.0)
    nearest, covered = np.full((height, width), np.inf, np.float32), np.zeros((height, width), np.bool_)
    for i in range(len(points)):
        row, column, length = row_of(places, i)
        nearest[int(row), int(column)] = min(nearest[int(row), int(column)], length)
        reach = 0.8 * min(max(voxel / (length * projection.step), 1.0), 5.0)
        for y in range(max(int(row - reach + 0.5), 0), min(int(row + reach + 0.5), height)):
            for x in range(max(int(column - reach + 0.5), 0), min(int(column + reach + 0.5), width)):
                covered[y, x] = True
    concealed, beside_gaps, too_near = 0, 0, 0.0
    for i in range(len(points)):
        y, x, length = int(places[i, 0]), int(places[i, 1]), places[i, 2]
        around = max(nearest[y, x], nearest[y - 1, x], nearest[y + 1, x], nearest[y, x - 1], nearest[y, x + 1])
        concealed += around < length - _GRAZING * max(voxel, length * projection.step)
        far = int(1.5 * min(max(voxel / (length * projection.step), 1.0), 4.0) + 0.6)
        is_inside = covered[max(y - far, 0), x] & covered[min(y + far, height - 1), x]
        beside_gaps += not (is_inside & covered[y, max(x - far, 0)] & covered[y, min(x + far, width - 1)])
        too_near += max(1 - length / (_NEAR * voxel), 0)
    return concealed / len(points), beside_gaps / len(points), too_near / len(points)
