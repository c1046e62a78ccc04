"""Points that contradict the other scan at full resolution, as a hole or a boss that only one of them has.

A conflict lies clearly off a patch of the other surface that surrounds its foot point. Faces that the other scan did
not see start at that scan's boundary, so they do not count. Lengths are in support radii.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from desc3d.compute import allocation_free
from desc3d.geometry.arrays import Indices, Mask, Points
from desc3d.geometry.overlap import distances_to
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import evenly_spaced, fine_surface
from desc3d.geometry.surface import Surface, fit_normal, nearest, rows_within
from desc3d.geometry.vectors import Vector, add, azimuth_of, cross, dot, row_of, tangent, transformed

_PROBES, _NOISE_PROBES, _MOST_NEIGHBOURS = 30_000, 1500, 256
# A conflict is this many standard deviations off the surface, plus the second number.
_DEVIATIONS, _LEAST_HEIGHT = 3.5, 0.004
_MEDIAN_TO_DEVIATION = 1.48
# Fewer such points in one neighbourhood are a sensor's outliers.
_LEAST_CLUSTER = 3
# A foot point is surrounded if no two adjacent sectors of eight are empty. Noise could have put the nearest neighbours
# on any side, so those within the tolerance are left out, but at least and at most these shares of the radius.
_TOO_CLOSE = 0.35, 0.6
# One count exceeds another if their square roots differ by this much, which is 3.7 standard deviations for Poisson
# counts. Conflicts come in clusters, so it must also be this many times as high.
_ROOTS_APART, _LEAST_RATIO = 2.6, 3.0


@dataclass(frozen=True)
class Conflicts:
    """Under each of H poses, which of the source's (H, N) points are `inliers` and `conflicts`; and the target's."""

    inliers: tuple[Mask, Mask]
    conflicts: tuple[Mask, Mask]

    @classmethod
    def under(cls, source: Scan, target: Scan, poses: Points) -> "Conflicts":
        """The (H, 4, 4) poses are finely refined. All are held to the noise of the loosest, so that they compare."""
        sides = _classified(source, target, poses), _classified(target, source, np.linalg.inv(poses))
        return cls(*zip(*sides, strict=True))

    @cached_property
    def counts(self) -> Points:
        """(H,), in both scans."""
        return np.asarray(sum(each.sum(1) for each in self.conflicts))

    @cached_property
    def overlaps(self) -> Points:
        """(H,): the inliers of both scans, plus one."""
        return np.asarray(1 + sum(each.sum(1) for each in self.inliers))

    def exceed(self, standard: int) -> Mask:
        """(H,): which poses have clearly more conflicts for their overlap than the pose in that row."""
        expected = self.counts[standard] * self.overlaps / self.overlaps[standard]
        is_significant = np.sqrt(self.counts + 3 / 8) - np.sqrt(expected + 3 / 8) > _ROOTS_APART
        return np.asarray(is_significant & (self.counts > _LEAST_RATIO * expected))


def _classified(own: Scan, other: Scan, poses: Points) -> tuple[Mask, Mask]:
    noise, points = max(_noise(own, other, pose) for pose in poses), evenly_spaced(own, _PROBES)
    inliers, conflicts = np.zeros((2, len(poses), len(points)), np.bool_)
    neighbours = np.empty(_MOST_NEIGHBOURS, np.int64)
    for row, pose in enumerate(poses):
        _classify(points, fine_surface(other), pose, noise, neighbours, inliers[row], conflicts[row])
        found = points[conflicts[row]]
        sizes = KDTree(found).query_ball_point(found, fine_surface(own).radius, return_length=True)
        conflicts[row, np.flatnonzero(conflicts[row])] = sizes >= _LEAST_CLUSTER
    return inliers, conflicts


def _noise(own: Scan, other: Scan, pose: Points) -> float:
    gaps = distances_to(other, evenly_spaced(own, _NOISE_PROBES), pose)
    return _MEDIAN_TO_DEVIATION * float(np.nanmedian(gaps)) if np.isfinite(gaps).any() else 0.0


@allocation_free
def _classify(
    points: Points, surface: Surface, pose: Points, noise: float, neighbours: Indices, inliers: Mask, conflicts: Mask
) -> None:
    for i in range(len(points)):
        position = transformed(pose, row_of(points, i))
        partner = nearest(surface, position, surface.radius)
        if partner < 0:
            continue
        if surface.variation[partner] < 0:
            fit_normal(surface, partner)
        normal = row_of(surface.normals, partner)
        height = dot(add(position, row_of(surface.points, partner), -1.0), normal)
        roughness = surface.radius**2 * surface.variation[partner] / 3
        tolerance = _DEVIATIONS * math.sqrt(noise**2 + roughness) + _LEAST_HEIGHT
        inliers[i] = abs(height) <= tolerance
        if not inliers[i]:
            conflicts[i] = _is_surrounded(surface, add(position, normal, -height), normal, tolerance, neighbours)


@allocation_free
def _is_surrounded(surface: Surface, foot: Vector, normal: Vector, tolerance: float, neighbours: Indices) -> bool:
    """By points of the surface that are within the tolerance of the plane there."""
    x_axis, sectors = tangent(normal, (1.0, 0.0, 0.0)), 0
    y_axis = cross(normal, x_axis)
    too_close = min(max(tolerance, _TOO_CLOSE[0] * surface.radius), _TOO_CLOSE[1] * surface.radius)
    for n in range(rows_within(surface, foot, surface.radius, neighbours)):
        offset = add(row_of(surface.points, neighbours[n]), foot, -1.0)
        x, y = dot(offset, x_axis), dot(offset, y_axis)
        if abs(dot(offset, normal)) < tolerance and x * x + y * y > too_close**2:
            sectors |= 1 << (int(8 * azimuth_of(y, x)) & 7)
    return (sectors | sectors >> 1 | sectors << 7) & 255 == 255
