"""Counting how the points of one scan meet the other under a pose: on its surface, beside it, or in its free space."""

import math

import numpy as np

from desc3d.compute import allocation_free, kernel, launch
from desc3d.geometry import (
    COARSE_VOXEL,
    Points,
    Scan,
    Vector,
    add,
    clearance,
    dot,
    is_above,
    is_ghost,
    nearest,
    rotated,
    row_of,
    scaled,
    transformed,
)
from desc3d_plugins.verifiers.learned.planes import meet_planes
from desc3d_plugins.verifiers.learned.scan_evidence import ScanEvidence, cosine_to, scan_evidence, tangential

OVERLAP = 0  # it lies within a voxel of the other surface
INLIER = 1  # and close to its tangent plane, with a parallel normal
LOOSE_INLIER = 2
OFF_PLANE = 3  # a ghost point: above the other surface
BOTH_CURVED = 4
ONE_CURVED = 5
IN_VIEW = 6  # of the other scan's range image
IN_FRONT = 7  # of all that the other scan saw in that direction, and so in its free space
FAR_IN_FRONT = 8
BEHIND = 9
ON_FLAT = 10
OFF_FLAT = 11
NEAR = 12  # within the search radius of the other surface
WITHIN_NOISE = 13  # it overlaps, and is no further off the tangent plane than both surfaces are rough
BEYOND_NOISE = 14  # it is off by several times that
# Sums over the overlap. Of the two roots u and v of the surface variation: u, v, uu, vv and uv. Of the two normals: the
# six products of half their sum, and of half their difference.
VARIATION, SHARED_NORMAL, UNSHARED_NORMAL = 15, 20, 26
# The overlap, away from grazing angles, that the two sensors saw from the same side and from opposite ones.
SAME_SIDE, OPPOSITE_SIDES = 32, 33
FACING_IN_VIEW = 34  # it is in view, and not edge-on to the other scan's sensor
FACING_IN_FRONT = 35
# The overlap off the other scan's dominant planes: what agrees with its surface, agrees closely, and does not agree.
NONPLANAR_INLIER, CLOSE_NONPLANAR_INLIER, NONPLANAR_OUTLIER = 36, 37, 38
EXTENDS_PLANE = 39  # it lies on one of those planes, away from the other surface
BEYOND_BOUNDS = 40  # it lies beyond a plane that bounds the other scan
WEIGHTED_BEYOND_BOUNDS = 41  # the same, weighted by that plane's share of its scan
ALL = 42
# It is beyond the noise, and not at the other scan's boundary, where that may have missed the next face of an edge.
CONFLICT = 43
SQUARED_RESIDUAL = 44  # the sum of squared point-to-plane residuals
_KINDS = 45

_PROBES = 1300
# Of the surface variation.
_FLAT, _CURVED = 0.015, 0.05
_LEAST_NOISE = 0.004
# A boundary point's neighbours have their centroid at least this far to one side of it.
_AT_BOUNDARY = 0.06
# Cosines with the way to a sensor: under the first a surface's side is in doubt, and over the second it is in view.
_GRAZING, _FACING = 0.15, 0.3


def count_contacts(source: Scan, target: Scan, poses: Points, free_space: bool, probes: int = _PROBES) -> Points:
    """(2, H, kinds): how many points of the source's coarse surface are of each kind, and of the target's."""
    counts = np.zeros((2, len(poses), _KINDS))
    scans = [scan_evidence(scan, free_space) for scan in (source, target)]
    for side, own in enumerate((poses, np.linalg.inv(poses))):
        launch(_count, len(poses), scans[side], scans[1 - side], own, probes, counts[side], grain=2)
    return counts


def two_sided_violation(counts: Points) -> Points:
    """(H,): for each overlapping point, how many violate free space whichever side the other scan's sensor was on."""
    return np.asarray((counts[..., [IN_FRONT, BEHIND]].min(2).mean(0) + 2) / (counts[..., OVERLAP].mean(0) + 5))


@kernel
def _add_products(tally: Points, first: int, vector: Vector) -> None:
    x, y, z = vector
    for place, value in enumerate((x * x, x * y, x * z, y * y, y * z, z * z)):
        tally[first + place] += value


