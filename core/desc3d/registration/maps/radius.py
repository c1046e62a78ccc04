"""The support radius of a map, which must suit scans that it has not seen yet."""

import math
from collections.abc import Sequence

import numpy as np

from desc3d.errors import InputError
from desc3d.geometry import COARSE_VOXEL, Cloud, Points, count_voxels, pick_radius, voxel_for
from desc3d.geometry.voxels import typical_radius

# A scan of a place sees about as high as the place is, which for a street or a room is so many radii.
_RADII_HIGH = 3.5
# The thickness is measured in so many windows, each so many times as wide, on so many points.
_WINDOWS, _WIDTH, _SAMPLE = 24, 2.0, 300_000
# The coarse voxel leaves at most this share of the points, and in all at most the second number.
_MOST_KEPT, _MOST_VOXELS = 0.7, 8e6
_VOXELS_A_KEYFRAME, _VOXELS_MEASURED = 4500, 30_000


def checked_radius(radius: float | None, clouds: Sequence[Cloud]) -> float | None:
    """One that leaves each point in a tile of its own would take long, and describe nothing."""
    if radius is not None:
        sample = clouds[0].points[:: len(clouds[0]) // _SAMPLE + 1]
        if count_voxels(sample - sample[0], 12 * radius) > len(sample) / 4:
            raise InputError(f"A radius of {radius:g} is too small for {clouds[0].name}. Is it in the same unit?")
    return radius


def keyframe_radius(keyframes: Sequence[Cloud]) -> float:
    """As for pairs of them, but smaller if they are sparse, since several will stand together."""
    radii = (voxel_for(each.points, _VOXELS_A_KEYFRAME, _MOST_KEPT) / COARSE_VOXEL for each in keyframes)
    return typical_radius([radius for radius in radii if radius] or [pick_radius(keyframes)])


def cloud_radius(cloud: Cloud) -> float:
    """From its thickness, within what its spacing and its size allow, and at most the radius of a pair."""
    rng, widest = np.random.default_rng(0), pick_radius([cloud])
    sample = cloud.points[:: len(cloud) // _SAMPLE + 1]
    centres = sample[rng.integers(len(sample), size=_WINDOWS)]
    squares = np.array([np.square(sample - centre).sum(1, dtype=np.float32) for centre in centres])
    thickness = _RADII_HIGH * widest
    for _ in range(6):
        windows = (sample[own < (_WIDTH * thickness) ** 2] for own in squares)
        thickness = float(np.median([_thickness(points[:: len(points) // 3000 + 1]) for points in windows])) + 1e-20
    affordable = voxel_for(sample, _VOXELS_MEASURED, 0.5) * math.sqrt(_VOXELS_MEASURED / _MOST_VOXELS)
    least = max(affordable, _densest_voxel(cloud.points, centres[:5], widest / 2)) / COARSE_VOXEL
    return typical_radius([min(max(thickness / _RADII_HIGH, least), widest)])


def _thickness(points: Points) -> float:
    offsets = points - points.mean(0)
    heights = np.einsum("ij,j->i", offsets, np.linalg.eigh(np.einsum("ij,ik->jk", offsets, offsets))[1][:, 0])
    return float(np.ptp(np.quantile(heights, [0.005, 0.995])))


def _densest_voxel(points: Points, centres: Points, reach: float) -> float:
    """The voxel that leaves `_MOST_KEPT` of the points around a typical one of the centres."""
    sizes = []
    for centre in centres:
        near = points[abs(points[:, 0] - centre[0]) < reach]
        squares = np.square(near - centre).sum(1)
        near = near[squares <= np.quantile(squares, min(5000 / len(near), 1))]
        sizes.append(voxel_for(near, len(near), _MOST_KEPT))
    return float(np.median(sizes))
