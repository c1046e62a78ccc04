"""Nearest points and their normals, callable from kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from desc3d.compute import allocation_free, kernel, launch
from desc3d.geometry.arrays import Floats, Indices, Points
from desc3d.geometry.cells import cell_keys, cell_of, grouped, key_of, number_cells, slot_of
from desc3d.geometry.halo_cells import NO_HALO_CELLS, HaloCells, halo_cells, nearest_in_cell
from desc3d.geometry.vectors import Vector, add, add_products, central_moments, dot, extreme_axis, row_of

_FEWEST = 4
# Loops over a cell are padded to a multiple of this, so that they run in whole vectors.
_RUN = 16
# Halo cells take 130 bytes a point, which a larger surface would not repay.
_MOST_IN_HALO_CELLS = 50_000


class Surface(NamedTuple):
    """(N, 3) `points` in hashed cells. Their `normals`, of any sign, are fitted within `radius` when first needed.

    `variation` is the share of the neighbours' scatter that lies along the normal: 0 on a plane, and at most 1/3. It is
    negative until a normal has been fitted. With too few neighbours, both are 0. `centroids` is (N, 4): the offset
    of the neighbours' weighted centroid from the point, and their weight.
    """

    points: Points
    columns: Floats  # the same as (3, N) with spare columns, for sums that vectorise
    normals: Points
    variation: Points
    centroids: Floats
    rows: Indices  # of the points, as they were given
    table: Indices
    firsts: Indices
    cell: float
    radius: float
    halos: HaloCells


def make_surface(points: Points, radius: float) -> Surface:
    """For searches up to about `radius`."""
    cell = 2.0 * radius
    cells, table, count = number_cells(cell_keys(points, cell), len(points) // 4)
    rows, firsts = grouped(cells, count, np.arange(len(points)))
    normals, variation = np.zeros((len(points), 3)), np.full(len(points), -1.0)
    points, columns = points.take(rows, 0), np.zeros((3, len(points) + _RUN), np.float32)
    columns[:, :-_RUN] = points.T
    centroids = np.zeros((len(points), 4), np.float32)
    return Surface(
        points, columns, normals, variation, centroids, rows, table, firsts, cell, float(radius), NO_HALO_CELLS
    )


def with_halo_cells(surface: Surface) -> Surface:
    """The same, in which `nearest` is over twice as fast. Its points must be voxel centroids, 0.4 radius apart."""
    is_worthwhile = 0 < len(surface.points) <= _MOST_IN_HALO_CELLS
    return surface._replace(halos=halo_cells(surface.points, surface.radius)) if is_worthwhile else surface


def with_normals(surface: Surface) -> Surface:
    """Itself, with every normal fitted. Only then may threads share it."""
    launch(_fit_all, len(surface.points), surface, grain=4096)
    return surface


@kernel
def block_of(place: Vector, cell: float) -> tuple[int, tuple[int, int, int], Vector]:
    """The key of a place's cell, the key's steps to the nearer neighbour along each axis, and their squared gaps."""
    x, y, z = place[0] / cell, place[1] / cell, place[2] / cell
    key = key_of(cell_of(x), cell_of(y), cell_of(z))
    x, y, z = x - math.floor(x) - 0.5, y - math.floor(y) - 0.5, z - math.floor(z) - 0.5
    steps = (1 if x > 0 else -1) << 42, (1 if y > 0 else -1) << 21, 1 if z > 0 else -1
    return key, steps, (((0.5 - abs(x)) * cell) ** 2, ((0.5 - abs(y)) * cell) ** 2, ((0.5 - abs(z)) * cell) ** 2)


@allocation_free
def nearest(surface: Surface, place: Vector, radius: float) -> int:
    """The row of the nearest point within `radius`, which is at most the surface's own, or -1."""
    if not len(surface.halos.rows):
        return _nearest_in_block(surface.points, surface.table, surface.firsts, surface.cell, place, radius)
    row = nearest_in_cell(surface.halos, place)
    offset = add(row_of(surface.points, row), place, -1.0)
    return row if dot(offset, offset) < radius * radius else -1