@allocation_free
def _count(
    first: int, last: int, ours: ScanEvidence, theirs: ScanEvidence, poses: Points, probes: int, counts: Points
) -> None:
    moving, fixed, image, planes = ours.surface, theirs.surface, theirs.image, theirs.planes
    # Of a map, a piece may overlap only a small share, so more are tried.
    stride = max(min(len(moving.points), len(fixed.points)) // probes, len(moving.points) // (15 * probes)) + 1
    for h in range(first, last):
        pose, tally = poses[h], counts[h]
        scale = math.sqrt(dot(row_of(pose, 0), row_of(pose, 0)))
        for i in range(0, len(moving.points), stride):
            position = transformed(pose, row_of(moving.points, i))
            own = scaled(rotated(pose, row_of(moving.normals, i)), 1 / scale)
            on_plane, beyond = meet_planes(planes, position, own)
            tally[ALL] += 1
            tally[BEYOND_BOUNDS] += beyond > 0
            tally[WEIGHTED_BEYOND_BOUNDS] += beyond
            facing = 0.0  # the other sensor; negative if it saw the back
            if len(image.ranges):
                own_facing = cosine_to(ours.image, row_of(moving.points, i), row_of(moving.normals, i))
                facing = cosine_to(image, position, own)
                ahead, behind = clearance(image, position)
                tally[IN_VIEW] += ahead > -1
                tally[IN_FRONT] += ahead > 1
                tally[FAR_IN_FRONT] += ahead > 3
                tally[BEHIND] += behind > 1
                tally[FACING_IN_VIEW] += ahead > -1 and abs(facing) > _FACING
                tally[FACING_IN_FRONT] += ahead > 1 and abs(facing) > _FACING
                facing *= math.copysign(1.0, own_facing) * (abs(own_facing) > _GRAZING)
            j = nearest(fixed, position, fixed.radius)
            if j < 0:
                tally[EXTENDS_PLANE] += on_plane
                continue
            normal, offset = row_of(fixed.normals, j), add(position, row_of(fixed.points, j), -1.0)
            height, square = abs(dot(offset, normal)), dot(offset, offset)
            least, most = min(moving.variation[i], fixed.variation[j]), max(moving.variation[i], fixed.variation[j])
            if is_ghost(height, square):
                tally[OFF_PLANE] += 1
                tally[OFF_FLAT] += least < _FLAT
            # A patch's points lie a third of its squared radius from its centre, and `variation` of that off its plane.
            noise = fixed.radius * math.sqrt((least + most) / 3) + _LEAST_NOISE
            tally[NEAR] += 1
            tally[SQUARED_RESIDUAL] += height**2
            if height > 3 * noise and is_above(height, square):
                tally[BEYOND_NOISE] += 1
                tally[CONFLICT] += tangential(row_of(fixed.centroids, j), normal) < _AT_BOUNDARY
            if square < (1.1 * COARSE_VOXEL) ** 2:
                parallel, sign = abs(dot(normal, own)), math.copysign(1.0, dot(normal, own))
                u, v = math.sqrt(moving.variation[i]), math.sqrt(fixed.variation[j])
                for place, value in enumerate((u, v, u * u, v * v, u * v)):
                    tally[VARIATION + place] += value
                _add_products(tally, SHARED_NORMAL, scaled(add(normal, own, sign), 0.5))
                _add_products(tally, UNSHARED_NORMAL, scaled(add(normal, own, -sign), 0.5))
                tally[WITHIN_NOISE] += height < 0.7 * noise
                tally[OVERLAP] += 1
                tally[ON_FLAT] += least < _FLAT
                tally[INLIER] += height < 0.2 * COARSE_VOXEL and parallel > 0.96
                tally[LOOSE_INLIER] += height < 0.5 * COARSE_VOXEL and parallel > 0.85
                tally[BOTH_CURVED] += least > 2 * _FLAT and parallel > 0.85
                tally[ONE_CURVED] += least < _FLAT and most > _CURVED
                tally[SAME_SIDE] += facing > _GRAZING
                tally[OPPOSITE_SIDES] += facing < -_GRAZING
                if not on_plane:
                    tally[NONPLANAR_INLIER] += height < 0.32 * COARSE_VOXEL and parallel > 0.9
                    tally[CLOSE_NONPLANAR_INLIER] += height < 0.16 * COARSE_VOXEL and parallel > 0.97
                    tally[NONPLANAR_OUTLIER] += height > 0.56 * COARSE_VOXEL or parallel < 0.75
        for kind in range(_KINDS):
            tally[kind] *= stride
