"""Point-to-plane ICP, for one pose or for many at once. Lengths are in support radii."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import coarse_surface, curvature_weighted
from desc3d.geometry.surface import Surface, fit_normal, make_surface, nearest
from desc3d.geometry.vectors import Vector, add, cross, dot, rotated, row_of, scaled, transformed

# Residuals this many times the typical one weigh a quarter.
_KERNEL_WIDTH = 4.0
# Between coarse surfaces, voxelising alone leaves this residual.
_COARSE_RESIDUAL = 0.02
_WIDE_VOXEL, _WIDE_RADIUS = 0.35, 0.9
# Oriented normals are paired only if their cosine is at least this.
_COMPATIBLE = 0.6
_NO_NORMALS = np.empty((0, 3))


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
    rows, frames = np.full((count, sample), -1, np.int64), np.zeros((count, 4))
    launch(_near_rows, count, points, normals, surface, poses, rows, frames, grain=2)
    residuals, hessians = np.full(count, surface.radius / 2 / _KERNEL_WIDTH), np.zeros((count, 6, 6))
    moving, size = np.arange(count), 7 if scaling else 6
    for _ in range(iterations):
        sums = np.zeros((len(moving), size + 1, size + 1))
        state = poses, rows, frames, residuals, sums
        launch(_normal_equations, len(moving), moving, points, normals, surface, *state, grain=2)
        hessians[moving], before = sums[:, :6, :6], residuals[moving]
        residuals[moving] = np.clip(np.sqrt(sums[:, size, size]), np.maximum(before / 3, least_residual), before)
        if math.isinf(damping):
            continue
        steps = np.linalg.solve(sums[:, :size, :size] + damping * np.eye(size), sums[:, :size, size:])[..., 0]
        centres, change = frames[moving, :3], np.tile(np.eye(4), (len(moving), 1, 1))
        change[:, :3, :3] = Rotation.from_rotvec(steps[:, :3] / frames[moving, 3:]).as_matrix()
        if scaling:
            change[:, :3, :3] *= np.exp(steps[:, 6] / frames[moving, 3])[:, None, None]
        change[:, :3, 3] = centres + steps[:, 3:6] - np.einsum("hij,hj->hi", change[:, :3, :3], centres)
        poses[moving] = change @ poses[moving]
        if not len(moving := moving[np.linalg.norm(steps, axis=1) > least_step]):
            break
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


@kernel
def _near_rows(
    first: int,
    last: int,
    points: Points,
    normals: Points,
    surface: Surface,
    poses: Points,
    rows: Indices,
    frames: Points,
) -> None:
    """For each pose, points that land near the surface, and their centroid and extent there.

    About that centroid and in units of that extent, rotation and translation are comparable.
    """
    count, golden = len(points), golden_stride(len(points))
    for h in range(first, last):
        pose, found, sums, squares = poses[h], 0, (0.0, 0.0, 0.0), 0.0
        for step in range(count):
            i = step * golden % count
            position = transformed(pose, row_of(points, i))
            partner = nearest(surface, position, surface.radius)
            if partner >= 0 and len(normals):
                partner = partner if _agree(pose, row_of(normals, i), row_of(surface.normals, partner)) else -1
            if partner >= 0:
                rows[h, found], sums, squares = i, add(sums, position, 1.0), squares + dot(position, position)
                found += 1
                if found == rows.shape[1]:
                    break
        centre = scaled(sums, 1 / max(found, 1))
        frames[h, 0], frames[h, 1], frames[h, 2] = centre
        frames[h, 3] = math.sqrt(max(squares / max(found, 1) - dot(centre, centre), surface.radius**2))


@kernel
def _normal_equations(
    first: int,
    last: int,
    moving: Indices,
    points: Points,
    normals: Points,
    surface: Surface,
    poses: Points,
    rows: Indices,
    frames: Points,
    residuals: Points,
    sums: Points,
) -> None:
    """The weighted mean of v v^T, where v is a point's Jacobian, of 6 or with scale 7, followed by its residual."""
    size, terms = sums.shape[1], np.empty((8, rows.shape[1]))
    for k in range(first, last):
        h = moving[k]
        pose, centre, extent, used, total = poses[h], row_of(frames, h), frames[h, 3], 0, 0.0
        for i in rows[h]:
            if i < 0:
                break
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
            root = (1 - dot(offset, offset) / surface.radius**2) / (
                1 + (residual / (_KERNEL_WIDTH * residuals[h])) ** 2
            )
            lever = scaled(cross(add(position, centre, -1.0), normal), root / extent)
            terms[0, used], terms[1, used], terms[2, used] = lever
            terms[3, used], terms[4, used], terms[5, used] = scaled(normal, root)
            terms[6, used] = dot(add(position, centre, -1.0), normal) * root / extent
            terms[size - 1, used], total, used = root * residual, total + root * root * dot(normal, normal), used + 1
        for a in range(size if used >= 6 and total > 0 else 0):
            for b in range(a + 1):
                product = 0.0
                for i in range(np.uint64(used)):
                    product += terms[a, i] * terms[b, i]
                sums[k, a, b] = sums[k, b, a] = product / total
