"""Dividing a surface into nearly planar segments, by region growing. Lengths are in support radii."""

import math
from typing import NamedTuple

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.surface import Surface, make_surface, rows_within, with_normals
from desc3d.geometry.vectors import add, dot, row_of, scaled
from desc3d.geometry.voxels import voxel_centroids

# A point joins a segment if its normal's cosine with the segment's mean is at least this, and it is off the segment's
# plane by less than a share of the surface's radius plus a share of its distance from the centroid.
_PARALLEL, _STEP, _BEND = 0.93, 0.15, 0.06
_NEIGHBOURS = 96
_WIDE_VOXEL, _WIDE_RADIUS = 0.33, 0.75
# A wide plane ends where it is so many times as rough. None counts as smoother than the second number.
_ROUGHER, _SMOOTH = 3.0, 0.0005
# A point lies on a plane if it is this near, or within its noise, which counts up to this surface variation.
_ON_PLANE, _ROUGHEST = 0.04, 0.04
# Noise tilts a narrow support's normal too.
_TILT_BY_NOISE = 25


def planar_segments(surface: Surface) -> Indices:
    """(N,): each point's segment."""
    return _grow(surface, _flattest_first(surface), math.inf)[0]


class Planes(NamedTuple):
    """For each of a surface's points, the (N,) number of the widest plane that it lies on; and the planes' (P,)
    `extents`. The last plane is of the points that lie on none.
    """

    numbers: Indices
    extents: Points


def wide_planes(surface: Surface) -> Planes:
    """Found with a wider support, which sees planes through their noise."""
    wide = with_normals(make_surface(voxel_centroids(surface.points, _WIDE_VOXEL)[0], _WIDE_RADIUS))
    segments, extents = _grow(wide, _flattest_first(wide), _ROUGHER)
    numbers = np.full(len(surface.points), len(extents))
    planes = Planes(numbers, np.append(extents, 0))
    launch(_planes_under, len(numbers), surface, wide, segments, planes, grain=4096)
    return planes


def _flattest_first(surface: Surface) -> Indices:
    return np.argsort(surface.variation.astype(np.float16), kind="stable")


@kernel
def _planes_under(first: int, last: int, fine: Surface, wide: Surface, segments: Indices, planes: Planes) -> None:
    rows, count, centre = np.empty(_NEIGHBOURS, np.int64), 0, (math.inf, 0.0, 0.0)
    for i in range(first, last):
        point, normal = row_of(fine.points, i), row_of(fine.normals, i)
        moved = add(point, centre, -1.0)
        if dot(moved, moved) > _WIDE_VOXEL**2:  # consecutive points are mostly neighbours
            count, centre = rows_within(wide, point, wide.radius, rows), point
        for j in rows[:count]:
            if planes.extents[segments[j]] > planes.extents[planes.numbers[i]]:
                height = dot(add(point, row_of(wide.points, j), -1.0), row_of(wide.normals, j))
                # A patch's points lie a third of its squared radius from its centre, and `variation` of that off it.
                is_near = height**2 < _ON_PLANE**2 + min(wide.variation[j], _ROUGHEST) * wide.radius**2
                least = _PARALLEL - _TILT_BY_NOISE * wide.variation[j]
                if is_near and abs(dot(normal, row_of(wide.normals, j))) > least:
                    planes.numbers[i] = segments[j]


@kernel
def _grow(surface: Surface, seeds: Indices, roughness: float) -> tuple[Indices, Points]:
    """Each point's segment, and each segment's extent.

    A segment stops at points whose surface variation is over `roughness` times its own, as at a low step.
    """
    points, normals = surface.points, surface.normals
    labels, queue, extents = np.full(len(points), -1), np.empty(len(points), np.int64), np.empty(len(points))
    rows, count = np.empty(_NEIGHBOURS, np.int64), 0
    for seed in seeds:
        if labels[seed] >= 0:
            continue
        labels[seed], queue[0], done, size = count, seed, 0, 1
        total, sums = row_of(normals, seed), row_of(points, seed)
        variations = surface.variation[seed]
        while done < size:
            point, mean = row_of(points, queue[done]), scaled(total, 1 / math.sqrt(dot(total, total) + 1e-12))
            for row in rows[: rows_within(surface, point, 0.8 * surface.radius, rows)]:
                if labels[row] >= 0 or surface.variation[row] > roughness * (variations / size + _SMOOTH):
                    continue
                cosine, offset = dot(row_of(normals, row), mean), add(row_of(points, row), sums, -1 / size)
                slack = _STEP * surface.radius + _BEND * math.sqrt(dot(offset, offset))
                if abs(cosine) > _PARALLEL and abs(dot(offset, mean)) < slack:
                    labels[row], queue[size] = count, row
                    variations += surface.variation[row]
                    total, sums = add(total, row_of(normals, row), cosine), add(sums, row_of(points, row), 1.0)
                    size += 1
            done += 1
        # The last point to be reached is at one end, and the furthest from it at the other.
        end, longest = row_of(points, queue[size - 1]), 0.0
        for row in queue[:size]:
            offset = add(row_of(points, row), end, -1.0)
            longest = max(longest, dot(offset, offset))
        extents[count], count = math.sqrt(longest), count + 1
    return labels, extents[:count]
