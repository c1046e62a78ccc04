"""Counting how the points of one scan meet the other under a pose: on its surface, beside it, or in its free space."""

import math

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry import (
    COARSE_VOXEL,
    NO_RANGE_IMAGE,
    Points,
    RangeImage,
    Scan,
    Surface,
    add,
    clearance,
    coarse_surface,
    dot,
    nearest,
    range_image,
    rotated,
    row_of,
    transformed,
)

OVERLAP = 0  # it lies within a voxel of the other surface
INLIER = 1  # and close to its tangent plane, with a parallel normal
LOOSE_INLIER = 2
OFF_PLANE = 3  # it hovers above the other surface
BOTH_CURVED = 4
ONE_CURVED = 5
IN_VIEW = 6  # of the other scan's range image
IN_FRONT = 7  # of all that the other scan saw in that direction, and so in its free space
FAR_IN_FRONT = 8
BEHIND = 9
ON_FLAT = 10
OFF_FLAT = 11
_KINDS = 12

_PROBES = 1300
# Of the surface variation.
_FLAT, _CURVED = 0.015, 0.05


def count_contacts(source: Scan, target: Scan, poses: Points, free_space: bool) -> Points:
    """(2, H, kinds): how many points of the source's coarse surface are of each kind, and of the target's."""
    counts, scans = np.zeros((2, len(poses), _KINDS)), (source, target)
    surfaces = [coarse_surface(scan) for scan in scans]
    images = [range_image(scan) if free_space else NO_RANGE_IMAGE for scan in scans]
    for side, own in enumerate((poses, np.linalg.inv(poses))):
        launch(_count, len(poses), surfaces[side], surfaces[1 - side], images[1 - side], own, counts[side], grain=2)
    return counts


def two_sided_violation(counts: Points) -> Points:
    """(H,): for each overlapping point, how many violate free space whichever side the other scan's sensor was on."""
    return np.asarray((counts[..., [IN_FRONT, BEHIND]].min(2).mean(0) + 2) / (counts[..., OVERLAP].mean(0) + 5))


@kernel
def _count(
    first: int, last: int, moving: Surface, fixed: Surface, image: RangeImage, poses: Points, counts: Points
) -> None:
    # Of a map, a piece may overlap only a small share, so more are tried.
    stride = max(min(len(moving.points), len(fixed.points)) // _PROBES, len(moving.points) // (15 * _PROBES)) + 1
    for h in range(first, last):
        pose, tally = poses[h], counts[h]
        scale = math.sqrt(dot(row_of(pose, 0), row_of(pose, 0)))
        for i in range(0, len(moving.points), stride):
            position = transformed(pose, row_of(moving.points, i))
            if len(image.ranges):
                ahead, behind = clearance(image, position)
                tally[IN_VIEW] += ahead > -1
                tally[IN_FRONT] += ahead > 1
                tally[FAR_IN_FRONT] += ahead > 3
                tally[BEHIND] += behind > 1
            j = nearest(fixed, position, fixed.radius)
            if j < 0:
                continue
            normal, offset = row_of(fixed.normals, j), add(position, row_of(fixed.points, j), -1.0)
            height, square = abs(dot(offset, normal)), dot(offset, offset)
            least, most = min(moving.variation[i], fixed.variation[j]), max(moving.variation[i], fixed.variation[j])
            hovers = height > 0.7 * COARSE_VOXEL and square - height**2 < (0.8 * COARSE_VOXEL) ** 2
            tally[OFF_PLANE] += hovers
            tally[OFF_FLAT] += hovers and least < _FLAT
            if square < (1.1 * COARSE_VOXEL) ** 2:
                parallel = abs(dot(normal, rotated(pose, row_of(moving.normals, i)))) / scale
                tally[OVERLAP] += 1
                tally[ON_FLAT] += least < _FLAT
                tally[INLIER] += height < 0.2 * COARSE_VOXEL and parallel > 0.96
                tally[LOOSE_INLIER] += height < 0.5 * COARSE_VOXEL and parallel > 0.85
                tally[BOTH_CURVED] += least > 2 * _FLAT and parallel > 0.85
                tally[ONE_CURVED] += least < _FLAT and most > _CURVED
        for kind in range(_KINDS):
            tally[kind] *= stride
