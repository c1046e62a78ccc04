"""Voxel downsampling, and choosing a support radius from the data."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.errors import InputError
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.cells import cell_keys, cell_of, key_of, number_cells, sorted_cells
from desc3d.geometry.cloud import Cloud
from desc3d.geometry.vectors import (
    SYMMETRIC,
    Symmetric,
    Vector,
    add,
    add_products,
    central_moments,
    dot,
    row_of,
    scaled,
)
from desc3d.threads import parallel_map

# A centre, and axes as columns.
Frame = tuple[Points, Points]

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


def voxel_downsample(points: Points, size: float, frame: Frame) -> tuple[Points, Indices]:
    """As `voxel_centroids`, on a grid in the cloud's `principal_frame`, which moves with it."""
    return _centroids(points, voxel_keys(points, size, frame))[:2]


def representatives(points: Points, size: float) -> tuple[Indices, Points]:
    """For each voxel of `voxel_downsample`, the row of the point nearest its centroid, and that centroid."""
    centre, _ = frame = principal_frame(points)
    centroids, _, voxel = _centroids(points, voxel_keys(points, size, frame))
    # Two points are equally far from their centroid. Moving it a little inwards breaks the tie alike in any pose.
    return _nearest_in_each(points, voxel, centroids + 1e-5 * (centre - centroids)), centroids


@kernel
def _nearest_in_each(points: Points, voxel: Indices, positions: Points) -> Indices:
    least, rows = np.full(len(positions), np.inf), np.zeros(len(positions), np.int64)
    for i in range(len(points)):
        offset = add(row_of(points, i), row_of(positions, voxel[i]), -1.0)
        if dot(offset, offset) <= least[voxel[i]]:
            least[voxel[i]], rows[voxel[i]] = dot(offset, offset), i
    return rows


def voxel_keys(points: Points, size: float, frame: Frame) -> Indices:
    """Each point's voxel, on a grid along the frame's axes."""
    keys = np.empty(len(points), np.int64)
    launch(_voxel_keys, len(points), points, *frame, float(size), keys, grain=2**16)
    return keys


@kernel
def _voxel_keys(
    first: int, last: int, points: Points, centre: Points, axes: Points, size: float, keys: Indices
) -> None:
    for i in range(first, last):
        x, y, z = scaled(_in_frame(row_of(points, i), centre, axes), 1 / size)
        # With a voxel's middle at the centre, the grid does not depend on the signs of the axes.
        keys[i] = key_of(cell_of(x + 0.5), cell_of(y + 0.5), cell_of(z + 0.5))


def median(values: Points) -> float:
    """As `np.median`, whose two pivots keep it from its vectorised selection."""
    half = len(values) // 2
    parted = np.partition(values, half)
    return float(parted[half] if len(values) % 2 else (parted[half] + parted[:half].max()) / 2)


def middle(points: Points) -> Points:
    """The median along each axis."""
    return np.array([median(column) for column in points.T])


def distinct_rows(points: Points) -> Indices | slice:
    """All rows, but only one copy of a point that makes up an eighth of them, as a scanner's (0, 0, 0) may."""
    probes = points[np.random.default_rng(0).integers(len(points), size=_PROBES)]
    copies = (
        (probes[:, None, 0] == probes[:, 0])
        & (probes[:, None, 1] == probes[:, 1])
        & (probes[:, None, 2] == probes[:, 2])
    )
    if len(points) < _PROBES or copies.sum(1).max() < _PROBES // 8:
        return slice(None)
    differs = (points != probes[copies.sum(1).argmax()]).any(1)
    return np.append(np.flatnonzero(differs), differs.argmin())


def principal_frame(points: Points) -> Frame:
    """The centroid and principal axes, strays aside, of points whose median is near the origin."""
    squares = np.einsum("ij,ij->i", points, points)
    centre, scatter = _moments_within(points, squares, _STRAY**2 * median(squares))
    return np.array(centre), np.ascontiguousarray(np.linalg.eigh(np.array(scatter).take(SYMMETRIC))[1])


@kernel
def _moments_within(points: Points, squares: Points, limit: float) -> tuple[Vector, Symmetric]:
    count, sums, products = 0.0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(points)):
        if squares[i] <= limit:
            point = row_of(points, i)
            count, sums, products = count + 1, add(sums, point, 1.0), add_products(products, point, 1.0)
    return scaled(sums, 1 / count), central_moments(count, sums, products)


@kernel
def in_frame(points: Points, centre: Points, axes: Points) -> Points:
    """`(points - centre) @ axes`. NumPy is slow along an axis of 3."""
    result = np.empty((len(points), 3))
    for i in range(len(points)):
        result[i, 0], result[i, 1], result[i, 2] = _in_frame(row_of(points, i), centre, axes)
    return result


@kernel
def _in_frame(point: Vector, centre: Points, axes: Points) -> Vector:
    x, y, z = point[0] - centre[0], point[1] - centre[1], point[2] - centre[2]
    return add(add(scaled(row_of(axes, 0), x), row_of(axes, 1), y), row_of(axes, 2), z)


@kernel
def count_voxels(points: Points, size: float) -> int:
    return number_cells(cell_keys(points, size), min(len(points), 2**14))[2]


def pick_radius(clouds: Iterable[Cloud]) -> float:
    """One support radius for several clouds, to two digits: about 0.5 m for a view of a room."""
    return _radius_of(np.exp(np.mean([np.log(_natural_voxel(cloud)) for cloud in clouds])))


def typical_radius(radii: Iterable[float]) -> float:
    """The median of those that several clouds would pick, so that an odd one among them does not count."""
    return _radius_of(np.exp(np.median(np.log(list(radii)))) / _VOXELS_PER_RADIUS)


def capped(cloud: Cloud) -> Cloud:
    """As the centroids of small voxels, if it has far more than a scan is downsampled to. Many then fit in memory."""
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
    sizes = parallel_map(_natural_voxel, [one, other])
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
    points = points[distinct_rows(points)]
    if len(points) > max(_SAMPLE, 8 * count):
        points = points[np.random.default_rng(0).choice(len(points), int(max(_SAMPLE, 8 * count)), replace=False)]
    points = in_frame(points, middle(points), np.eye(3))
    if not points.any():
        return 0.0
    points = in_frame(points, *principal_frame(points))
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
