"""Fixed-radius neighbour search on a sorted grid, whose memory does not depend on the cloud's extent."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from desc3d.compute import (
    Array,
    Resident,
    count_lanes,
    empty,
    kernel,
    lane,
    lane_count,
    lanes,
    launch,
    sync_lanes,
    zeros,
)
from desc3d.geometry.arrays import Floats, Indices, Points
from desc3d.geometry.cells import cell_keys, cell_of, grouped, key_of, sorted_cells

# Within a cell, points are sorted along this direction, so that nothing depends on their order in the file.
_SLANT = np.sqrt([1.0, 2.0, 3.0])
# Up to this many columns, a GPU gives each centre room for the most neighbours, and need not count them first.
_MOST_UNCOUNTED = 2**23

# The occupied cells' sorted keys, the first point of each, and the (3, N) points in that order.
Cells = tuple[Indices, Indices, Floats]


@dataclass(frozen=True)
class Neighbours:
    """The points around K centres, packed. Centre k owns columns `starts[k]` to `starts[k] + counts[k]`.

    `offsets` is (3, columns): point minus centre. `index` gives each column's point. Other columns are unset.
    They are NumPy arrays or, with a `device`, tensors there.
    """

    offsets: Array
    index: Array
    starts: Array
    counts: Array
    device: torch.device | None = None

    @property
    def longest(self) -> int:
        return int(self.counts.max()) if len(self.counts) else 0

    def rotated(self, frames: Floats) -> "Neighbours":
        """The offsets in each centre's own frame. `frames` is (K, 3, 3) with the axes as columns."""
        offsets = empty(self.offsets.shape, device=self.device)
        packed = self.offsets, self.starts, self.counts
        launch(_rotate, len(frames), *packed, frames, offsets, device=self.device, warp=True)
        return replace(self, offsets=offsets)

    def sample(self, size: int) -> Array:
        """(K, size, 3) offsets spread evenly over each patch, repeating in small ones; 0 in empty ones."""
        sampled = zeros((len(self.counts), size, 3), device=self.device)
        packed = self.offsets, self.starts, self.counts
        launch(_sample, len(sampled), *packed, sampled, grain=1024, device=self.device, warp=True)
        return sampled


class Grid:
    """Points sorted by cell, for searches that reach about two cells. `points` is (N, 3), in the new `order`."""

    def __init__(self, points: Points, cell: float = 0.5) -> None:
        self._cell = cell
        keys, cells = sorted_cells(cell_keys(points, cell))
        self.order, self._firsts = grouped(cells, len(keys), np.argsort(np.einsum("ij,j->i", points, _SLANT)))
        self.points = points.take(self.order, 0)
        self._cells = Resident(keys, self._firsts, np.ascontiguousarray(self.points.T, np.float32))

    @cached_property
    def search_bytes(self) -> int:
        """About the most that one centre's neighbours take: on a surface, 32 cells, with rotated copies."""
        return 32 * 32 * int(np.diff(self._firsts).max())

    @cached_property
    def _fullest(self) -> Indices:
        """At i, the points in the i + 1 fullest cells."""
        return np.sort(np.diff(self._firsts))[::-1].cumsum()

    def within(self, centres: Floats, radius: float, device: torch.device | None = None) -> Neighbours:
        """The points at most `radius` from each of the (K, 3) centres, including any at the centre itself."""
        count, side = len(centres), int(2 * radius / self._cell) + 2
        ball = self._cells, centres, float(radius), self._cell, side
        spans, counts = zeros((count, side**2, 2), np.int64, device), empty((count,), np.int64, device)
        room = 0 if device is None else int(self._fullest[: side**3][-1])
        if 0 < count * room <= _MOST_UNCOUNTED:
            body, columns, starts = _search, count * room, torch.arange(0, count * room, room, device=device)
        else:
            launch(_find_spans, count, *ball, spans, grain=512, device=device, warp=True)
            edges = zeros((count + 1,), np.int64, device)
            edges[1:] = (spans[..., 1] - spans[..., 0]).sum(1).cumsum(0)
            body, columns, starts = _gather, int(edges[-1]), edges[:-1]
        # The spare column is where an empty last patch starts.
        offsets, index = empty((3, columns + 1), device=device), empty((columns + 1,), np.uint32, device)
        launch(body, count, *ball, spans, starts, offsets, index, counts, device=device, warp=True)
        return Neighbours(offsets, index, starts, counts, device)


