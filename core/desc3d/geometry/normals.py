"""Surface normals."""

from typing import Any

import numpy as np

from desc3d.compute import kernel, launch, thread_count
from desc3d.geometry.cloud import Floats, Indices, Points
from desc3d.geometry.vectors import add, add_products, central_moments, extreme_axis

_NEAREST = 17
_BLOCK = 2**16


def estimate_normals(points: Points, tree: Any) -> Floats:
    """(N, 3) unit normals of arbitrary sign, by PCA of the 17 nearest points. `tree` is their `KDTree`."""
    normals = np.empty((len(points), 3), np.float32)
    size = min(_NEAREST, len(points))
    for start in range(0, len(points), _BLOCK):
        block = slice(start, start + _BLOCK)
        nearest = tree.query(points[block], size, workers=thread_count())[1].reshape(-1, size)
        launch(_fit_planes, len(nearest), points, nearest, normals[block], grain=2048)
    return normals


@kernel
def _fit_planes(first: int, last: int, points: Points, nearest: Indices, normals: Floats) -> None:
    for k in range(first, last):
        own = points[nearest[k, 0]]
        sums, products = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for other in nearest[k]:
            offset = points[other, 0] - own[0], points[other, 1] - own[1], points[other, 2] - own[2]
            sums, products = add(sums, offset, 1.0), add_products(products, offset, 1.0)
        normal = extreme_axis(central_moments(float(nearest.shape[1]), sums, products), False)
        normals[k, 0], normals[k, 1], normals[k, 2] = normal
