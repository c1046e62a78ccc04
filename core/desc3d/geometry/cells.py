"""Cubic cells as sortable keys, and a hash table that numbers the occupied ones."""

import math

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry.arrays import Indices, Mask, Points

_HALF_RANGE = 2**20
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def cell_of(coordinate: float) -> int:
    """The cell along one axis, from 0. Clamping lets three share an int64 whatever strays a cloud has."""
    return int(math.floor(min(max(coordinate, -_HALF_RANGE), _HALF_RANGE - 1))) + _HALF_RANGE  # noqa: RUF046 (CUDA)


@kernel
def key_of(x: int, y: int, z: int) -> int:
    """One sortable number for a cell. Cells that differ only in z are consecutive."""
    return (x << 42) | (y << 21) | z


@kernel
def cell_keys(points: Points, size: float) -> Indices:
    keys = np.empty(len(points), np.int64)
    for i in range(len(points)):
        x, y, z = points[i, 0] / size, points[i, 1] / size, points[i, 2] / size
        keys[i] = key_of(cell_of(x), cell_of(y), cell_of(z))
    return keys


@kernel
def slot_of(table: Indices, key: int) -> int:
    """The row of a table that holds the key, or else the free one where it belongs."""
    mask = len(table) - 1
    slot = int(np.int64(((np.uint64(key) ^ np.uint64(key >> 31)) * _GOLDEN) >> np.uint64(34))) & mask
    while table[slot, 0] != key and table[slot, 0] >= 0:
        slot = (slot + 1) & mask
    return slot


@kernel
def number_cells(keys: Indices, expected: int) -> tuple[Indices, Indices, int]:
    """Each key's number, in order of first appearance; a table of (key, number) rows, -1 where free; and the count."""
    size = 64
    while size < 2 * expected:
        size *= 2
    table, numbers, count = np.full((size, 2), -1, np.int64), np.empty(len(keys), np.int64), 0
    done = 0
    while True:
        done, count = _fill(table, keys, numbers, done, count)
        if done == len(keys):
            return numbers, table, count
        table = grown(table)


@kernel
def are_listed(table: Indices, keys: Indices) -> Mask:
    listed = np.empty(len(keys), np.bool_)
    for i in range(len(keys)):
        listed[i] = table[slot_of(table, keys[i]), 1] >= 0
    return listed


@kernel
def grown(table: Indices) -> Indices:
    """The same entries in a table four times as large."""
    larger = np.full((4 * len(table), 2), -1, np.int64)
    for row in range(len(table)):
        if table[row, 0] >= 0:
            slot = slot_of(larger, table[row, 0])
            larger[slot, 0], larger[slot, 1] = table[row, 0], table[row, 1]
    return larger


@kernel
def _fill(table: Indices, keys: Indices, numbers: Indices, done: int, count: int) -> tuple[int, int]:
    """Number the keys from `done` on, until the table is half full."""
    while done < len(keys) and 2 * count < len(table):
        slot = slot_of(table, keys[done])
        if table[slot, 0] < 0:
            table[slot, 0], table[slot, 1] = keys[done], count
            count += 1
        numbers[done] = table[slot, 1]
        done += 1
    return done, count


def sorted_cells(keys: Indices) -> tuple[Indices, Indices]:
    """As `np.unique(keys, return_inverse=True)`, without sorting the repeats."""
    numbers, _, count = number_cells(keys, min(len(keys), 2**14))
    distinct, ranks = np.empty(count, np.int64), np.empty(count, np.int64)
    distinct[numbers] = keys
    order = distinct.argsort()
    ranks[order] = np.arange(count)
    return distinct[order], ranks[numbers]


@kernel
def grouped(cells: Indices, count: int, order: Indices) -> tuple[Indices, Indices]:
    """The rows of `order`, stably sorted by their cell, and the (count + 1,) places where each cell's begin."""
    firsts, rows = np.zeros(count + 2, np.int64), np.empty(len(order), np.int64)
    for cell in cells:
        firsts[cell + 2] += 1
    for cell in range(count):
        firsts[cell + 2] += firsts[cell + 1]
    for row in order:
        rows[firsts[cells[row] + 1]] = row
        firsts[cells[row] + 1] += 1
    return rows, firsts[:-1]
