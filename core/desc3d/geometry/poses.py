"""Rigid poses: (4, 4) float64 matrices that act on column vectors."""

import math

import numpy as np
from scipy.spatial import KDTree

from desc3d.compute import kernel, launch
from desc3d.errors import InputError
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.kabsch import write_nearest_rotations
from desc3d.geometry.vectors import row_of, transformed


def make_pose(rotation: Points | None = None, translation: Points | None = None) -> Points:
    pose = np.eye(4)
    if rotation is not None:
        pose[:3, :3] = rotation
    if translation is not None:
        pose[:3, 3] = translation
    return pose


def inverse(pose: Points) -> Points:
    """Of a rigid pose or a similarity."""
    back = pose[:3, :3].T / np.square(pose[:3, 0]).sum()
    return make_pose(back, -back @ pose[:3, 3])


def scale_of(similarity: Points) -> float:
    return float(np.linalg.norm(similarity[:3, 0]))


def adjoint(pose: Points) -> Points:
    """(6, 6): a small rotation and translation of the source's frame, as seen in the target's."""
    rotation = pose[:3, :3]
    return np.block([[rotation, np.zeros((3, 3))], [np.cross(pose[:3, 3], rotation.T).T, rotation]])


def move(points: Points, pose: Points) -> Points:
    """(..., 3) points under a pose. A product in NumPy would wake its BLAS's threads, which then spin for 0.1 s."""
    points, pose = (np.require(each, np.float64, ("C", "W")) for each in (points, pose))
    if points.shape[-1:] != (3,) or pose.shape not in ((3, 4), (4, 4)):
        raise InputError(f"Points of shape {points.shape} cannot be moved by a pose of shape {pose.shape}.")
    moved = np.empty_like(points)
    launch(_move, points.size // 3, points.reshape(-1, 3), pose, moved.reshape(-1, 3), grain=2**16)
    return moved


@kernel
def _move(first: int, last: int, points: Points, pose: Points, moved: Points) -> None:
    for i in range(first, last):
        moved[i, 0], moved[i, 1], moved[i, 2] = transformed(pose, row_of(points, i))


def random_rotation(rng: np.random.Generator) -> Points:
    """A uniformly distributed (3, 3) rotation."""
    q, r = np.linalg.qr(rng.normal(size=(3, 3)))
    q = q * np.sign(np.diag(r))
    return np.asarray(q * np.sign(np.linalg.det(q)))


def fit_pose(source: Points, target: Points) -> Points:
    """The least-squares pose that takes (N, 3) source points to their targets."""
    here, there = source.mean(0), target.mean(0)
    moments = make_pose((target - there).T @ (source - here))
    rotation = poses_from_moments(moments[None])[0, :3, :3]
    return make_pose(rotation, there - rotation @ here)


def poses_from_moments(moments: Points) -> Points:
    """(H, 4, 4) least-squares poses, from each one's weighted sum of (target, 1) (source, 1)^T."""
    means = moments / np.maximum(moments[:, 3:, 3:], 1e-30)
    poses = np.tile(np.eye(4), (len(moments), 1, 1))
    write_nearest_rotations(means[:, :3, :3] - means[:, :3, 3:] * means[:, 3:, :3], poses)
    poses[:, :3, 3:] = means[:, :3, 3:] - poses[:, :3, :3] @ means[:, 3, :3, None]
    return poses


def rotation_cosines(poses: Points, other: Points) -> Points:
    """(H,), of the angle between each of the (H, 4, 4) rigid poses and the other."""
    return np.asarray((np.einsum("hij,ij->h", poses[:, :3, :3], other[:3, :3]) - 1) / 2)


def pose_error(estimate: Points, truth: Points, at: Points) -> tuple[float, float]:
    """The angle between two poses in degrees, and how far apart they put the point `at`."""
    cosine = rotation_cosines(estimate[None], truth)[0]
    distance = np.linalg.norm(move(at, estimate) - move(at, truth))
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1)))), float(distance)


def surface_errors(points: Points, poses: Points, truths: Points) -> Points:
    """(H, T): the mean distance from a model's (N, 3) points under each pose to the nearest under each true pose.

    This is ADD-S, which a symmetry leaves at about 0. It is infinite for poses that are nowhere near each other.
    """
    probes, tree, centre = points[:: len(points) // 300 + 1], KDTree(points), np.append(points.mean(0), 1)
    apart = np.linalg.norm((poses @ centre)[:, None] - truths @ centre, axis=2)
    errors = np.full(apart.shape, np.inf)
    for h, t in np.argwhere(apart < np.linalg.norm(points.std(0))):
        errors[h, t] = tree.query(move(probes, np.linalg.inv(truths[t]) @ poses[h]))[0].mean()
    return errors


def distinct_poses(poses: Points, points: Points, distance: float) -> Indices:
    """The rows of those (H, 4, 4) poses that put the points, on average, this far from where any earlier one does."""
    return _far_from_earlier(_embedded(poses, points), distance)


def pose_distances(poses: Points, pose: Points, points: Points) -> Points:
    """(H,): about how far from each other each of the (H, 4, 4) poses and the one pose put the points."""
    embedded = _embedded(np.concatenate([poses, pose[None]]), points)
    return np.asarray(np.linalg.norm(embedded[:-1] - embedded[-1], axis=1))


def _embedded(poses: Points, points: Points) -> Points:
    probes = points[:: len(points) // 200 + 1]
    centre = np.sort(probes, 0)[len(probes) // 2]  # the median, without np.median's overhead
    extent = math.sqrt(np.sort(np.square(probes - centre).sum(1))[len(probes) // 2] / 3)
    return np.hstack([poses[:, :3] @ np.append(centre, 1), extent * poses[:, :3, :3].reshape(-1, 9)])


@kernel
def _far_from_earlier(embedded: Points, distance: float) -> Indices:
    kept, count = np.empty(len(embedded), np.int64), 0
    for row in range(len(embedded)):
        least = math.inf
        for earlier in kept[:count]:
            square = 0.0
            for axis in range(embedded.shape[1]):
                square += (embedded[row, axis] - embedded[earlier, axis]) ** 2
            least = min(least, square)
        kept[count] = row
        count += least > distance**2
    return kept[:count]
