"""The first and second moments of each keypoint's neighbourhood."""

import numpy as np
from numpy.typing import NDArray

from desc3d.compute import kernel, launch
from desc3d.geometry import Floats, Indices, Points, Scan, add, add_products

_BLOCK = 1024


def moments(scan: Scan, places: Floats, reach: float, vectors: Floats | None = None) -> tuple[Points, Points]:
    """The (K, 3) means and (K, 3, 3) mean outer products of the neighbours' offsets, or of their (N, 3) `vectors`."""
    means, products = np.zeros((len(places), 3)), np.zeros((len(places), 3, 3))
    for start in range(0, len(places), _BLOCK):
        block = slice(start, start + _BLOCK)
        near = scan.grid.within(places[block], reach)
        packed = near.offsets, near.index, near.starts, near.counts
        launch(_moments, len(near.counts), *packed, vectors, means[block], products[block])
    return means, products


@kernel
def _moments(
    first: int,
    last: int,
    offsets: Floats,
    index: NDArray[np.uint32],
    starts: Indices,
    counts: Indices,
    vectors: Floats | None,
    means: Points,
    products: Points,
) -> None:
    for k in range(first, last):
        share, mean, square = 1 / max(counts[k], 1), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for column in range(starts[k], starts[k] + counts[k]):
            if vectors is None:
                vector = offsets[0, column], offsets[1, column], offsets[2, column]
            else:
                vector = vectors[index[column], 0], vectors[index[column], 1], vectors[index[column], 2]
            mean, square = add(mean, vector, share), add_products(square, vector, share)
        xx, xy, xz, yy, yz, zz = square
        means[k], products[k, 0], products[k, 1], products[k, 2] = mean, (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
