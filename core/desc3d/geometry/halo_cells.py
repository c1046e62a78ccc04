"""Cells that also list the points in a halo around them, so that a nearest-neighbour search reads a single run."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from desc3d.compute import allocation_free
from desc3d.geometry.arrays import Floats, Indices, Points
from desc3d.geometry.cells import cell_keys, cell_of, grouped, key_of, number_cells, slot_of
from desc3d.geometry.vectors import Vector

# Loops over a cell are padded to a multiple of this, so that they run in whole vectors.
_RUN = 8
# A squared distance's low bits hold the point's place in its cell, so that one integer minimum finds both.
_PLACE_MASK = 2**11 - 1
_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))


class HaloCells(NamedTuple):
    """Cells of `width`, each with the points within half that of it: their `rows`, and their (3, 8 N) `columns`.

    A cell's run starts at `firsts` of its number in the hash `table`. It may hold at most 2048 points.
    """

    table: Indices
    firsts: Indices
    rows: NDArray[np.int32]
    columns: Floats
    width: float


NO_HALO_CELLS = HaloCells(
    np.empty((0, 2), np.int64), np.empty(0, np.int64), np.empty(0, np.int32), np.empty((3, 0), np.float32), 0.0
)


def halo_cells(points: Points, radius: float) -> HaloCells:
    """For searches up to `radius` among (N, 3) points. Each is stored 8 times."""
    corners = np.tile(points, 8) + radius * _CORNERS.ravel()
    cells, table, count = number_cells(cell_keys(corners.reshape(-1, 3), 2.0 * radius), len(points) // 4)
    entries, firsts = grouped(cells, count, np.arange(len(cells)))
    rows, columns = np.zeros(len(cells) + _RUN, np.int32), np.zeros((3, len(cells) + _RUN), np.float32)
    _fill(points, entries, rows, columns)
    return HaloCells(table, firsts, rows, columns, 2.0 * radius)


@allocation_free
def _fill(points: Points, entries: Indices, rows: NDArray[np.int32], columns: Floats) -> None:
    for place in range(len(rows)):
        rows[place] = entries[min(place, len(entries) - 1)] // 8
        for axis in range(3):
            columns[axis, place] = points[rows[place], axis]


@allocation_free
def nearest_in_cell(cells: HaloCells, place: Vector) -> int:
    """The row of the nearest point that the place's cell lists, to four digits of its distance, or -1."""
    columns, scale = cells.columns, 1 / cells.width
    key = key_of(cell_of(scale * place[0]), cell_of(scale * place[1]), cell_of(scale * place[2]))
    cell = cells.table[slot_of(cells.table, key), 1]
    if cell < 0:
        return -1
    first, size, least = cells.firsts[cell], cells.firsts[cell + 1] - cells.firsts[cell], np.int32(2**31 - 1)
    own_x, own_y, own_z = np.float32(place[0]), np.float32(place[1]), np.float32(place[2])
    for step in range(np.uint64((size + _RUN - 1) // _RUN * _RUN)):  # the next cell's points do no harm
        entry = np.uint64(first) + step
        x, y, z = columns[0, entry] - own_x, columns[1, entry] - own_y, columns[2, entry] - own_z
        bits = np.float32(x * x + y * y + z * z).view(np.int32)
        least = min(least, np.int32((bits & ~_PLACE_MASK) | np.int32(step)))
    return int(cells.rows[first + (least & _PLACE_MASK)])
