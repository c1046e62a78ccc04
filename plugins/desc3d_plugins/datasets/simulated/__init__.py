"""Simulated scans: procedural rooms, ray-cast with sensor noise, with true poses."""

import numpy as np
from pydantic import Field

from desc3d.geometry import Cloud, Points
from desc3d.interfaces import Dataset, Pair, Scene
from desc3d_plugins.datasets.simulated.depth_camera import Waves, fragment, look_at
from desc3d_plugins.datasets.simulated.rooms import Room

_MIN_POINTS = 5000


class Simulated(Dataset):
    """Each scene is one room, with two fragments that look at the same part of it from different places."""

    generated = thread_safe = True

    class Config(Dataset.Config):
        rooms: int = Field(100_000, ge=1)
        seed: int = Field(0, ge=0)

    config: Config

    def __len__(self) -> int:
        return self.config.rooms

    def __getitem__(self, index: int) -> Scene:
        rng = np.random.default_rng([self.config.seed, range(len(self))[index]])
        while True:
            room, crumple = Room(rng), Waves(rng, 0.15, 0.9, count=12)
            sight = room.sights[rng.integers(len(room.sights))] + [0, 0, rng.uniform(0.4, 1.3)]
            bearing = np.arctan2(-sight[1], -sight[0]) + rng.normal(0, 0.5)
            cameras = [_camera(room, sight, bearing + rng.normal(0, 0.35), rng) for _ in range(2)]
            clouds = [fragment(room.solids, crumple, camera, rng) for camera in cameras]
            if min(map(len, clouds)) >= _MIN_POINTS:  # or a camera stood right behind something
                break
        name = f"room {index}"
        scans = {n: Cloud(points, f"{name}, view {n}", viewpoint=np.zeros(3)) for n, points in enumerate(clouds)}
        return Scene(name, scans, [Pair(0, 1, np.linalg.inv(cameras[0]) @ cameras[1])])


def _camera(room: Room, sight: Points, bearing: float, rng: np.random.Generator) -> Points:
    limit = room.size[:2] / 2 - 0.4
    standing = sight[:2] + rng.uniform(1.4, 3.0) * np.array([np.cos(bearing), np.sin(bearing)])
    eye = np.append(np.clip(standing, -limit, limit), rng.uniform(1.1, 1.8))
    return look_at(eye, sight + rng.normal(0, 0.3, 3))
