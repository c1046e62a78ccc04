"""A hand-held depth camera, whose views are fused into a fragment."""

import numpy as np

from desc3d.geometry import Points, make_pose, move, voxel_centroids
from desc3d_plugins.datasets.simulated.solids import Solids, about

_COLUMNS, _ROWS = 192, 144


def look_at(eye: Points, sight: Points) -> Points:
    """The pose of an upright camera: x right, y down, z ahead."""
    ahead = (sight - eye) / np.linalg.norm(sight - eye)
    right = np.cross(ahead, [0, 0, 1])
    right /= np.linalg.norm(right)
    return make_pose(np.stack([right, np.cross(ahead, right), ahead], 1), eye)


class Waves:
    """A smooth random displacement of space, of about unit size, with wavelengths in a range."""

    def __init__(self, rng: np.random.Generator, shortest: float, longest: float, count: int = 8) -> None:
        directions = rng.normal(size=(3, count))
        lengths = np.exp(rng.uniform(np.log(shortest), np.log(longest), count))
        self.frequencies = 2 * np.pi * directions / np.linalg.norm(directions, axis=0) / lengths
        self.phases = rng.uniform(0, 2 * np.pi, count)
        self.amplitudes = rng.normal(size=(count, 3)) * (lengths / np.linalg.norm(lengths))[:, None]

    def __call__(self, points: Points) -> Points:
        return np.asarray(np.sin((points @ self.frequencies + self.phases).astype(np.float32)) @ self.amplitudes)


def fragment(
    solids: Solids, crumple: Waves, camera: Points, rng: np.random.Generator, views: int = 3, sweep: float = 1.0
) -> Points:
    """(N, 3) points from views near `camera`, in its frame. `crumple` deforms soft solids; `sweep` spreads views."""
    half_width = np.tan(np.radians(rng.uniform(27, 34)))
    xs, ys = (np.linspace(-1, 1, count) * half_width * count / _COLUMNS for count in (_COLUMNS, _ROWS))
    rays = np.stack(np.broadcast_arrays(xs, ys[:, None], 1.0), -1)
    reach, noise, steepest = rng.uniform([3.0, 0.0003, 3.0], [4.5, 0.0013, 7.0])
    softness = np.array(solids.softness)
    seen = []
    for _ in range(views):
        pan, tilt = sweep * rng.normal(0, [0.16, 0.11])
        view = camera @ make_pose(about(1, pan) @ about(0, tilt), sweep * rng.normal(0, 0.08, 3))
        depth, solid = solids.cast(view, xs, ys)
        depth = np.minimum(depth, 2 * reach)
        # The tangent of the angle of incidence. Sensors return nothing at grazing angles, nor across edges.
        slope = np.hypot(*np.gradient(depth, xs[1] - xs[0])) / depth
        kept = (depth > 0.4) & (depth < reach) & (slope < steepest) & (_blotches(rng, 14) < rng.uniform(1.2, 3))
        depth = depth + noise * depth**2 * (_blotches(rng, 5) + 0.5 * rng.standard_normal(depth.shape))
        points, soft = move(rays[kept] * depth[kept, None], view), softness[solid[kept]]
        points[soft > 0] += 0.022 * soft[soft > 0, None] * crumple(points[soft > 0])
        seen.append(points)
    local = move(np.concatenate(seen), np.asarray(np.linalg.inv(camera), np.float64))
    fused = voxel_centroids(local, rng.uniform(0.02, 0.027))[0]
    return fused + rng.uniform(0.002, 0.008) * Waves(rng, 0.3, 2.5)(fused)  # the drift of tracking


def _blotches(rng: np.random.Generator, size: int) -> Points:
    """An image of noise that is smooth over about `size` pixels."""
    rows, columns = (
        np.maximum(1 - abs(np.arange(count)[:, None] / size - np.arange(count // size + 2)), 0)
        for count in (_ROWS, _COLUMNS)
    )
    return np.asarray(1.5 * rows @ rng.standard_normal((rows.shape[1], columns.shape[1])) @ columns.T)
