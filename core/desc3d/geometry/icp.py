"""Point-to-plane ICP, for one pose or for many at once. Lengths are in support radii."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from desc3d.compute import Scratch, allocation_free, kernel, launch
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import coarse_surface, curvature_weighted, evenly_spaced, fine_surface
from desc3d.geometry.surface import Surface, fit_normal, make_surface, nearest
from desc3d.geometry.vectors import Vector, add, cross, dot, rotated, row_of, scaled, transformed

# Residuals this many times the typical one weigh a quarter.
_KERNEL_WIDTH = 4.0
# Between coarse surfaces, voxelising alone leaves this residual.
_COARSE_RESIDUAL = 0.02
_FINE_SAMPLE = 2000
_WIDE_VOXEL, _WIDE_RADIUS = 0.35, 0.9
# Oriented normals are paired only if their cosine is at least this.
_COMPATIBLE = 0.6
_NO_NORMALS = np.empty((0, 3))


class _Settings(NamedTuple):
    iterations: int
    least_step: float
    damping: float
    least_residual: float


@dataclass(frozen=True)
class Refinement:
    """(H, 4, 4) `poses`, their (H,) robust RMS point-to-plane `residuals`, and (H, 6, 6) `information` matrices.

    Each matrix is the mean Gauss-Newton Hessian of a point, for a rotation and then a translation in the target's
    frame. The rotation is about the overlap's centroid, and is multiplied by its RMS radius, so that both are lengths.
    Indexing takes rows, and `+` concatenates.
    """

    poses: Points
    residuals: Points
    information: Points

    @cached_property
    def eigenvalues(self) -> Points:
        """(H, 6), ascending. The first is about 0 if the surfaces can slide or spin, and is at most 1/3."""
        return np.asarray(np.linalg.eigvalsh(self.information).clip(0))

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: Any) -> "Refinement":
        return Refinement(self.poses[rows], self.residuals[rows], self.information[rows])

    def __add__(self, other: "Refinement") -> "Refinement":
        return Refinement(
            np.concatenate([self.poses, other.poses]),
            np.concatenate([self.residuals, other.residuals]),
            np.concatenate([self.information, other.information]),
        )


def coarse_icp(
    source: Scan, target: Scan, poses: Points, sample: int, iterations: int, scaling: bool = False
) -> Refinement:
    """`point_to_plane_icp` between the scans' coarse surfaces."""
    points, surface = curvature_weighted(source), coarse_surface(target)
    return point_to_plane_icp(points, surface, poses, sample, iterations, 0.005, 0.002, _COARSE_RESIDUAL, scaling)


def fine_icp(source: Scan, target: Scan, poses: Points) -> Refinement:
    """`point_to_plane_icp` at the scans' full resolution, from poses that `coarse_icp` has drawn in."""
    points, surface = evenly_spaced(source, 8 * _FINE_SAMPLE), fine_surface(target)
    # With less damping, a pose creeps along nearly bare planes.
    return point_to_plane_icp(points, surface, poses, _FINE_SAMPLE, 12, 5e-4, damping=3e-3, least_residual=0.002)


def wide_icp(source: Scan, target: Scan, poses: Points) -> Points:
    """(H, 4, 4) poses, drawn in from about a support radius away. They are then ready for `coarse_icp`."""
    surface = target.derived(wide_icp, lambda _: make_surface(target.downsampled(_WIDE_VOXEL), _WIDE_RADIUS))
    return point_to_plane_icp(curvature_weighted(source), surface, poses, 300, 8, 0.03, 0.01, 0.05).poses


def evaluate_poses(source: Scan, target: Scan, poses: Points) -> Refinement:
    """(H, 4, 4) poses as they are, with the residuals and information that `coarse_icp` would find there."""
    points, surface = curvature_weighted(source), coarse_surface(target)
    # Infinite damping takes no step, while the robust weights still narrow.
    return point_to_plane_icp(points, surface, poses, 700, 3, 0.0, math.inf, _COARSE_RESIDUAL)


def point_to_plane_icp(
    points: Points,
    surface: Surface,
    poses: Points,
    sample: int,
    iterations: int,
    least_step: float,
    damping: float,
    least_residual: float,
    scaling: bool = False,
    normals: Points = _NO_NORMALS,
) -> Refinement:
    """Move `sample` of the (N, 3) points that are near the surface onto it, from each of the (H, 4, 4) poses.

    The robust kernel narrows with the residual, down to `least_residual`. A pose stops once its step is shorter than
    `least_step`. `damping` holds back the motions whose Hessian eigenvalue is smaller than it. With `scaling`, the
    poses are similarities, whose scale is fitted too. With the points' oriented (N, 3) `normals`, and a surface whose
    own are oriented too, only those that face the same way are paired.
    """
    poses, count = np.array(poses, np.float64, order="C"), len(poses)
    residuals, hessians, size = np.empty(count), np.empty((count, 6, 6)), 7 if scaling else 6
    settings = _Settings(iterations, float(least_step), float(damping), float(least_residual))
    scratch = Scratch((sample,), np.int64), Scratch((8, sample), np.float64), Scratch((size + 1, size + 1), np.float64)
    launch(_refine, count, points, normals, surface, settings, poses, residuals, hessians, *scratch, grain=2)
    return Refinement(poses, residuals, hessians)


@kernel
def golden_stride(count: int) -> int:
    """Its multiples visit each of so many rows once, and are spread evenly wherever they stop."""
    stride = int(0.618 * count) + 1
    while math.gcd(stride, count) > 1:
        stride += 1
    return stride


@kernel
def _agree(pose: Points, own: Vector, other: Vector) -> bool:
    return dot(rotated(pose, own), other) > _COMPATIBLE


