"""Comparing all points of two clouds in linear time, by their moments in one shared octree.

No neighbours are searched. In a leaf that is nearly flat, the gap between the two centroids along the normal is the
mean of all its points' residuals, so a leaf says as much as they do together.
"""

import math
from typing import NamedTuple

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.cells import cell_of, grown, key_of, number_cells, slot_of
from desc3d.geometry.vectors import central_moments, dot, extreme_axis, row_of, scaled, transformed

# Halving each of a key's three cell numbers leaves these bits.
_HALVED = (2**20 - 1) * (2**42 + 2**21 + 1)


class Voxels(NamedTuple):
    """(V,) `keys`, and (V, 10) `moments`: the count, the sums of x, y and z, and those of their six products."""

    keys: Indices
    moments: Points


class Leaves(NamedTuple):
    """The L leaves that both clouds reach, in the grid's frame and unit.

    `counts` is (L, 2) and `centroids` (L, 2, 3), the source's first. The (L, 3) `normals` are those of the pooled
    scatter. `spreads` is (L, 2): the pooled variance along the normal, and the lesser one across it.
    """

    counts: Points
    centroids: Points
    normals: Points
    spreads: Points


def voxel_moments(points: Points, to_grid: Points) -> Voxels:
    """Of the (N, 3) points in unit voxels, under a (4, 4) similarity."""
    return Voxels(*_binned(np.require(points, np.float64, ("C", "W")), to_grid))


def shared_leaves(source: Voxels, target: Voxels, fewest: int, depth: int) -> Leaves:
    """Voxels are merged, up to `depth` times, until their parent would hold `fewest` points of both clouds together."""
    keys, moments = np.concatenate([source.keys, target.keys]), np.concatenate([source.moments, target.moments])
    sums = _leaf_sums(keys, moments, len(source.keys), fewest, depth)
    return Leaves(*_planes(sums))


@kernel
def _binned(points: Points, to_grid: Points) -> tuple[Indices, Points]:
    table, keys, moments = np.full((2**13, 2), -1, np.int64), np.empty(2**12, np.int64), np.zeros((2**12, 10))
    done, count = 0, 0
    while True:
        done, count = _bin(points, to_grid, table, keys, moments, done, count)
        if done == len(points):
            return keys[:count], moments[:count]
        table, earlier_keys, earlier = grown(table), keys, moments
        keys, moments = np.empty(len(table) // 2, np.int64), np.zeros((len(table) // 2, 10))
        for row in range(count):
            keys[row] = earlier_keys[row]
            for column in range(10):
                moments[row, column] = earlier[row, column]


@kernel
def _bin(
    points: Points, to_grid: Points, table: Indices, keys: Indices, moments: Points, done: int, count: int
) -> tuple[int, int]:
    """Add the points from `done` on, until there is no room for another voxel."""
    while done < len(points) and count < len(keys):
        x, y, z = transformed(to_grid, row_of(points, done))
        key = key_of(cell_of(x), cell_of(y), cell_of(z))
        slot = slot_of(table, key)
        if table[slot, 0] < 0:
            table[slot, 0], table[slot, 1], keys[count] = key, count, key
            count += 1
        row = np.uint64(table[slot, 1])
        for column, value in enumerate((1.0, x, y, z, x * x, x * y, x * z, y * y, y * z, z * z)):
            moments[row, column] += value
        done += 1
    return done, count


@kernel
def _leaf_sums(keys: Indices, moments: Points, sources: int, fewest: int, depth: int) -> Points:
    """(leaves, 2, 10). The first `sources` rows are the source's."""
    rows, leaves, count, left = np.arange(len(keys)), np.empty(len(keys), np.int64), 0, len(keys)
    own, parents = keys.copy(), np.empty_like(keys)
    for level in range(depth + 1):
        for i in range(left):
            parents[i] = (own[i] >> 1) & _HALVED
        numbers, _, distinct = number_cells(parents[:left], left // 4)
        totals, children, kept = np.zeros(distinct), np.full((distinct, 8), -1, np.int64), 0
        for i in range(left):
            totals[numbers[i]] += moments[rows[i], 0]
        for i in range(left):
            if totals[numbers[i]] >= fewest or level == depth:
                child = (own[i] >> 40) & 4 | (own[i] >> 20) & 2 | own[i] & 1
                if children[numbers[i], child] < 0:
                    children[numbers[i], child], count = count, count + 1
                leaves[rows[i]] = children[numbers[i], child]
            else:
                rows[kept], own[kept], kept = rows[i], parents[i], kept + 1
        left = kept
    sums = np.zeros((count, 2, 10))
    for row in range(len(keys)):
        for column in range(10):
            sums[leaves[row], int(row >= sources), column] += moments[row, column]
    return sums


@kernel
def _planes(sums: Points) -> tuple[Points, Points, Points, Points]:
    counts, centroids = np.empty((len(sums), 2)), np.empty((len(sums), 2, 3))
    normals, spreads, kept = np.empty((len(sums), 3)), np.empty((len(sums), 2)), 0
    for leaf in range(len(sums)):
        total = sums[leaf, 0, 0] + sums[leaf, 1, 0]
        if min(sums[leaf, 0, 0], sums[leaf, 1, 0]) < 1 or total < 7:
            continue
        xx = xy = xz = yy = yz = zz = 0.0
        for side in range(2):
            m = sums[leaf, side]
            own = central_moments(m[0], (m[1], m[2], m[3]), (m[4], m[5], m[6], m[7], m[8], m[9]))
            xx, xy, xz, yy, yz, zz = xx + own[0], xy + own[1], xz + own[2], yy + own[3], yz + own[4], zz + own[5]
            counts[kept, side] = m[0]
            centroids[kept, side, 0], centroids[kept, side, 1], centroids[kept, side, 2] = scaled(
                (m[1], m[2], m[3]), 1 / m[0]
            )
        n = extreme_axis((xx, xy, xz, yy, yz, zz), False)
        normals[kept, 0], normals[kept, 1], normals[kept, 2] = n
        along = max(dot(n, (dot(n, (xx, xy, xz)), dot(n, (xy, yy, yz)), dot(n, (xz, yz, zz)))), 0.0)
        # The middle eigenvalue, from the trace and the sum of the principal minors.
        rest, minors = xx + yy + zz - along, xx * yy + xx * zz + yy * zz - xy * xy - xz * xz - yz * yz
        middle = rest / 2 - math.sqrt(max(rest * rest / 4 - (minors - along * rest), 0.0))
        spreads[kept, 0], spreads[kept, 1] = along / (total - 4), max(middle, 0.0) / (total - 2)
        kept += 1
    return counts[:kept], centroids[:kept], normals[:kept], spreads[:kept]
