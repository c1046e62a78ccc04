"""A drive along procedural streets, and back again on another day."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from desc3d.geometry import Cloud, Points
from desc3d.interfaces import Dataset, Scene
from desc3d_plugins.datasets.simulated.depth_camera import Waves
from desc3d_plugins.datasets.simulated.lidar import scans_from, spinning
from desc3d_plugins.datasets.simulated.outdoors import STREET_LENGTH, Outdoors
from desc3d_plugins.datasets.simulated.rooms import at
from desc3d_plugins.datasets.simulated.views import View

_MOVED_A_STREET = 12


class Towns(Dataset):
    """Each scene is a spinning LiDAR's keyframes, with their poses. On the way back, some things have moved."""

    generated = thread_safe = True

    class Config(Dataset.Config):
        scenes: int = Field(100_000, ge=1)
        streets: int = Field(2, ge=1, le=1000, description=f"each is {STREET_LENGTH} m long")
        spacing: float = Field(6.0, ge=0.1, le=STREET_LENGTH, description="between keyframes, in metres")
        seed: int = Field(0, ge=0)

    config: Config

    def __len__(self) -> int:
        return self.config.scenes

    def __getitem__(self, index: int) -> Scene:
        index, streets = range(len(self))[index], range(self.config.streets)
        there, back = ([view for n in streets for view in self.sweeps(index, n, later)] for later in (False, True))
        views, name = dict(enumerate([*there, *reversed(back)])), f"town {index}"
        scans = {n: Cloud(points, f"{name}, keyframe {n}") for n, (points, _) in views.items()}
        return Scene(name, scans, poses={n: pose for n, (_, pose) in views.items()})

    def sweeps(self, index: int, street: int, later: bool) -> Iterator[View]:
        """Along one street of a town, on the first trip or the `later` one. The streets lie end to end along x."""
        town = np.random.default_rng([self.config.seed, index, 5])
        lidar, crumple = spinning(town, town.uniform(40, 70), town.uniform(0.2, 0.35)), Waves(town, 0.8, 5, count=12)
        rng = np.random.default_rng([self.config.seed, index, 6, street, later])
        solids = Outdoors(town).solids
        for step in -1, 0, 1:
            own = Outdoors(np.random.default_rng([self.config.seed, index, 7, street + step + 1]), ground=False)
            solids.include(own.street(), at(step * STREET_LENGTH, 0))
        if later:
            solids = solids.disturbed(rng.uniform([-75, -10, 0], [75, 10, 0], (_MOVED_A_STREET, 3)), 3, rng)
        along: Points = np.arange(0, STREET_LENGTH, self.config.spacing) - STREET_LENGTH / 2
        positions = np.c_[along, np.zeros((len(along), 2))] + [0, 1.2 - 2.4 * later, 1.8]
        positions += rng.normal(0, [self.config.spacing / 4, 0.3, 0.05], positions.shape)
        for points, pose in scans_from(solids, lidar, positions, crumple, rng):
            yield points, at(street * STREET_LENGTH, 0) @ pose
