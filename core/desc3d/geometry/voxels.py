"""Thinning by voxels, and choosing a support radius from the data."""

import math
from collections.abc import Iterable

import numpy as np

from desc3d.compute import kernel
from desc3d.errors import InputError
from desc3d.geometry.cloud import Cloud, Indices, Points

_HALF_RANGE = 2**20
# A cloud is taken to hold this many voxels, and a support radius to span this many of them.
_VOXELS_PER_CLOUD = 4500
_VOXELS_PER_RADIUS = 8
_SAMPLE = 200_000


@kernel
def cell_of(coordinate: float) -> int:
    """The cell along one axis, from 0. Clamping lets three share an int64 whatever strays a cloud has."""
    return math.floor(min(max(coordinate, -_HALF_RANGE), _HALF_RANGE - 1)) + _HALF_RANGE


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


def voxel_centroids(points: Points, size: float) -> tuple[Points, Indices]:
    """The (V, 3) centroid and the (V,) count of points in each occupied voxel, for points near the origin."""
    _, voxel, counts = np.unique(cell_keys(points, size), return_inverse=True, return_counts=True)
    sums = np.stack([np.bincount(voxel, points[:, axis]) for axis in range(3)], 1)
    return sums / counts[:, None], counts


def count_voxels(points: Points, size: float) -> int:
    return int(np.count_nonzero(np.diff(np.sort(cell_keys(points, size))))) + 1


def pick_radius(clouds: Iterable[Cloud]) -> float:
    """One support radius for several clouds, to two digits: about 0.5 m for a view of a room."""
    voxel = np.exp(np.mean([np.log(_natural_voxel(cloud)) for cloud in clouds]))
    return float(f"{_VOXELS_PER_RADIUS * voxel:.2g}")


def _natural_voxel(cloud: Cloud) -> float:
    """The voxel size that leaves `_VOXELS_PER_CLOUD` points, or half of a small cloud's."""
    points = cloud.points
    if len(points) > _SAMPLE:
        points = points[np.random.default_rng(0).choice(len(points), _SAMPLE, replace=False)]
    points = points - np.median(points, axis=0)
    distances = np.linalg.norm(points, axis=1)
    if not distances.any():
        raise InputError(f"All points of {cloud.name} are at one place.")
    size = float(np.median(distances[distances > 0])) / 20
    wanted = min(_VOXELS_PER_CLOUD, max(count_voxels(points, size / 1000) / 2, 2))
    for _ in range(12):
        excess = count_voxels(points, size) / wanted
        size *= excess**0.5  # on a surface, the count falls with the square of the size
        if abs(excess - 1) < 0.02:
            break
    return size
