import numpy as np
from pydantic import Field

from desc3d.geometry import Cloud, inverse, make_pose, move, random_rotation
from desc3d.interfaces import Dataset, Pair, Scene


class Template(Dataset):
    """Two samplings of the same hills. A dataset of files implements `recognises` and reads `self.path`."""

    generated = True

    class Config(Dataset.Config):
        points: int = Field(20_000, ge=100, description="in each scan")

    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> Scene:
        """The same scene for the same index, every time."""
        rng = np.random.default_rng(range(len(self))[index])
        waves, phases = rng.normal(0, 5, (2, 12)), rng.uniform(0, 2 * np.pi, 12)
        ground = rng.uniform(-1.5, 1.5, (2, self.config.points, 2))
        target, source = np.dstack([ground, 2 + 0.04 * np.sin(ground @ waves + phases).sum(2)])
        pose = make_pose(random_rotation(rng))
        scans = {0: Cloud(target), 1: Cloud(move(source, inverse(pose)))}
        return Scene(f"hills {index}", scans, [Pair(target=0, source=1, pose=pose)])