@kernel
def _first_not_below(keys: Indices, key: int) -> int:
    low, size = 0, len(keys)
    while size > 1:
        half = size >> 1
        low += half * (keys[low + half - 1] < key)
        size -= half
    return int(low + (keys[low] < key))


@kernel
def _find_spans(
    first: int, last: int, cells: Cells, centres: Floats, radius: float, cell: float, side: int, spans: Indices
) -> None:
    """For each of the side x side columns of cells that a ball touches, the run of sorted points that it may hold."""
    (keys, firsts, _), extent = cells, radius / cell
    for k in range(first, last):
        x, y, z = centres[k, 0] / cell, centres[k, 1] / cell, centres[k, 2] / cell
        own_x, own_y, low_x, low_y = cell_of(x), cell_of(y), cell_of(x - extent), cell_of(y - extent)
        for i in range(low_x, cell_of(x + extent) + 1):
            gap_x = max(i - own_x - x % 1, own_x - i - 1 + x % 1, 0.0)
            for j in lanes(low_y, cell_of(y + extent) + 1):
                gap_y = max(j - own_y - y % 1, own_y - j - 1 + y % 1, 0.0)
                slack = extent * extent - gap_x * gap_x - gap_y * gap_y
                if slack >= 0:
                    height, span = math.sqrt(slack), (i - low_x) * side + j - low_y
                    spans[k, span, 0] = firsts[_first_not_below(keys, key_of(i, j, cell_of(z - height)))]
                    spans[k, span, 1] = firsts[_first_not_below(keys, key_of(i, j, cell_of(z + height)) + 1)]


@kernel
def _gather(
    first: int,
    last: int,
    cells: Cells,
    centres: Floats,
    radius: float,
    cell: float,
    side: int,
    spans: Indices,
    starts: Indices,
    offsets: Floats,
    index: NDArray[np.uint32],
    counts: Indices,
) -> None:
    coordinates, limit = cells[2], np.float32(radius * radius)
    for k in range(first, last):
        # Unsigned indices spare numba its test for negative ones.
        column = np.uint64(starts[k])
        centre_x, centre_y, centre_z = centres[k, 0], centres[k, 1], centres[k, 2]
        for span in range(spans.shape[1]):
            base, end = np.uint64(spans[k, span, 0]), np.uint64(spans[k, span, 1])
            while base < end:
                inside = base + lane() < end
                point = base + lane() if inside else base
                x = coordinates[0, point] - centre_x
                y = coordinates[1, point] - centre_y
                z = coordinates[2, point] - centre_z
                hit = inside & (x * x + y * y + z * z <= limit)
                before, hits = count_lanes(hit)
                # Always writing, and advancing only on a hit, avoids a branch that a CPU cannot predict.
                if lane_count() == 1 or hit:
                    own = column + before
                    offsets[0, own], offsets[1, own], offsets[2, own], index[own] = x, y, z, point
                column, base = column + hits, base + lane_count()
        counts[k] = np.int64(column) - starts[k]


@kernel
def _search(
    first: int,
    last: int,
    cells: Cells,
    centres: Floats,
    radius: float,
    cell: float,
    side: int,
    spans: Indices,
    starts: Indices,
    offsets: Floats,
    index: NDArray[np.uint32],
    counts: Indices,
) -> None:
    _find_spans(first, last, cells, centres, radius, cell, side, spans)
    sync_lanes()
    _gather(first, last, cells, centres, radius, cell, side, spans, starts, offsets, index, counts)


@kernel
def _rotate(
    first: int, last: int, offsets: Floats, starts: Indices, counts: Indices, frames: Floats, rotated: Floats
) -> None:
    for k in range(first, last):
        for column in lanes(starts[k], starts[k] + counts[k]):
            x, y, z = offsets[0, column], offsets[1, column], offsets[2, column]
            for axis in range(3):
                rotated[axis, column] = x * frames[k, 0, axis] + y * frames[k, 1, axis] + z * frames[k, 2, axis]


@kernel
def _sample(first: int, last: int, offsets: Floats, starts: Indices, counts: Indices, sampled: Floats) -> None:
    size = sampled.shape[1]
    for k in range(first, last):
        for i in lanes(size if counts[k] else 0):
            for axis in range(3):
                sampled[k, i, axis] = offsets[axis, starts[k] + (2 * i + 1) * counts[k] // (2 * size)]
