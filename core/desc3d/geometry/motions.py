"""Spaces of small motions, and which of them two overlapping scans constrain. Lengths are in support radii."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh, null_space
from scipy.spatial.transform import Rotation

from desc3d.compute import kernel
from desc3d.geometry.arrays import Points
from desc3d.geometry.poses import make_pose, scale_of
from desc3d.geometry.vectors import add, cross, dot, row_of, scaled


@dataclass(frozen=True, eq=False)
class Motions:
    """The span of the orthonormal columns of a (7, K) `basis`, in the target's frame.

    Its rows are a rotation vector, a translation and the log of a scale. Rotation and scale are about `centre` and are
    multiplied by `extent`, so that all are lengths.
    """

    centre: Points
    extent: float
    basis: Points

    @classmethod
    def around(cls, positions: Points, scaling: bool = False, axis: Points | None = None) -> "Motions":
        """All rigid motions of (M, 3) positions, or only those in the plane across a unit `axis`."""
        centre = positions.sum(0) / max(len(positions), 1)
        extent = float(np.sqrt(np.square(positions - centre).sum() / max(len(positions), 1))) or 1.0
        basis = np.eye(7)[:, : 6 + scaling]
        if axis is not None:
            basis = np.zeros((7, 4))
            basis[:3, 0], basis[3:6, 1:3], basis[6, 3] = axis, null_space(axis[None]), 1
            basis = basis[:, : 3 + scaling]
        return cls(centre, extent, basis)

    def __len__(self) -> int:
        return int(self.basis.shape[1])

    @property
    def are_rigid(self) -> bool:
        """Whether they are all rigid motions, and no others."""
        return len(self) == 6 and bool(abs(self.basis[6]).max() < 1e-9)

    def jacobian(self, positions: Points, directions: Points) -> Points:
        """(M, K): how fast each motion takes each of the (M, 3) positions along its direction."""
        return _jacobian(positions, directions, self.centre, self.extent, np.ascontiguousarray(self.basis))

    def pose(self, step: Points) -> Points:
        """The (4, 4) similarity of a (K,) step."""
        full = self.basis @ step
        linear = np.exp(full[6] / self.extent) * Rotation.from_rotvec(full[:3] / self.extent).as_matrix()
        return make_pose(linear, self.centre + full[3:6] - linear @ self.centre)

    def step(self, change: Points) -> Points:
        """(K,): the part of a (4, 4) similarity that lies in this space."""
        scale, shift = scale_of(change), change[:3] @ np.append(self.centre, 1) - self.centre
        turn = Rotation.from_matrix(change[:3, :3] / scale).as_rotvec()
        return np.asarray(np.r_[self.extent * turn, shift, self.extent * np.log(scale)] @ self.basis)

    def span(self, steps: Points) -> "Motions":
        """The subspace of the (K, J) steps."""
        return replace(self, basis=np.linalg.qr(self.basis @ steps)[0])

    def without(self, other: "Motions") -> "Motions":
        """What is left of these, once those that lie mostly among the other's are taken out."""
        if not len(self) or not len(other):
            return self
        _, cosines, steps = np.linalg.svd(other.basis.T @ self.basis)
        return replace(self, basis=self.basis @ steps[np.sum(cosines > 0.5) :].T)

    def joined(self, other: "Motions") -> "Motions":
        """With motions that are orthogonal to these."""
        return replace(self, basis=np.c_[self.basis, other.basis])

    def at_origin(self, covariance: Points) -> Points:
        """(7, 7): a (K, K) covariance of steps as that of a rotation, translation and log scale about the origin."""
        change = np.diag([1 / self.extent] * 3 + [1] * 3 + [1 / self.extent])
        change[3:6, :3], change[3:6, 6] = np.cross(np.eye(3), self.centre) / self.extent, -self.centre / self.extent
        return np.asarray(change @ self.basis @ covariance @ self.basis.T @ change.T)

    def agreement(self, positions: Points, own: Points, other: Points, floor: float) -> tuple[Points, Points, Points]:
        """(K, K) unit steps as columns, along which two scans' (M, 3) gradients at the positions are uncorrelated; the
        (K,) correlation of the scans along each, ascending; and the (K,) mean product, which noise does not inflate.

        A mean square under `floor` counts as noise.
        """
        one, two = self.jacobian(positions, own), self.jacobian(positions, other)
        shared, total, count = gram(one, two), gram(one, one) + gram(two, two), max(len(positions), 1)
        correlations, steps = eigh((shared + shared.T) / count, total / count + 2 * floor * np.eye(len(self)))
        steps = steps / np.linalg.norm(steps, axis=0)
        return steps, correlations, np.einsum("ik,ij,jk->k", steps, shared, steps) / count


@kernel
def gram(one: Points, other: Points) -> Points:
    """`one.T @ other` of long, thin matrices, without waking the threads of NumPy's BLAS."""
    product = np.zeros((one.shape[1], other.shape[1]))
    for row in range(len(one)):
        for i in range(np.uint64(one.shape[1])):
            for j in range(np.uint64(other.shape[1])):
                product[i, j] += one[row, i] * other[row, j]
    return product


@kernel
def _jacobian(positions: Points, directions: Points, centre: Points, extent: float, basis: Points) -> Points:
    jacobian = np.empty((len(positions), basis.shape[1]))
    for row in range(len(positions)):
        lever = scaled(add(row_of(positions, row), (centre[0], centre[1], centre[2]), -1.0), 1 / extent)
        way = row_of(directions, row)
        turn, growth = cross(lever, way), dot(lever, way)
        for k in range(np.uint64(basis.shape[1])):
            rotation, shift = (basis[0, k], basis[1, k], basis[2, k]), (basis[3, k], basis[4, k], basis[5, k])
            jacobian[row, k] = dot(turn, rotation) + dot(way, shift) + growth * basis[6, k]
    return jacobian
