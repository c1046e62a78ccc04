"""Robust least squares on point-to-plane residuals, and the covariance of its result. Lengths are in support radii."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from desc3d.compute import allocation_free, kernel
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.cells import cell_keys, sorted_cells
from desc3d.geometry.icp import golden_stride
from desc3d.geometry.motions import Motions
from desc3d.geometry.poses import make_pose, move
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import evenly_spaced, fine_surface
from desc3d.geometry.surface import Surface, fit_normal, nearest
from desc3d.geometry.vectors import add, dot, row_of, transformed
from desc3d.geometry.voxels import median

# Residuals of this many standard deviations weigh a quarter.
_KERNEL_WIDTH = 3.0
_MEDIAN_CHI_SQUARE = 0.455
_REWEIGHTINGS, _PROBES = 4, 1000
# Errors are taken to be independent only between blocks of this share of the overlap's RMS radius.
_BLOCK = 0.6
_SIGNIFICANT = 2.0
# The jackknife misses errors that all blocks share. On pairs with an exact truth, this factor on it covers them.
_INFLATION = 1.5


@dataclass(frozen=True)
class Residuals:
    """M of the source's (M, 3) `points`, each of which should lie on a plane of the target's frame.

    A plane is x . `normals` = `offsets`, where the normals need not be of unit length. The `variances` are relative.
    """

    points: Points
    normals: Points
    offsets: Points
    variances: Points

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def joined(cls, parts: Sequence["Residuals"]) -> "Residuals":
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))

    def linearised(self, pose: Points, motions: Motions) -> tuple[Points, Points]:
        """The (M, K) Jacobian and the (M,) residuals under a pose, each divided by its standard deviation."""
        positions, roots = move(self.points, pose), self.variances**-0.5
        gaps = self.offsets - np.einsum("ij,ij->i", positions, self.normals)
        return roots[:, None] * motions.jacobian(positions, self.normals), roots * gaps

    def step(self, pose: Points, motions: Motions) -> Points:
        """(K,): the Gauss-Newton step from the pose, with Geman and McClure's weights."""
        step = np.zeros(len(motions))
        if len(self) > 2 * len(motions) > 0:
            jacobian, gaps = self.linearised(pose, motions)
            for _ in range(_REWEIGHTINGS):
                left = gaps - np.einsum("mk,k->m", jacobian, step)
                hessians, gradients = _block_sums(_weights(left), jacobian, left, np.zeros(len(left), np.int64), 1)
                step += np.linalg.lstsq(hessians[0], gradients[0], 1e-7)[0]
        return step

    def covariance(self, pose: Points, motions: Motions) -> Points:
        """(K, K): the block jackknife's estimate, which allows for neighbouring points that err alike."""
        jacobian, gaps = self.linearised(pose, motions)
        distinct, blocks = sorted_cells(cell_keys(self.points, _BLOCK * motions.extent))
        hessians, gradients = _block_sums(_weights(gaps), jacobian, gaps, blocks, len(distinct))
        hessian, gradient = hessians.sum(0), gradients.sum(0)
        ridge = 1e-3 * hessian + 1e-9 * (np.trace(hessian) + 1e-30) * np.eye(len(motions))
        shifts = np.linalg.solve(hessian + ridge - hessians, (gradient - gradients)[..., None])[..., 0]
        shifts -= np.linalg.solve(hessian + ridge, gradient)
        return np.asarray(shifts.T @ shifts)

    def is_significant(self, step: Points, pose: Points, motions: Motions) -> bool:
        """Whether a `step` from the pose is longer than its own error."""
        return bool(step.any() and step @ step > _SIGNIFICANT * np.trace(self.covariance(pose, motions)) + 1e-12)


@dataclass(frozen=True)
class Fit:
    """A (4, 4) pose or similarity, and the `residuals` that it minimises.

    `checks` are other residuals of the same scans. How far each would move the pose shows errors that are systematic.
    """

    pose: Points
    residuals: Residuals
    checks: tuple[Residuals, ...] = ()

    @classmethod
    def evaluated(cls, source: Scan, target: Scan, pose: Points) -> "Fit":
        """A pose as it is, checked by the distances of the target's points from the source's planes."""
        back = np.asarray(np.linalg.inv(pose), np.float64)
        reverse = surface_residuals(target, source, back)
        positions = move(reverse.points, back)
        feet = (
            positions + reverse.normals * (reverse.offsets - np.einsum("ij,ij->i", positions, reverse.normals))[:, None]
        )
        normals = move(reverse.normals, make_pose(pose[:3, :3]))
        check = Residuals(feet, normals, np.einsum("ij,ij->i", reverse.points, normals), reverse.variances)
        return cls(pose, surface_residuals(source, target, pose), (check,))

    def covariance(self, motions: Motions) -> Points:
        """(K, K), of the pose's error among the motions."""
        if len(self.residuals) <= 2 * len(motions) or not len(motions):
            return np.asarray(motions.extent**2 * np.eye(len(motions)))
        steps = np.array([own.step(self.pose, motions) for own in (self.residuals, *self.checks)])
        return np.asarray(_INFLATION**2 * self.residuals.covariance(self.pose, motions) + steps.T @ steps)


def surface_residuals(source: Scan, target: Scan, pose: Points) -> Residuals:
    """Of points from all over the overlap, to the tangent plane at the target's nearest point."""
    columns = np.empty((_PROBES, 3)), np.empty((_PROBES, 3)), np.empty(_PROBES), np.empty(_PROBES)
    count = _nearest_planes(evenly_spaced(source, 8 * _PROBES), fine_surface(target), pose, *columns)
    return Residuals(*(each[:count] for each in columns))


def _weights(gaps: Points) -> Points:
    squares = np.square(gaps)
    return np.asarray(1 / np.square(1 + squares / (_KERNEL_WIDTH**2 * median(squares) / _MEDIAN_CHI_SQUARE + 1e-30)))


@kernel
def _block_sums(weights: Points, jacobian: Points, gaps: Points, blocks: Indices, count: int) -> tuple[Points, Points]:
    size = jacobian.shape[1]
    hessians, gradients = np.zeros((count, size, size)), np.zeros((count, size))
    for row in range(len(gaps)):
        block = np.uint64(blocks[row])
        for i in range(np.uint64(size)):
            weighted = weights[row] * jacobian[row, i]
            gradients[block, i] += weighted * gaps[row]
            for j in range(np.uint64(size)):
                hessians[block, i, j] += weighted * jacobian[row, j]
    return hessians, gradients


@allocation_free
def _nearest_planes(
    points: Points, surface: Surface, pose: Points, own: Points, normals: Points, offsets: Points, variances: Points
) -> int:
    """Fill in the columns of `Residuals`, and return how many rows they have."""
    stride, count = golden_stride(len(points)), 0
    for step in range(len(points)):
        point = row_of(points, step * stride % len(points))
        position = transformed(pose, point)
        partner = nearest(surface, position, surface.radius)
        if partner < 0:
            continue
        if surface.variation[partner] < 0:
            fit_normal(surface, partner)
        normal, there = row_of(surface.normals, partner), row_of(surface.points, partner)
        if dot(normal, normal) > 0:
            own[count, 0], own[count, 1], own[count, 2] = point
            normals[count, 0], normals[count, 1], normals[count, 2] = normal
            offset = add(there, position, -1.0)
            # Beyond a scan's rim the partner lies to one side, and its plane says little.
            offsets[count], variances[count] = (
                dot(there, normal),
                (1.001 - dot(offset, offset) / surface.radius**2) ** -2,
            )
            count += 1
            if count == len(own):
                break
    return count
