"""Thinning by voxels, and choosing a support radius from the data."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from desc3d.compute import kernel
from desc3d.errors import InputError
from desc3d.geometry.cells import cell_keys, number_cells, sorted_cells
from desc3d.geometry.cloud import Cloud, Indices, Points

# A cloud is taken to hold this many voxels, and a support radius to span this many of them.
_VOXELS_PER_CLOUD = 4500
_VOXELS_PER_RADIUS = 8
# Against a larger cloud, the voxel may exceed a cloud's own by this factor, or until the larger holds this many.
_LEEWAY, _VOXELS_PER_MAP = 1.3, 400_000
_LIGHT = 120_000
_SAMPLE, _PROBES = 200_000, 128
# A point this many times further out than the median one is a stray.
_STRAY = 30


def voxel_centroids(points: Points, size: float) -> tuple[Points, Indices]:
    """The (V, 3) centroid and the (V,) count of points in each occupied voxel, for points near the origin."""
    return _centroids(points, cell_keys(points, size))[:2]


def _centroids(points: Points, keys: Indices) -> tuple[Points, Indices, Indices]:
    """Each voxel's centroid and count, and each point's voxel."""
    distinct, voxel = sorted_cells(keys)
    return *_means(points, voxel, len(distinct)), voxel


@kernel
def _means(points: Points, voxel: Indices, voxels: int) -> tuple[Points, Indices]:
    sums, counts = np.zeros((voxels, 3)), np.zeros(voxels, np.int64)
    for i in range(len(points)):
        counts[voxel[i]] += 1
        for axis in range(3):
            sums[voxel[i], axis] += points[i, axis]
    for i in range(voxels):
        for axis in range(3):
            sums[i, axis] /= counts[i]
    return sums, counts


def thin(points: Points, size: float, upright: Points) -> tuple[Points, Indices]:
    """As `voxel_centroids`, on a grid that moves with the cloud. `upright` is the same points in their `own_frame`."""
    return _centroids(points, own_keys(upright, size))[:2]


def representatives(points: Points, size: float) -> tuple[Indices, Points]:
    """For each voxel of `thin`, the row of the point nearest its centroid, and that centroid."""
    centre, axes = own_frame(points)
    centroids, _, voxel = _centroids(points, own_keys(in_frame(points, centre, axes), size))
    # Two points are equally far from their centroid. Moving it a little inwards breaks the tie alike in any pose.
    gaps = np.square(points - (centroids + 1e-5 * (centre - centroids))[voxel]).sum(1)
    least, rows = np.full(len(centroids), np.inf), np.empty(len(centroids), np.int64)
    np.minimum.at(least, voxel, gaps)
    nearest = np.flatnonzero(gaps == least[voxel])
    rows[voxel[nearest]] = nearest
    return rows, centroids


def own_keys(upright: Points, size: float) -> Indices:
    # With a voxel's middle at the centre, the grid does not depend on the signs of the axes.
    return cell_keys(upright + size / 2, size)


def median(values: Points) -> float:
    """As `np.median`, whose two pivots keep it from its vectorised selection."""
    half = len(values) // 2
    parted = np.partition(values, half)
    return float(parted[half] if len(values) % 2 else (parted[half] + parted[:half].max()) / 2)


def middle(points: Points) -> Points:
    """The median along each axis."""
    return np.array([median(column) for column in points.T])


def without_pile(points: Points) -> Points:
    """The points with only one copy of a point that makes up an eighth of them, as a scanner's (0, 0, 0) may."""
    probes = points[np.random.default_rng(0).integers(len(points), size=_PROBES)]
    copies = (
        (probes[:, None, 0] == probes[:, 0])
        & (probes[:, None, 1] == probes[:, 1])
        & (probes[:, None, 2] == probes[:, 2])
    )
    if len(points) < _PROBES or copies.sum(1).max() < _PROBES // 8:
        return points
    pile = probes[copies.sum(1).argmax()]
    return np.vstack([points[(points != pile).any(1)], pile])


