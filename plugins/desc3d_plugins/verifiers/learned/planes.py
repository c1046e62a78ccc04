"""A scan's dominant planes. Lengths are in support radii.

Floors and walls fit those of any other room, so overlap on them says little. And a plane that has all of its own scan
on one side is most likely such a wall, beyond which the other scan should have nothing either.
"""

from typing import NamedTuple

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry import (
    Mask,
    Points,
    Scan,
    Vector,
    add,
    add_products,
    central_moments,
    coarse_surface,
    dot,
    extreme_axis,
    row_of,
    scaled,
)

_MOST_PLANES, _SAMPLE, _SEEDS = 5, 1500, 48
# A plane holds at least this share of the scan, and is seeded by a point with at most this surface variation.
_LEAST_SHARE, _FLAT = 0.04, 0.02
# A point lies on a plane if it is this near, and its normal has this cosine with the plane's.
_NEAR, _PARALLEL = 0.12, 0.93
# A plane bounds its scan if, this far from it, under the second share lies behind it and over the third in front.
_CLEAR, _BEHIND, _IN_FRONT = 0.3, 0.01, 0.05
_BEYOND = 0.5


class Planes(NamedTuple):
    """(P, 4) `equations` that are positive on the scan's fuller side, and (P,) `bounds`: the share of the scan that
    lies on each plane that bounds it, and otherwise 0.
    """

    equations: Points
    bounds: Points


def dominant_planes(scan: Scan) -> Planes:
    surface = coarse_surface(scan)
    rows = np.arange(0, len(surface.points), len(surface.points) // _SAMPLE + 1)
    return Planes(*_extract(surface.points[rows], surface.normals[rows], surface.variation[rows] < _FLAT))


@kernel
def meet_planes(planes: Planes, position: Vector, normal: Vector) -> tuple[bool, float]:
    """Whether a point lies on one of the planes, and the greatest of the `bounds` that it lies beyond."""
    is_on, beyond = False, 0.0
    for k in range(len(planes.bounds)):
        axis, offset = row_of(planes.equations, k), planes.equations[k, 3]
        is_on |= _lies_on(axis, offset, position, normal)
        if dot(axis, position) + offset < -_BEYOND:
            beyond = max(beyond, planes.bounds[k])
    return is_on, beyond


@kernel
def _lies_on(axis: Vector, offset: float, position: Vector, normal: Vector) -> bool:
    return (abs(dot(axis, position) + offset) < _NEAR) & (abs(dot(axis, normal)) > _PARALLEL)


@kernel
def _extract(points: Points, normals: Points, flat: Mask) -> tuple[Points, Points]:
    """Sequential RANSAC, in which a flat point's tangent plane is a hypothesis."""
    equations, bounds, left = np.zeros((_MOST_PLANES, 4)), np.zeros(_MOST_PLANES), np.ones(len(points), np.bool_)
    for k in range(_MOST_PLANES):
        axis, offset, count = _best_seed(points, normals, flat, left)
        if count < max(_LEAST_SHARE * len(points), 6):
            return equations[:k], bounds[:k]
        for _ in range(2):
            axis, offset = _refitted(points, normals, axis, offset)
        on, in_front, behind = 0, 0, 0
        for i in range(len(points)):
            is_on, height = _lies_on(axis, offset, row_of(points, i), row_of(normals, i)), offset
            height += dot(axis, row_of(points, i))
            on, in_front, behind = on + is_on, in_front + (height > _CLEAR), behind + (height < -_CLEAR)
            left[i] &= not is_on
        sign = 1.0 if in_front >= behind else -1.0
        equations[k, 0], equations[k, 1], equations[k, 2] = scaled(axis, sign)
        equations[k, 3] = sign * offset
        if min(in_front, behind) < _BEHIND * len(points) and max(in_front, behind) > _IN_FRONT * len(points):
            bounds[k] = on / len(points)
    return equations, bounds


@kernel
def _best_seed(points: Points, normals: Points, flat: Mask, left: Mask) -> tuple[Vector, float, int]:
    """The tangent plane that holds most of the points that are left, and their count."""
    best, skipped, stride = ((0.0, 0.0, 0.0), 0.0, 0), 0, len(points) // (2 * _SEEDS) + 1
    for seed in range(len(points)):
        skipped += flat[seed] & left[seed]
        if skipped == stride:
            axis, count, skipped = row_of(normals, seed), 0, 0
            offset = -dot(axis, row_of(points, seed))
            for i in range(len(points)):
                count += left[i] & _lies_on(axis, offset, row_of(points, i), row_of(normals, i))
            best = (axis, offset, count) if count > best[2] else best
    return best


@kernel
def _refitted(points: Points, normals: Points, axis: Vector, offset: float) -> tuple[Vector, float]:
    """The least-squares plane of the points that lie on this one."""
    count, sums, products = 0.0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(points)):
        point = row_of(points, i)
        if _lies_on(axis, offset, point, row_of(normals, i)):
            count, sums, products = count + 1, add(sums, point, 1.0), add_products(products, point, 1.0)
    if count < 3:
        return axis, offset
    axis = extreme_axis(central_moments(count, sums, products), False)
    return axis, -dot(axis, sums) / count