@allocation_free
def _nearest_in_block(
    points: Points, table: Indices, firsts: Indices, width: float, place: Vector, radius: float
) -> int:
    key, steps, gaps = block_of(place, width)
    best, least = -1, radius * radius
    for corner in range(8):
        i, j, k = corner >> 2, (corner >> 1) & 1, corner & 1
        if i * gaps[0] + j * gaps[1] + k * gaps[2] < least:
            cell = table[slot_of(table, key + i * steps[0] + j * steps[1] + k * steps[2]), 1]
            if cell >= 0:
                for row in range(np.uint64(firsts[cell]), np.uint64(firsts[cell + 1])):
                    x, y, z = points[row, 0] - place[0], points[row, 1] - place[1], points[row, 2] - place[2]
                    square = x * x + y * y + z * z
                    best, least = (int(np.int64(row)), square) if square < least else (best, least)
    return best


@allocation_free
def rows_within(surface: Surface, place: Vector, radius: float, rows: Indices) -> int:
    """Fill in the rows within `radius`, which is at most the surface's own, as far as they fit. Return their count."""
    key, steps, gaps = block_of(place, surface.cell)
    points, table, firsts, count = surface.points, surface.table, surface.firsts, 0
    for corner in range(8):
        i, j, k = corner >> 2, (corner >> 1) & 1, corner & 1
        if i * gaps[0] + j * gaps[1] + k * gaps[2] < radius * radius:
            cell = table[slot_of(table, key + i * steps[0] + j * steps[1] + k * steps[2]), 1]
            if cell >= 0:
                for row in range(np.uint64(firsts[cell]), np.uint64(firsts[cell + 1])):
                    x, y, z = points[row, 0] - place[0], points[row, 1] - place[1], points[row, 2] - place[2]
                    rows[np.uint64(count)] = row
                    count += (x * x + y * y + z * z < radius * radius) & (count < len(rows) - 1)
    return count


@allocation_free
def fit_normal(surface: Surface, own: int) -> None:
    columns, table, firsts, limit = surface.columns, surface.table, surface.firsts, surface.radius**2
    key, steps, gaps = block_of(row_of(surface.points, own), surface.cell)
    zero: Any = np.float32(0)  # sums in float32 fill twice as many lanes
    one, inverse = np.float32(1), np.float32(1 / limit)
    count, total, sums, products = zero, zero, (zero, zero, zero), (zero, zero, zero, zero, zero, zero)
    own_x, own_y, own_z = columns[0, own], columns[1, own], columns[2, own]
    for corner in range(8):
        i, j, k = corner >> 2, (corner >> 1) & 1, corner & 1
        if i * gaps[0] + j * gaps[1] + k * gaps[2] < limit:
            cell = table[slot_of(table, key + i * steps[0] + j * steps[1] + k * steps[2]), 1]
            if cell >= 0:
                first, size = np.uint64(firsts[cell]), firsts[cell + 1] - firsts[cell]
                for step in range(np.uint64((size + _RUN - 1) // _RUN * _RUN)):
                    row = first + step
                    offset = columns[0, row] - own_x, columns[1, row] - own_y, columns[2, row] - own_z
                    weight: Any = one - dot(offset, offset) * inverse
                    weight = weight if (weight > zero) & (step < np.uint64(size)) else zero
                    count, total = count + np.float32(weight > zero), total + weight
                    sums, products = add(sums, offset, weight), add_products(products, offset, weight)
    for axis in range(3):
        surface.centroids[own, axis] = sums[axis] / total
    surface.centroids[own, 3], surface.variation[own] = total, 0
    if count >= _FEWEST:
        xx, xy, xz, yy, yz, zz = scatter = central_moments(np.float64(total), sums, products)
        n = extreme_axis(scatter, False)
        along = dot(n, (dot(n, (xx, xy, xz)), dot(n, (xy, yy, yz)), dot(n, (xz, yz, zz))))
        surface.normals[own, 0], surface.normals[own, 1], surface.normals[own, 2] = n
        surface.variation[own] = max(along, 0.0) / max(xx + yy + zz, 1e-30)


@allocation_free
def _fit_all(first: int, last: int, surface: Surface) -> None:
    for row in range(first, last):
        fit_normal(surface, row)