def own_frame(points: Points) -> tuple[Points, Points]:
    """The centroid and principal axes, strays aside, of points whose median is near the origin."""
    squares = np.einsum("ij,ij->i", points, points)
    limit = _STRAY**2 * median(squares)
    bulk = points if squares.max() <= limit else points[squares <= limit]
    centre = np.ones(len(bulk)) @ bulk / len(bulk)
    return centre, np.ascontiguousarray(np.linalg.eigh(bulk.T @ bulk / len(bulk) - np.outer(centre, centre))[1])


@kernel
def in_frame(points: Points, centre: Points, axes: Points) -> Points:
    """`(points - centre) @ axes`. NumPy is slow along an axis of 3."""
    result = np.empty((len(points), 3))
    for i in range(len(points)):
        x, y, z = points[i, 0] - centre[0], points[i, 1] - centre[1], points[i, 2] - centre[2]
        for axis in range(3):
            result[i, axis] = x * axes[0, axis] + y * axes[1, axis] + z * axes[2, axis]
    return result


@kernel
def count_voxels(points: Points, size: float) -> int:
    return number_cells(cell_keys(points, size), min(len(points), 2**14))[2]


def pick_radius(clouds: Iterable[Cloud]) -> float:
    """One support radius for several clouds, to two digits: about 0.5 m for a view of a room."""
    return _radius_of(np.exp(np.mean([np.log(_natural_voxel(cloud)) for cloud in clouds])))


def typical_radius(radii: Iterable[float]) -> float:
    """The median of those that several clouds would pick, so that an odd one among them does not count."""
    return _radius_of(np.exp(np.median(np.log(list(radii)))) / _VOXELS_PER_RADIUS)


def lightened(cloud: Cloud) -> Cloud:
    """As the centroids of small voxels, if it has far more than a scan is thinned to. Many then fit in memory."""
    if len(cloud) <= 2 * _LIGHT or not (size := voxel_for(cloud.points, _LIGHT, most=0.5)):
        return cloud
    offsets = in_frame(cloud.points, middle(cloud.points[:: len(cloud) // _SAMPLE]), np.eye(3))
    voxels, _, count = number_cells(cell_keys(offsets, size), _LIGHT)
    rows = np.empty(count, np.int64)
    rows[voxels] = np.arange(len(cloud))
    centroids = _means(offsets, voxels, count)[0]
    return replace(cloud.subset(rows), points=cloud.points[rows] + (centroids - offsets[rows]))


def pair_radius(one: Cloud, other: Cloud) -> float:
    """As `pick_radius`, but for a piece and a map it suits the piece, as far as the map's points are close enough."""
    sizes = _natural_voxel(one), _natural_voxel(other)
    voxel = math.sqrt(sizes[0] * sizes[1])
    if voxel > _LEEWAY * min(sizes):
        finest = voxel_for((one if sizes[0] > sizes[1] else other).points, _VOXELS_PER_MAP, most=0.7)
        voxel = min(voxel, max(_LEEWAY * min(sizes), finest))
    return _radius_of(voxel)


def _radius_of(voxel: float) -> float:
    return float(f"{_VOXELS_PER_RADIUS * voxel:.2g}")


def _natural_voxel(cloud: Cloud) -> float:
    size = voxel_for(cloud.points, _VOXELS_PER_CLOUD, most=0.5)
    if not size:
        raise InputError(f"All points of {cloud.name} are at one place.")
    return size


def voxel_for(points: Points, count: float, most: float) -> float:
    """The voxel size that leaves about `count` points, but at most this share of them. 0 if all are at one place."""
    points = without_pile(points)
    if len(points) > max(_SAMPLE, 8 * count):
        points = points[np.random.default_rng(0).choice(len(points), int(max(_SAMPLE, 8 * count)), replace=False)]
    points = in_frame(points, middle(points), np.eye(3))
    if not points.any():
        return 0.0
    points = in_frame(points, *own_frame(points))
    distances = np.sqrt(np.einsum("ij,ij->i", points, points))
    size = median(distances[distances > 0]) / 20
    wanted = count
    if most * count_voxels(points[: int(1.1 * count / most)], size / 1000) < count:  # mostly, these few settle it
        wanted = min(count, max(most * count_voxels(points, size / 1000), 2))
    for _ in range(12):
        excess = count_voxels(points + size / 2, size) / wanted
        size *= excess**0.5  # on a surface, the count falls with the square of the size
        if abs(excess - 1) < 0.02:
            break
    return size
