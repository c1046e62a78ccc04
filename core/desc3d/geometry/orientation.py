"""Which side of a surface is outside, where no sensor tells. Lengths are in support radii."""

import math

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.cells import cell_keys, cell_of, key_of, number_cells, slot_of
from desc3d.geometry.depth_image import axes_along
from desc3d.geometry.sensor import fibonacci_directions
from desc3d.geometry.surface import Surface, rows_within
from desc3d.geometry.vectors import add, dot, row_of, scaled

# Those within about 60 degrees of the normal, which do not graze the surface itself.
_RAYS = np.ascontiguousarray(fibonacci_directions(40)[:10])
_SMOOTHINGS, _NEIGHBOURS = 3, 96


def openness(points: Points, normals: Points, cell: float, reach: float) -> Points:
    """(N, 2): the share of rays that go as far as `reach` without meeting a point's `cell`, on each normal's side and
    on the other. This is ambient occlusion.
    """
    shares, table = np.zeros((len(points), 2)), number_cells(cell_keys(points, cell), len(points))[1]
    launch(_cast, len(points), points, normals, table, cell, reach, shares, grain=512)
    return shares


def outward_signs(surface: Surface, cell: float, reach: float) -> Points:
    """(N,) signs that turn a surface's normals to its more open side, which for an open sheet is the convex one."""
    leaning = -np.diff(openness(surface.points, surface.normals, cell, reach))[:, 0]
    for _ in range(_SMOOTHINGS):
        leaning, before = np.empty_like(leaning), leaning
        launch(_smooth, len(leaning), surface, before, leaning, grain=2048)
    return np.where(leaning < 0, -1.0, 1.0)


@kernel
def _cast(
    first: int, last: int, points: Points, normals: Points, table: Indices, cell: float, reach: float, shares: Points
) -> None:
    for i in range(first, last):
        x, y, z = axes_along(row_of(normals, i))
        for side in range(2):
            outwards = scaled(z, 1.0 - 2 * side)
            start = add(scaled(row_of(points, i), 1 / cell), outwards, 1.2)
            for ray in range(len(_RAYS)):
                direction = add(add(scaled(x, _RAYS[ray, 0]), y, _RAYS[ray, 1]), outwards, _RAYS[ray, 2])
                is_open = True
                for step in range(1, math.ceil(reach / cell / 0.7)):
                    u, v, w = add(start, direction, 0.7 * step)
                    if table[slot_of(table, key_of(cell_of(u), cell_of(v), cell_of(w))), 1] >= 0:
                        is_open = False
                        break
                shares[i, side] += is_open / len(_RAYS)


@kernel
def _smooth(first: int, last: int, surface: Surface, before: Points, after: Points) -> None:
    """The mean over the neighbours in the tangent plane, since those beneath it may be a thin part's other face."""
    rows = np.empty(_NEIGHBOURS, np.int64)
    for i in range(first, last):
        point, normal, total = row_of(surface.points, i), row_of(surface.normals, i), 0.0
        count = rows_within(surface, point, surface.radius, rows)
        for j in rows[:count]:
            offset = add(row_of(surface.points, j), point, -1.0)
            if dot(offset, normal) ** 2 <= 0.2 * dot(offset, offset):
                total += before[j] * dot(normal, row_of(surface.normals, j))
        after[i] = total / max(count, 1)
