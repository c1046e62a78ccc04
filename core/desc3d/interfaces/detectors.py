"""Detectors, which choose keypoints."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field

from desc3d.compute import kernel_device
from desc3d.geometry import Floats, Indices, Points, Scan, representatives, suppress, suppress_to_count
from desc3d.interfaces.component import Component

# Up to this many points, all are candidates. A larger cloud has one in each voxel of this size, in support radii.
_FEW = 4096
_CANDIDATE_VOXEL = 1 / 12
# Without a count, keypoints are this many radii apart: UKPGAN's 0.1 on objects.
_SPACING = 0.385


@dataclass(frozen=True, eq=False)
class Ranking:
    """Candidates, best first: (C,) `rows` in the cloud, (C, 3) `positions` in support radii, and (C,) `scores`."""

    rows: Indices
    positions: Points
    scores: Points

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> "Ranking":
        return Ranking(self.rows[which], self.positions[which], self.scores[which])


class Detector(Component):
    """Chooses keypoints among (N, 3) points, whose support radius is `radius`. Implement `select`."""

    kind = "detector"
    required: ClassVar[tuple[str, ...]] = ("select",)
    # The score above which a point is a keypoint, for a detector that can decide how many there are.
    threshold: ClassVar[float | None] = None
    # The pipeline that names it or, if there is none, the device that its caller asked for.
    host: Any = None
    device: Any = None

    def __init__(self, config: Any) -> None:
        self.config = config

    def select(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Indices:
        """At most `count` distinct rows, best first."""
        raise NotImplementedError

    def rank(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Ranking:
        """Candidates for up to `count` keypoints. Where there is only an order, scores fall evenly from 1."""
        rows = np.asarray(self.select(points, count, radius, rng), np.int64)
        return Ranking(rows, (points[rows] - points[0]) / radius, np.linspace(1, 0, len(rows), endpoint=False))

    def choose(self, ranking: Ranking, count: int | None) -> Ranking:
        """The keypoints among its candidates: `count` of them, or those above its threshold."""
        return (
            ranking[ranking.scores > self.threshold]
            if count is None and self.threshold is not None
            else ranking[:count]
        )

    @property
    def place(self) -> Any:
        """The `device` that a pipeline of its own should run on."""
        return self.device if self.host is None else self.host.device

    @property
    def kernel_device(self) -> torch.device | None:
        return kernel_device(self.place)

    @property
    def own_radius(self) -> float | str | None:
        """The support radius that it wants when it runs alone. None picks it from the data."""
        return None

    def fingerprint(self) -> str:
        """Text that differs if the keypoints may."""
        return f"{type(self).__qualname__} {self.config.model_dump_json()}"


class Scorer(Detector):
    """A detector that scores candidates and keeps the best that are far enough apart. Implement `score`."""

    required: ClassVar[tuple[str, ...]] = ("score",)

    class Config(Detector.Config):
        spacing: Annotated[float, Field(ge=0)] | Literal["auto"] = Field(
            "auto", description="the least distance between keypoints, in support radii; auto suits their number"
        )

    def score(self, scan: Scan, positions: Floats) -> Points:
        """(C,) finite scores, higher is better, for (C, 3) positions in the scan's units."""
        raise NotImplementedError

    @property
    def voxel(self) -> float:
        """What a denser cloud is downsampled to before it is scored, in support radii."""
        return 1 / 15

    def select(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Indices:
        return self.choose(self.rank(points, count, radius, rng), count).rows

    def rank(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Ranking:
        scan = Scan(points, radius, self.voxel)
        rows, positions = np.arange(len(points)), scan.to_local(points)
        if len(points) > _FEW:
            rows, positions = representatives(positions, _CANDIDATE_VOXEL)
        # Rounding keeps scores equal that differ only by the order of a sum.
        scores = np.asarray(self.score(scan, positions.astype(np.float32)), np.float32).astype(np.float64)
        # Of equal scores the outermost comes first, which no pose or order of the points changes.
        return Ranking(rows, positions, scores)[np.lexsort((-np.square(positions - positions.mean(0)).sum(1), -scores))]

    def choose(self, ranking: Ranking, count: int | None) -> Ranking:
        spacing = self.config.spacing
        if count is None:
            ranking = super().choose(ranking, None)
        elif spacing == "auto":
            return ranking[suppress_to_count(ranking.positions, count)]
        return ranking[suppress(ranking.positions, _SPACING if spacing == "auto" else spacing, count)]
