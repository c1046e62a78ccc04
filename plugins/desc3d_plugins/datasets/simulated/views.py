"""What the simulated datasets of pairs share: from two views of a place to a scene with true poses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from desc3d.geometry import Cloud, Points, inverse, move, voxel_centroids
from desc3d.interfaces import Dataset, Pair, Scene
from desc3d_plugins.datasets.simulated.depth_camera import Waves

# A scan in its own frame, and that frame's pose in the world.
View = tuple[Points, Points]

# Pairs share at least this much of the smaller scan, in cells of this share of its extent.
_MIN_OVERLAP, _CELL = 0.1, 0.07


@dataclass(frozen=True)
class Views:
    """The target's view and then the source's. `bend` displaces the world's points, in both alike.

    `copies` are motions of the world that take the source onto other instances of it. Without `from_one_place`, the
    scans were not seen from their frames' origins.
    """

    views: Sequence[View]
    bend: Callable[[Points], Points] = np.zeros_like
    copies: Sequence[Points] = ()
    from_one_place: bool = True


class SimulatedPairs(Dataset):
    """Each scene is two scans, made by one of the `makers` in the order of `kinds`."""

    generated = thread_safe = True
    makers: ClassVar[Mapping[str, Callable[[np.random.Generator], Views]]]
    # Keeps the datasets' random numbers apart.
    stream: ClassVar[int]
    fewest_points: ClassVar[int]

    class Config(Dataset.Config):
        scenes: int = Field(1_000_000, ge=1)
        seed: int = Field(0, ge=0)

    config: Any

    def __len__(self) -> int:
        return int(self.config.scenes)

    def __getitem__(self, index: int) -> Scene:
        index = range(len(self))[index]
        rng = np.random.default_rng([self.config.seed, index, self.stream])
        kind = self.config.kinds[index % len(self.config.kinds)]
        while True:
            made = self.makers[kind](rng)
            if min(len(points) for points, _ in made.views) >= self.fewest_points:
                placed = [move(*view) for view in made.views]
                if (overlap := _overlap(*placed)) >= _MIN_OVERLAP:
                    break
        name, poses = f"{kind} {index}", [pose for _, pose in made.views]
        # The same smooth bend in both scans makes hills of flat ground, and freer shapes of simple solids.
        bent = [move(points + made.bend(points), inverse(pose)) for points, pose in zip(placed, poses, strict=True)]
        viewpoint = np.zeros(3) if made.from_one_place else None
        scans = {
            n: Cloud(_degraded(points, rng), f"{name}, view {n}", viewpoint=viewpoint) for n, points in enumerate(bent)
        }
        others = [Pair(0, 1, inverse(poses[0]) @ motion @ poses[1]) for motion in made.copies]
        return Scene(name, scans, [Pair(0, 1, inverse(poses[0]) @ poses[1], overlap=overlap), *others])


def waves(rng: np.random.Generator, shortest: float, longest: float, size: Points | float) -> Waves:
    """A bend of about this size, perhaps one for each axis."""
    bend = Waves(rng, shortest, longest)
    bend.amplitudes *= size
    return bend


def _degraded(points: Points, rng: np.random.Generator) -> Points:
    """Now and then sparser, noisier, or with the stray returns that edges and reflections leave."""
    extent = float(np.linalg.norm(points[::20].std(0)))
    if rng.random() < 0.15:
        points = points[rng.random(len(points)) < rng.uniform(0.2, 0.6)]
    if rng.random() < 0.15:
        points = points + rng.normal(0, rng.uniform(0.001, 0.006) * extent, points.shape)
    if rng.random() < 0.15:
        points = points * np.where(rng.random((len(points), 1)) < 0.01, rng.normal(1, 0.06, (len(points), 1)), 1)
    return points


def _overlap(one: Points, other: Points) -> float:
    cell = _CELL * min(float(np.linalg.norm(points[::20].std(0))) for points in (one, other))
    own, theirs, either = (len(voxel_centroids(points, cell)[0]) for points in (one, other, np.vstack([one, other])))
    return (own + theirs - either) / min(own, theirs)
