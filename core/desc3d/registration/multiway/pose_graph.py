"""Poses that agree best with the edges between their scans. Lengths are in support radii."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from desc3d.geometry import Points, Scan, inverse, make_pose
from desc3d.geometry.overlap import information_matrix, overlapping, probes

# Beside the normals, how firmly an edge holds its points in any direction. Bare planes must not drift apart.
_FRICTION = 0.002
_STEPS, _DAMPING = 3, 1e-3


@dataclass(frozen=True, eq=False)
class Edge:
    """`pose` moves scan `source` onto scan `target`, where `contact` points touch: the share `overlap` of the smaller.

    For a small turn and shift v of the target's frame, `v @ spread @ v` is the mean squared distance that those points
    move, and `v @ hold @ v` the same along their normals.
    """

    source: int
    target: int
    pose: Points
    contact: int
    overlap: float
    spread: Points
    hold: Points

    @classmethod
    def measured(cls, scans: Sequence[Scan], source: int, target: int, pose: Points) -> "Edge":
        pair = scans[source], scans[target]
        places, own, other = overlapping(*pair, pose)
        count, axes = max(len(places), 1), (np.broadcast_to(axis, places.shape) for axis in np.eye(3))
        spread = np.sum([information_matrix(places, axis, axis) for axis in axes], 0) / count
        values, vectors = np.linalg.eigh(information_matrix(places, own, other) / count)
        hold = vectors * values.clip(0) @ vectors.T + _FRICTION * spread
        return cls(source, target, pose, len(places), min(len(places) / probes(*pair), 1), spread, hold)


def residuals(edges: Sequence[Edge], poses: Points) -> Points:
    """(L,): how far the (scans, 4, 4) poses put each edge's points from where the edge does, as a root mean square."""
    return _lengths(_errors(edges, poses), np.stack([edge.spread for edge in edges])) if edges else np.empty(0)


def optimised(edges: Sequence[Edge], poses: Points, tolerances: Sequence[float]) -> Points:
    """The poses after Gauss-Newton steps at each tolerance in turn. An edge that is off by more loses its pull."""
    poses, count = poses.copy(), len(poses)
    if not edges:
        return poses
    holds, contacts = np.stack([edge.hold for edge in edges]), np.array([edge.contact for edge in edges])
    unknowns = (6 * np.array([[edge.source, edge.target] for edge in edges])[..., None] + np.arange(6)).reshape(-1, 12)
    rows, columns = np.repeat(unknowns, 12, 1).ravel(), np.tile(unknowns, 12).ravel()
    for tolerance in np.repeat(tolerances, _STEPS):
        errors = _errors(edges, poses)
        weights = contacts / (1 + (_lengths(errors, holds) / tolerance) ** 2) ** 2  # Geman and McClure's
        jacobians = np.stack([np.hstack([_adjoint(pose), -np.eye(6)]) for pose in _relative(edges, poses)])
        pulls = weights[:, None, None] * jacobians.transpose(0, 2, 1) @ holds
        hessian = sparse.csc_array(((pulls @ jacobians).ravel(), (rows, columns)), (6 * count, 6 * count))
        gradient = np.bincount(unknowns.ravel(), (pulls @ errors[..., None]).ravel(), 6 * count)
        # The damping also fixes each group's frame, which the edges leave free.
        steps = -spsolve(hessian + _DAMPING * sparse.eye_array(6 * count, format="csc"), gradient).reshape(-1, 6)
        poses = poses @ np.stack([make_pose(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:]) for step in steps])
    return poses


def _relative(edges: Sequence[Edge], poses: Points) -> Points:
    sources, targets = poses[[edge.source for edge in edges]], poses[[edge.target for edge in edges]]
    return np.asarray(np.linalg.inv(targets) @ sources)


def _errors(edges: Sequence[Edge], poses: Points) -> Points:
    """(L, 6): the turn and shift, in the target's frame, from where an edge puts its source to where the poses do."""
    motions = _relative(edges, poses) @ np.stack([inverse(edge.pose) for edge in edges])
    return np.hstack([Rotation.from_matrix(motions[:, :3, :3]).as_rotvec(), motions[:, :3, 3]])


def _lengths(errors: Points, metrics: Points) -> Points:
    return np.asarray(np.sqrt(np.einsum("li,lij,lj->l", errors, metrics, errors).clip(0)))


def _adjoint(pose: Points) -> Points:
    """(6, 6): a small turn and shift of the source's frame, as seen in the target's."""
    rotation = pose[:3, :3]
    return np.block([[rotation, np.zeros((3, 3))], [np.cross(pose[:3, 3], rotation.T).T, rotation]])
