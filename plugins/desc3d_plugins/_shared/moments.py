"""The first and second moments of each keypoint's neighbourhood."""

import numpy as np
import torch
from numpy.typing import NDArray

from desc3d.compute import empty, kernel, lanes, launch, on_host
from desc3d.geometry import SYMMETRIC, Floats, Indices, Points, Scan, add, add_products, sum_products, sum_vectors

_BLOCK, _GPU_BLOCK = 1024, 8192


def moments(
    scan: Scan, positions: Floats, radius: float, vectors: Floats | None = None, device: torch.device | None = None
) -> tuple[Points, Points]:
    """The (K, 3) means and (K, 3, 3) mean outer products of the neighbours' offsets, or of their (N, 3) `vectors`."""
    found, size = empty((len(positions), 9), np.float64, device), _BLOCK if device is None else _GPU_BLOCK
    vectors = np.empty((0, 3), np.float32) if vectors is None else vectors
    for start in range(0, len(positions), size):
        near = scan.grid.within(positions[start : start + size], radius, device)
        packed = near.offsets, near.index, near.starts, near.counts
        launch(_moments, len(near.counts), *packed, vectors, found[start : start + size], device=device, warp=True)
    found = on_host(found)
    return found[:, :3], found[:, 3:].take(SYMMETRIC, 1)


@kernel
def _moments(
    first: int,
    last: int,
    offsets: Floats,
    index: NDArray[np.uint32],
    starts: Indices,
    counts: Indices,
    vectors: Floats,
    found: Points,
) -> None:
    for k in range(first, last):
        share, mean, square = 1 / max(counts[k], 1), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for column in lanes(starts[k], starts[k] + counts[k]):
            if not len(vectors):
                vector = offsets[0, column], offsets[1, column], offsets[2, column]
            else:
                vector = vectors[index[column], 0], vectors[index[column], 1], vectors[index[column], 2]
            mean, square = add(mean, vector, share), add_products(square, vector, share)
        for place, value in enumerate(sum_vectors(mean) + sum_products(square)):
            found[k, place] = value
