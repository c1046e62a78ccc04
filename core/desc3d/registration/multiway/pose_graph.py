"""Poses that agree best with the edges between their scans. Lengths are in support radii."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu, spsolve
from scipy.spatial.transform import Rotation

from desc3d.geometry import Points, Scan, inverse, make_pose
from desc3d.geometry.free_space import count_violations
from desc3d.geometry.overlap import count_curved, count_ghosting, information_matrix, overlapping, probes
from desc3d.geometry.poses import adjoint

# Beside the normals, how much an edge constrains its points in any direction. Bare planes must not drift apart.
_REGULARISATION = 0.002
_STEPS, _DAMPING = 3, 1e-3
# How many scans' covariances are solved for at a time; and the median of chi-square with 6 degrees of freedom.
_SOLVED, _MEDIAN_CHI_SQUARE = 64, 5.35


@dataclass(frozen=True, eq=False)
class Edge:
    """`pose` moves scan `source` onto scan `target`, where `contact` points, the share `overlap` of the smaller, meet.

    `curved_overlap` is the part of that share that three planes do not explain, as `count_curved` has it.
    For a small rotation and translation v of the target's frame, `v @ spread @ v` is the mean squared distance that
    those points move, and `v @ information @ v` the same along their normals. `ghosting` is as `count_ghosting` gives.
    `violations` is (2, 3), as `count_violations` gives, in the source's range image and in the target's.
    After the last refinement, `covariance` is that of v.
    """

    source: int
    target: int
    pose: Points
    contact: int
    overlap: float
    curved_overlap: float
    spread: Points
    information: Points
    ghosting: tuple[int, int]
    violations: Points
    covariance: Points | None = None

    @classmethod
    def measured(cls, scans: Sequence[Scan], source: int, target: int, pose: Points) -> "Edge":
        pair = scans[source], scans[target]
        positions, own, other = overlapping(*pair, pose)
        count, axes = max(len(positions), 1), (np.broadcast_to(axis, positions.shape) for axis in np.eye(3))
        spread = np.sum([information_matrix(positions, axis, axis) for axis in axes], 0) / count
        values, vectors = np.linalg.eigh(information_matrix(positions, own, other) / count)
        information = vectors * values.clip(0) @ vectors.T + _REGULARISATION * spread
        overlap, curved = (min(part / probes(*pair), 1) for part in (len(positions), count_curved(own, other)))
        violations = np.r_[count_violations(*pair[::-1], inverse(pose)[None]), count_violations(*pair, pose[None])]
        ghosting = count_ghosting(*pair, pose)
        return cls(source, target, pose, len(positions), overlap, curved, spread, information, ghosting, violations)


def residuals(edges: Sequence[Edge], poses: Points) -> Points:
    """(L,): how far the (scans, 4, 4) poses put each edge's points from where the edge does, as a root mean square."""
    return _lengths(_errors(edges, poses), np.stack([edge.spread for edge in edges])) if edges else np.empty(0)


def optimised(edges: Sequence[Edge], poses: Points, tolerances: Sequence[float]) -> Points:
    """The poses after Gauss-Newton steps at each tolerance in turn. An edge that is off by more is weighted down."""
    for tolerance in np.repeat(tolerances, _STEPS) if edges else ():
        hessian, gradient = _normal_equations(edges, poses, tolerance)
        # The damping also fixes each group's frame, which the edges leave free.
        steps = -spsolve(hessian + _DAMPING * sparse.eye_array(len(gradient), format="csc"), gradient).reshape(-1, 6)
        poses = poses @ np.stack([make_pose(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:]) for step in steps])
    return poses


def marginal_covariances(edges: Sequence[Edge], poses: Points, fixed: Sequence[int]) -> Points:
    """(scans, 6, 6), of a motion in each scan's own frame, given one `fixed` scan of each group.

    Where the edges disagree by more than their covariances allow, these are widened by as much.
    """
    covariances = np.zeros((len(poses), 6, 6))
    free = np.setdiff1d(np.arange(len(poses)), fixed)
    if not edges or not len(free):
        return covariances
    unknowns = (6 * free[:, None] + np.arange(6)).ravel()
    hessian = _normal_equations(edges, poses, np.inf)[0][unknowns][:, unknowns]
    solve = splu(sparse.csc_array(hessian + _DAMPING * sparse.eye_array(len(unknowns)))).solve
    for first in range(0, len(free), _SOLVED):
        rows = np.arange(first, min(first + _SOLVED, len(free)))
        columns = solve(np.eye(len(unknowns), 6 * len(rows), -6 * first)).reshape(-1, 6, len(rows), 6)
        covariances[free[rows]] = columns[rows, :, rows - first]
    squares = np.square(_lengths(_errors(edges, poses), _weights(edges)))
    # A loop's error is shared among its edges, so only a part of each one's shows.
    redundancy = max(1 - len(free) / len(edges), 0.1)
    # A scan's noise is in each of its edges, so they are not independent.
    reuse = max(len(edges) / len(free), 1.0)
    return covariances * reuse * max(float(np.median(squares)) / (_MEDIAN_CHI_SQUARE * redundancy), 1.0)


def _weights(edges: Sequence[Edge]) -> Points:
    if all(edge.covariance is not None for edge in edges):
        return np.asarray(np.linalg.inv(np.array([edge.covariance for edge in edges])), np.float64)
    return np.stack([edge.contact * edge.information for edge in edges])


def _normal_equations(edges: Sequence[Edge], poses: Points, tolerance: float) -> tuple[Any, Points]:
    size, errors = 6 * len(poses), _errors(edges, poses)
    unknowns = (6 * np.array([[edge.source, edge.target] for edge in edges])[..., None] + np.arange(6)).reshape(-1, 12)
    rows, columns = np.repeat(unknowns, 12, 1).ravel(), np.tile(unknowns, 12).ravel()
    gaps = _lengths(errors, np.stack([edge.information for edge in edges]))
    robust = 1 / (1 + (gaps / tolerance) ** 2) ** 2  # Geman and McClure's
    jacobians = np.stack([np.hstack([adjoint(pose), -np.eye(6)]) for pose in _relative(edges, poses)])
    weighted = robust[:, None, None] * jacobians.transpose(0, 2, 1) @ _weights(edges)
    hessian = sparse.csc_array(((weighted @ jacobians).ravel(), (rows, columns)), (size, size))
    return hessian, np.asarray(np.bincount(unknowns.ravel(), (weighted @ errors[..., None]).ravel(), size), np.float64)


def _relative(edges: Sequence[Edge], poses: Points) -> Points:
    sources, targets = poses[[edge.source for edge in edges]], poses[[edge.target for edge in edges]]
    return np.asarray(np.linalg.inv(targets) @ sources)


def _errors(edges: Sequence[Edge], poses: Points) -> Points:
    """(L, 6): the motion, in the target's frame, from where an edge puts its source to where the poses do."""
    motions = _relative(edges, poses) @ np.stack([inverse(edge.pose) for edge in edges])
    return np.hstack([Rotation.from_matrix(motions[:, :3, :3]).as_rotvec(), motions[:, :3, 3]])


def _lengths(errors: Points, metrics: Points) -> Points:
    return np.asarray(np.sqrt(np.einsum("li,lij,lj->l", errors, metrics, errors).clip(0)))
