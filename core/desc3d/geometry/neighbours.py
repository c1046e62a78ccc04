"""Fixed-radius neighbour search on a sorted grid, whose memory does not depend on the cloud's extent."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from desc3d.compute import Array, empty, kernel, launch, zeros
from desc3d.geometry.arrays import Floats, Indices, Points
from desc3d.geometry.cells import cell_keys, cell_of, grouped, key_of, sorted_cells

# Within a cell, points are sorted along this direction, so that nothing depends on their order in the file.
_SLANT = np.sqrt([1.0, 2.0, 3.0])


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
        launch(_turn, len(frames), self.offsets, self.starts, self.counts, frames, offsets, device=self.device)
        return replace(self, offsets=offsets)

    def sample(self, size: int) -> Array:
        """(K, size, 3) offsets spread evenly over each patch, repeating in small ones; 0 in empty ones."""
        sampled = zeros((len(self.counts), size, 3), device=self.device)
        launch(_sample, len(sampled), self.offsets, self.starts, self.counts, sampled, grain=1024, device=self.device)
        return sampled


class Grid:
    """Points sorted by cell, for searches that reach about two cells. `points` is (N, 3), in the new order."""

    def __init__(self, points: Points, cell: float = 0.5) -> None:
        self._cell = cell
        self._keys, cells = sorted_cells(cell_keys(points, cell))
        order, self._firsts = grouped(cells, len(self._keys), np.argsort(np.einsum("ij,j->i", points, _SLANT)))
        self.points = points.take(order, 0)
        self._coordinates = np.ascontiguousarray(self.points.T, np.float32)

    @property
    def search_bytes(self) -> int:
        """About the most that one centre's neighbours take: on a surface, 32 cells, with turned copies."""
        return 32 * 32 * int(np.diff(self._firsts).max())

    def within(self, centres: Floats, radius: float, device: torch.device | None = None) -> Neighbours:
        """The points at most `radius` from each of the (K, 3) centres, including any at the centre itself."""
        count, limit = len(centres), np.float32(radius**2)
        spans = zeros((count, (int(2 * radius / self._cell) + 2) ** 2, 2), np.int64, device)
        cells = self._keys, self._firsts
        launch(_find_spans, count, *cells, centres, float(radius), self._cell, spans, grain=512, device=device)
        edges, counts = zeros((count + 1,), np.int64, device), empty((count,), np.int64, device)
        edges[1:] = (spans[..., 1] - spans[..., 0]).sum(1).cumsum(0)
        columns = int(edges[-1]) + 1  # the spare one is where an empty last patch starts
        offsets, index = empty((3, columns), device=device), empty((columns,), np.uint32, device)
        launch(_gather, count, self._coordinates, centres, limit, spans, edges, offsets, index, counts, device=device)
        return Neighbours(offsets, index, edges[:-1], counts, device)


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
    first: int, last: int, keys: Indices, firsts: Indices, centres: Floats, radius: float, cell: float, spans: Indices
) -> None:
    """For each column of cells that a ball touches, the run of sorted points that it may hold."""
    reach = radius / cell
    for k in range(first, last):
        x, y, z = centres[k, 0] / cell, centres[k, 1] / cell, centres[k, 2] / cell
        own_x, own_y = cell_of(x), cell_of(y)
        span = 0
        for i in range(cell_of(x - reach), cell_of(x + reach) + 1):
            gap_x = max(i - own_x - x % 1, own_x - i - 1 + x % 1, 0.0)
            for j in range(cell_of(y - reach), cell_of(y + reach) + 1):
                gap_y = max(j - own_y - y % 1, own_y - j - 1 + y % 1, 0.0)
                slack = reach * reach - gap_x * gap_x - gap_y * gap_y
                if slack >= 0:
                    height = slack**0.5
                    spans[k, span, 0] = firsts[_first_not_below(keys, key_of(i, j, cell_of(z - height)))]
                    spans[k, span, 1] = firsts[_first_not_below(keys, key_of(i, j, cell_of(z + height)) + 1)]
                    span += 1


@kernel
def _gather(
    first: int,
    last: int,
    coordinates: Floats,
    centres: Floats,
    limit: float,
    spans: Indices,
    edges: Indices,
    offsets: Floats,
    index: NDArray[np.uint32],
    counts: Indices,
) -> None:
    for k in range(first, last):
        # Unsigned indices spare numba its test for negative ones.
        column = np.uint64(edges[k])
        centre_x, centre_y, centre_z = centres[k, 0], centres[k, 1], centres[k, 2]
        for span in range(spans.shape[1]):
            for point in range(np.uint64(spans[k, span, 0]), np.uint64(spans[k, span, 1])):
                x = coordinates[0, point] - centre_x
                y = coordinates[1, point] - centre_y
                z = coordinates[2, point] - centre_z
                # Always writing, and advancing only on a hit, avoids a branch that cannot be predicted.
                offsets[0, column], offsets[1, column], offsets[2, column] = x, y, z
                index[column] = point
                column += np.uint64(x * x + y * y + z * z <= limit)
        counts[k] = np.int64(column) - edges[k]


@kernel
def _turn(
    first: int, last: int, offsets: Floats, starts: Indices, counts: Indices, frames: Floats, rotated: Floats
) -> None:
    for k in range(first, last):
        for column in range(starts[k], starts[k] + counts[k]):
            x, y, z = offsets[0, column], offsets[1, column], offsets[2, column]
            for axis in range(3):
                rotated[axis, column] = x * frames[k, 0, axis] + y * frames[k, 1, axis] + z * frames[k, 2, axis]


@kernel
def _sample(first: int, last: int, offsets: Floats, starts: Indices, counts: Indices, sampled: Floats) -> None:
    size = sampled.shape[1]
    for k in range(first, last):
        for i in range(size if counts[k] else 0):
            for axis in range(3):
                sampled[k, i, axis] = offsets[axis, starts[k] + (2 * i + 1) * counts[k] // (2 * size)]
