"""Surface normals."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Floats, Indices, Points
from desc3d.geometry.vectors import add, add_products, central_moments, extreme_axis
from desc3d.threads import thread_count

_NEAREST = 17
_BLOCK = 2**16
_HINTS_PER_POINT = 4
_PROBES = 4000
# Normals that were never oriented flip along seams. On real scans, 5% or more of their parallel neighbours are then
# opposed, against about 2% at most once they face the sensor.
_OPPOSED = 0.03


def estimate_normals(points: Points, tree: Any) -> Floats:
    """(N, 3) unit normals of arbitrary sign, by PCA of the 17 nearest points. `tree` is their `KDTree`."""
    normals = np.empty((len(points), 3), np.float32)
    size = min(_NEAREST, len(points))
    for start in range(0, len(points), _BLOCK):
        block = slice(start, start + _BLOCK)
        nearest = tree.query(points[block], size, workers=thread_count())[1].reshape(-1, size)
        launch(_fit_planes, len(nearest), points, nearest, normals[block], grain=2048)
    return normals


def signs_from(hinted: Points, hints: Points, points: Points, normals: Floats) -> Floats | None:
    """(N,) signs that flip the `normals` of `points` to the side of a file's normals, `hints` at `hinted`.

    None if the hints are mostly missing, or were never oriented.
    """
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(np.isfinite(hints).all(1) & hints.any(1))
    if len(rows) < max(len(hints) / 2, _NEAREST):
        return None
    rows = rng.choice(rows, min(len(rows), _HINTS_PER_POINT * len(points)), replace=False)
    hinted, hints = hinted[rows], hints[rows] / np.linalg.norm(hints[rows], axis=1, keepdims=True)
    tree = KDTree(hinted, balanced_tree=False)
    nearest = tree.query(hinted[:_PROBES], _NEAREST)[1][:, 1:]
    cosines = np.einsum("ij,ikj->ik", hints[:_PROBES], hints[nearest])
    # The two faces of a thin wall are opposed with good reason, and lie behind each other.
    offsets = hinted[nearest] - hinted[:_PROBES, None]
    beside = abs(np.einsum("ij,ikj->ik", hints[:_PROBES], offsets)) <= 0.2 * np.linalg.norm(offsets, axis=2)
    if np.sum(beside & (cosines < -0.9)) > _OPPOSED * np.sum(beside & (abs(cosines) > 0.9)):
        return None
    agreement = np.einsum("ij,ij->i", normals, hints[tree.query(points, workers=thread_count())[1]])
    return np.where(agreement < 0, np.float32(-1), np.float32(1))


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
