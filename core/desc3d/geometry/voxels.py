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
# A point this many times further out than the median one is a stray.
_STRAY = 30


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
    return _centroids(points, cell_keys(points, size))[:2]


def _centroids(points: Points, keys: Indices) -> tuple[Points, Indices, Indices]:
    """Each voxel's centroid and count, and each point's voxel."""
    _, voxel, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.stack([np.bincount(voxel, points[:, axis]) for axis in range(3)], 1)
    return sums / counts[:, None], counts, voxel


def thin(points: Points, size: float) -> tuple[Points, Indices]:
    """As `voxel_centroids`, on a grid that moves with the cloud, so that the result does too."""
    return _centroids(points, _own_keys(points, size)[0])[:2]


def representatives(points: Points, size: float) -> tuple[Indices, Points]:
    """For each voxel of `thin`, the row of the point nearest its centroid, and that centroid."""
    keys, centre = _own_keys(points, size)
    centroids, _, voxel = _centroids(points, keys)
    # Two points are equally far from their centroid. Moving it a little inwards breaks the tie alike in any pose.
    gaps = np.square(points - (centroids + 1e-5 * (centre - centroids))[voxel]).sum(1)
    least, rows = np.full(len(centroids), np.inf), np.empty(len(centroids), np.int64)
    np.minimum.at(least, voxel, gaps)
    nearest = np.flatnonzero(gaps == least[voxel])
    rows[voxel[nearest]] = nearest
    return rows, centroids


def _own_keys(points: Points, size: float) -> tuple[Indices, Points]:
    centre, axes = _own_frame(points)
    # With a voxel's middle at the centre, the grid does not depend on the signs of the axes.
    return cell_keys((points - centre) @ axes + size / 2, size), centre


def _own_frame(points: Points) -> tuple[Points, Points]:
    """The centroid and principal axes, strays aside, of points whose median is near the origin."""
    squares = np.einsum("ij,ij->i", points, points)
    bulk = points[squares <= _STRAY**2 * np.median(squares)]
    centre = bulk.mean(0)
    return centre, np.linalg.eigh(bulk.T @ bulk / len(bulk) - np.outer(centre, centre))[1]


def count_voxels(points: Points, size: float) -> int:
    return int(np.count_nonzero(np.diff(np.sort(cell_keys(points, size))))) + 1


def pick_radius(clouds: Iterable[Cloud]) -> float:
    """One support radius for several clouds, to two digits: about 0.5 m for a view of a room."""
    voxel = np.exp(np.mean([np.log(_natural_voxel(cloud)) for cloud in clouds]))
    return float(f"{_VOXELS_PER_RADIUS * voxel:.2g}")


def _natural_voxel(cloud: Cloud) -> float:
    size = voxel_for(cloud.points, _VOXELS_PER_CLOUD, most=0.5)
    if not size:
        raise InputError(f"All points of {cloud.name} are at one place.")
    return size


def voxel_for(points: Points, count: float, most: float) -> float:
    """The voxel size that leaves about `count` points, but at most this share of them. 0 if all are at one place."""
    if len(points) > max(_SAMPLE, 8 * count):
        points = points[np.random.default_rng(0).choice(len(points), int(max(_SAMPLE, 8 * count)), replace=False)]
    points = points - np.median(points, axis=0)
    if not points.any():
        return 0.0
    centre, axes = _own_frame(points)
    points = (points - centre) @ axes
    distances = np.linalg.norm(points, axis=1)
    size = float(np.median(distances[distances > 0])) / 20
    wanted = min(count, max(most * count_voxels(points, size / 1000), 2))
    for _ in range(12):
        excess = count_voxels(points + size / 2, size) / wanted
        size *= excess**0.5  # on a surface, the count falls with the square of the size
        if abs(excess - 1) < 0.02:
            break
    return size
