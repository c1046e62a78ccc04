"""Flight lines of airborne LiDAR, and the terrain under them. Lengths are in metres, with z up."""

import numpy as np

from desc3d.geometry import Points, inverse, make_pose, move, voxel_centroids
from desc3d_plugins.datasets.simulated.depth_camera import Waves, look_at
from desc3d_plugins.datasets.simulated.solids import Solids
from desc3d_plugins.datasets.simulated.views import View

_ALTITUDE = 1000.0


class Terrain:
    """A displacement in z: hills of every size up to `side`, with ridges, gullies and terraces."""

    def __init__(self, rng: np.random.Generator, side: float, steepest: float = 0.5) -> None:
        self.lengths = side * 0.5 ** np.arange(6)
        self.octaves = [Waves(rng, length / 1.5, 1.5 * length, count=10) for length in self.lengths]
        slope = np.exp(rng.uniform(np.log(0.03), np.log(steepest)))
        self.heights = slope / 8 * side * (self.lengths / side) ** rng.uniform(0.9, 1.5)
        self.creases, self.terraces = rng.normal(0, 0.7, 6), rng.exponential(0.3, 6) * (rng.random(6) < 0.4)

    def __call__(self, points: Points) -> Points:
        lifted = np.zeros_like(points)
        for octave, height, crease, terrace in zip(
            self.octaves, self.heights, self.creases, self.terraces, strict=True
        ):
            hills, folds, steps = octave(points * [1, 1, 0]).T
            lifted[:, 2] += height * (hills + crease * abs(folds) + terrace * np.tanh(12 * steps))
        return lifted


def flight_line(solids: Solids, centre: Points, side: float, voxel: float, rng: np.random.Generator) -> View:
    """All returns in a tile of about this `side`, seen obliquely from far above."""
    camera = look_at(centre + _ALTITUDE * np.append(rng.normal(0, 0.15, 2), 1), centre)
    step, seen = voxel * rng.uniform(0.7, 1.3) / _ALTITUDE, []
    halves = side * np.exp(rng.normal(0, 0.1, 2)) / 2 / _ALTITUDE
    for _ in range(rng.integers(2, 7)):  # foliage stops each ray at another depth
        xs, ys = (np.arange(-half, half, step) + rng.uniform(0, step) for half in halves)
        xs, ys = (rays + rng.uniform(0, 0.6 * step, len(rays)) for rays in (xs, ys))
        depth = solids.cast(camera, xs, ys)[0]
        kept = np.isfinite(depth) & (rng.random(depth.shape) < 0.85)
        seen.append(np.stack(np.broadcast_arrays(xs, ys[:, None], 1.0), -1)[kept] * depth[kept, None])
    points = np.concatenate(seen)
    return voxel_centroids(points + rng.normal(0, rng.uniform(0.02, 0.15), points.shape), voxel)[0], camera


def ground_returns(cover: Waves, centre: Points, side: float, voxel: float, rng: np.random.Generator) -> View:
    """Level ground in a tile of about this `side`, with gaps where the `cover` is dense."""
    frame = make_pose(translation=centre + np.array([0, 0, _ALTITUDE]))
    halves = side * np.exp(rng.normal(0, 0.2, 2)) / 2
    count = int(rng.uniform(0.7, 3) * 4 * halves.prod() / voxel**2)
    points = centre + np.c_[rng.uniform(-halves, halves, (count, 2)), np.zeros(count)]
    points = points[cover(points)[:, 0] + rng.logistic(0, 0.25, count) < rng.uniform(0, 1.5)]
    points[:, 2] += rng.normal(0, rng.uniform(0.01, 0.06) * voxel, len(points))
    return move(voxel_centroids(points, voxel)[0], inverse(frame)), frame
