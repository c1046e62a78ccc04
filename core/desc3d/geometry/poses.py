"""Rigid poses: (4, 4) float64 matrices that act on column vectors."""

import numpy as np

from desc3d.geometry.cloud import Points


def make_pose(rotation: Points | None = None, translation: Points | None = None) -> Points:
    pose = np.eye(4)
    if rotation is not None:
        pose[:3, :3] = rotation
    if translation is not None:
        pose[:3, 3] = translation
    return pose


def inverse(pose: Points) -> Points:
    return make_pose(pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3])


def move(points: Points, pose: Points) -> Points:
    """(N, 3) points under a pose."""
    return np.asarray(points @ pose[:3, :3].T + pose[:3, 3])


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
    u, _, vt = np.linalg.svd(means[:, :3, :3] - means[:, :3, 3:] * means[:, 3:, :3])
    u[:, :, 2] *= np.sign(np.linalg.det(u @ vt))[:, None]
    poses = np.tile(np.eye(4), (len(moments), 1, 1))
    poses[:, :3, :3] = u @ vt
    poses[:, :3, 3:] = means[:, :3, 3:] - poses[:, :3, :3] @ means[:, 3, :3, None]
    return poses


def pose_error(estimate: Points, truth: Points, at: Points) -> tuple[float, float]:
    """The angle between two poses in degrees, and how far apart they put the point `at`."""
    cosine = (np.trace(estimate[:3, :3].T @ truth[:3, :3]) - 1) / 2
    distance = np.linalg.norm(move(at, estimate) - move(at, truth))
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1)))), float(distance)