@allocation_free
def _refine(
    first: int,
    last: int,
    points: Points,
    normals: Points,
    surface: Surface,
    settings: _Settings,
    poses: Points,
    residuals: Points,
    hessians: Points,
    rows: Indices,
    terms: Points,
    sums: Points,
) -> None:
    for h in range(first, last):
        pose, residual = poses[h], surface.radius / 2 / _KERNEL_WIDTH
        found, centre, extent = _near_rows(points, normals, surface, pose, rows)
        for _ in range(settings.iterations):
            used, weight = _linearise(
                points, normals, surface, pose, rows[:found], centre, extent, residual, terms, len(sums)
            )
            _mean_products(terms, used, weight, sums)
            for a in range(6):
                for b in range(6):
                    hessians[h, a, b] = sums[a, b]
            residual = min(max(math.sqrt(sums[-1, -1]), residual / 3, settings.least_residual), residual)
            if math.isinf(settings.damping):
                continue
            length = _solve(sums, settings.damping)
            _step(pose, sums[:-1, -1], centre, extent)
            if length <= settings.least_step:
                break
        residuals[h] = residual


@allocation_free
def _near_rows(
    points: Points, normals: Points, surface: Surface, pose: Points, rows: Indices
) -> tuple[int, Vector, float]:
    """Fill in points that land near the surface, and return their count, and their centroid and extent there.

    About that centroid and in units of that extent, rotation and translation are comparable.
    """
    golden, found, sums, squares = golden_stride(len(points)), 0, (0.0, 0.0, 0.0), 0.0
    for step in range(len(points)):
        i = step * golden % len(points)
        position = transformed(pose, row_of(points, i))
        partner = nearest(surface, position, surface.radius)
        if partner >= 0 and (not len(normals) or _agree(pose, row_of(normals, i), row_of(surface.normals, partner))):
            rows[found], sums, squares = i, add(sums, position, 1.0), squares + dot(position, position)
            found += 1
            if found == len(rows):
                break
    centre = scaled(sums, 1 / max(found, 1))
    return found, centre, math.sqrt(max(squares / max(found, 1) - dot(centre, centre), surface.radius**2))


@allocation_free
def _linearise(
    points: Points,
    normals: Points,
    surface: Surface,
    pose: Points,
    rows: Indices,
    centre: Vector,
    extent: float,
    typical: float,
    terms: Points,
    size: int,
) -> tuple[int, float]:
    """A column of `size` terms for each paired point: its weighted Jacobian and residual. Their count and weight."""
    used, total = 0, 0.0
    for i in rows:
        position = transformed(pose, row_of(points, i))
        partner = nearest(surface, position, surface.radius)
        if partner < 0:
            continue
        if surface.variation[partner] < 0:
            fit_normal(surface, partner)
        normal, offset = row_of(surface.normals, partner), add(row_of(surface.points, partner), position, -1.0)
        if len(normals) and not _agree(pose, row_of(normals, i), normal):
            continue
        residual = dot(offset, normal)
        # Beyond a scan's rim the partner lies to one side, and its plane says little.
        root = (1 - dot(offset, offset) / surface.radius**2) / (1 + (residual / (_KERNEL_WIDTH * typical)) ** 2)
        lever = scaled(add(position, centre, -1.0), root / extent)
        terms[0, used], terms[1, used], terms[2, used] = cross(lever, normal)
        terms[3, used], terms[4, used], terms[5, used] = scaled(normal, root)
        terms[6, used] = dot(lever, normal)  # for the scale, or else overwritten
        terms[size - 1, used], total, used = root * residual, total + root * root * dot(normal, normal), used + 1
    return used, total


@allocation_free
def _mean_products(terms: Points, used: int, weight: float, sums: Points) -> None:
    """The normal equations, with the right-hand side as their last column. 0 for too few points."""
    for a in range(len(sums)):
        for b in range(a + 1):
            product = 0.0
            for i in range(np.uint64(used)):
                product += terms[a, i] * terms[b, i]
            sums[a, b] = sums[b, a] = product / weight if used >= 6 and weight > 0 else 0.0


@allocation_free
def _solve(sums: Points, damping: float) -> float:
    """Gauss-Jordan elimination, which leaves the damped step in the last column. Returns its length."""
    size, square = len(sums) - 1, 0.0
    for a in range(size):
        sums[a, a] += damping
    for pivot in range(size):
        for a in range(size):
            factor = 0.0 if a == pivot else sums[a, pivot] / sums[pivot, pivot]
            for b in range(pivot, size + 1):
                sums[a, b] -= factor * sums[pivot, b]
    for a in range(size):
        sums[a, size] /= sums[a, a]
        square += sums[a, size] ** 2
    return math.sqrt(square)


@allocation_free
def _step(pose: Points, step: Points, centre: Vector, extent: float) -> None:
    """Rotate and perhaps scale the pose about the centre, by Rodrigues' formula, and then translate it."""
    turn = scaled((step[0], step[1], step[2]), 1 / extent)
    angle, factor = math.sqrt(dot(turn, turn)) + 1e-30, math.exp(step[6] / extent) if len(step) > 6 else 1.0
    axis, sine, versine = scaled(turn, 1 / angle), math.sin(angle), 1 - math.cos(angle)
    for column in range(4):
        own = add((pose[0, column], pose[1, column], pose[2, column]), centre, -pose[3, column])
        across = cross(axis, own)
        own = scaled(add(add(own, across, sine), cross(axis, across), versine), factor)
        origin = add(centre, (step[3], step[4], step[5]), 1.0)
        pose[0, column], pose[1, column], pose[2, column] = add(own, origin, pose[3, column])
