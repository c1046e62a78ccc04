"""Scanners that spin about their z axis: the rings of a spinning LiDAR, or a surveyor's dense panorama."""

from dataclasses import dataclass

import numpy as np

from desc3d.geometry import Points, inverse, make_pose, move, voxel_centroids
from desc3d_plugins.datasets.simulated.depth_camera import Waves
from desc3d_plugins.datasets.simulated.rooms import at
from desc3d_plugins.datasets.simulated.solids import Solids, about
from desc3d_plugins.datasets.simulated.views import View

_SECTORS = 6
# From a camera's axes (right, down, ahead) to the scanner's (ahead, left, up).
_AHEAD = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])


@dataclass(frozen=True)
class Lidar:
    """Elevations are in degrees, lengths in metres. Its returns are downsampled to `voxel`."""

    rings: int
    columns: int
    lowest: float
    highest: float
    reach: float
    noise: float
    voxel: float

    def scan(self, solids: Solids, crumple: Waves, pose: Points, rng: np.random.Generator) -> Points:
        """(N, 3) points in the scanner's frame. `crumple` deforms the soft solids."""
        xs = np.tan(np.linspace(-1, 1, self.columns // _SECTORS, endpoint=False) * np.pi / _SECTORS)
        ys, bend = np.tan(np.radians(np.linspace(-self.highest, -self.lowest, self.rings))), np.hypot(xs, 1)
        rays = np.stack(np.broadcast_arrays(xs, ys[:, None] * bend, 1.0), -1)
        lengths, softness, seen = np.linalg.norm(rays, axis=2), np.array(solids.softness), []
        for sector in range(_SECTORS):
            view = pose @ make_pose(about(2, 2 * np.pi * sector / _SECTORS) @ _AHEAD)
            depth, solid = solids.cast(view, xs, ys, bend)
            kept = (depth * lengths < self.reach) & (depth > 0.03 * self.reach) & (rng.random(depth.shape) < 0.95)
            depth = depth[kept] + rng.normal(0, self.noise, kept.sum()) / lengths[kept]
            points, soft = move(rays[kept] * depth[:, None], view), softness[solid[kept]]
            points[soft > 0] += 0.022 * soft[soft > 0, None] * crumple(points[soft > 0])
            seen.append(points)
        return voxel_centroids(move(np.concatenate(seen), inverse(pose)), self.voxel)[0]


def scans_from(solids: Solids, lidar: Lidar, positions: Points, crumple: Waves, rng: np.random.Generator) -> list[View]:
    """From each of the (P, 3) positions, nearly level and at a random heading."""
    poses = [at(x, y, z, rng.uniform(0, 2 * np.pi)) @ make_pose(about(0, rng.normal(0, 0.02))) for x, y, z in positions]
    return [(lidar.scan(solids, crumple, pose, rng), pose) for pose in poses]


def spinning(rng: np.random.Generator, reach: float, voxel: float) -> Lidar:
    rings, lowest, highest = int(rng.choice([16, 32, 32, 64, 64, 64])), rng.uniform(-30, -15), rng.uniform(2, 22)
    return Lidar(rings, 1200, lowest, highest, reach, rng.uniform(0.005, 0.03), voxel)
