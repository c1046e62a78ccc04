"""What breaks a repeating scene's pattern, such as one crate among columns. Lengths are in support radii.

Most wrong poses leave such a landmark in conflict with the other scan. Some put it outside the overlap, and so have no
more conflicts than the right pose. But only that one lays it on its counterpart.
"""

import numpy as np

from desc3d.compute import allocation_free, launch
from desc3d.geometry import (
    COARSE_VOXEL,
    Mask,
    Points,
    Scan,
    Surface,
    add,
    coarse_surface,
    dot,
    nearest,
    rotated,
    row_of,
    transformed,
)
from desc3d_plugins.verifiers.learned.contacts import is_at_boundary, is_beyond_noise, is_loose_inlier, joint_noise

_PROBES = 6000
# A landmark's point is in conflict under so many poses, and is an inlier under no more than one.
_FEWEST_CONFLICTS = 2
# A pose is singled out by so many such inliers in each scan, if no other has this share of them.
_FEWEST_INLIERS, _BESIDE = 8, 0.25


def singled_out(source: Scan, target: Scan, poses: Points) -> int | None:
    """The row of the one among different (H, 4, 4) poses that aligns a landmark, if there is one."""
    ours, theirs = coarse_surface(source), coarse_surface(target)
    counts = np.minimum(_landmark_inliers(ours, theirs, poses), _landmark_inliers(theirs, ours, np.linalg.inv(poses)))
    second, first = np.sort(counts)[-2:]
    return int(counts.argmax()) if first >= _FEWEST_INLIERS and second < _BESIDE * first else None


def _landmark_inliers(moving: Surface, fixed: Surface, poses: Points) -> Points:
    stride = len(moving.points) // _PROBES + 1
    inliers, conflicts = np.zeros((2, len(poses), len(moving.points[::stride])), np.bool_)
    launch(_classify, len(poses), moving, fixed, poses, stride, inliers, conflicts, grain=2)
    return np.asarray(inliers[:, (conflicts.sum(0) >= _FEWEST_CONFLICTS) & (inliers.sum(0) == 1)].sum(1))


@allocation_free
def _classify(
    first: int, last: int, moving: Surface, fixed: Surface, poses: Points, stride: int, inliers: Mask, conflicts: Mask
) -> None:
    for h in range(first, last):
        for probe in range(inliers.shape[1]):
            i = probe * stride
            position = transformed(poses[h], row_of(moving.points, i))
            j = nearest(fixed, position, fixed.radius)
            if j >= 0:
                normal, offset = row_of(fixed.normals, j), add(position, row_of(fixed.points, j), -1.0)
                height, square = abs(dot(offset, normal)), dot(offset, offset)
                parallel = abs(dot(normal, rotated(poses[h], row_of(moving.normals, i))))
                inliers[h, probe] = square < COARSE_VOXEL**2 and is_loose_inlier(height, parallel)
                is_off = is_beyond_noise(height, square, joint_noise(moving, i, fixed, j))
                conflicts[h, probe] = is_off and not is_at_boundary(fixed, j)
