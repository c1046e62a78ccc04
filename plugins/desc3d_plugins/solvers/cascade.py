"""Consensus at levels that grow finer while the answer is in doubt."""

from collections.abc import Iterator
from functools import partial
from operator import methodcaller

import numpy as np
from pydantic import Field

from desc3d.compute import kernel
from desc3d.geometry import (
    COARSE_VOXEL,
    VIOLATION_WEIGHT,
    Indices,
    Points,
    Scan,
    coarse_surface,
    free_space_violation,
    sorted_cells,
)
from desc3d.interfaces import TOLERANCE, FeaturePair, Level, Matches, Problem, Settings
from desc3d.threads import parallel_map
from desc3d_plugins._shared.ranked_matches import RankedMatches
from desc3d_plugins.solvers.consensus import QUICK_POSES, Consensus

# How many poses are proposed for each that is kept.
_PROPOSED = 4


class Step(Settings):
    voxel: float = Field(gt=0.01, le=4, description="one keypoint in each voxel of this size, in radii")
    share: float = Field(1.0, gt=0, le=1, description="of those, this share, from the highest surface variation")
    zoom: float = Field(1.0, ge=0.25, le=4, description="the scale of this level: its support radius, in radii")
    focused: bool = Field(False, description="only for a small scan in a large one, and only around its leading poses")


class Cascade(Consensus):
    """Chooses its own keypoints, coarse to fine, and matches each to its nearest descriptor, mutual or not.

    Until the learned verifier beside it is fitted, it works as `consensus` does.
    """

    brings = ("learned",)

    class Config(Consensus.Config):
        steps: list[Step] = Field(
            [
                Step(voxel=0.45, share=0.55),
                Step(voxel=0.24, share=0.7),
                Step(voxel=0.125, share=0.7, focused=True),
                Step(voxel=0.17, share=0.7, zoom=0.5),
            ],
            min_length=1,
            max_length=16,
            description="the levels, each with `voxel`, `share`, `zoom` and `focused`",
        )
        first_try: Step | None = Field(
            Step(voxel=0.75, share=0.7), description="a still sparser level, tried before those for a single pair"
        )
        poses: int = Field(64, ge=1, le=4096, description="refined and verified at each level but a quick first one")
        enough: float = Field(0.95, gt=0, le=1, description="the confidence at which no finer level is tried")

    config: Config

    @property
    def enough(self) -> float:
        return self.config.enough

    @property
    def most_hypotheses(self) -> int:
        return self.config.poses

    def levels(self, source: Scan, target: Scan) -> Iterator[Level]:
        return (_level(step, source, target) for step in self.config.steps)

    def first_try(self, source: Scan, target: Scan) -> Level | None:
        return _level(self.config.first_try, source, target) if self.config.first_try else None

    def match(self, features: FeaturePair) -> Matches:
        return features.derived(RankedMatches).matches

    def hypotheses(self, problem: Problem) -> Points:
        """The best supported poses, and then those that violate free space least."""
        count = self.most_hypotheses
        poses, support = self.propose(
            problem.matches, TOLERANCE, _PROPOSED * count if problem.thorough else QUICK_POSES
        )
        allowed = problem.prior.allows(poses)
        poses, support = poses[allowed], support[allowed]
        if not (problem.thorough and len(poses)):
            return poses
        violation = free_space_violation(problem.source, problem.target, poses)
        merit = np.log(support) - 2 * VIOLATION_WEIGHT * np.log(violation + 0.01)
        merit[: count // 4] = np.inf  # in case a sensor is not where it seems
        return poses[np.sort(np.argsort(-merit, kind="stable")[:count])]


def _level(step: Step, source: Scan, target: Scan) -> Level:
    choose = partial(_keypoints, voxel=step.voxel, share=step.share)
    ours, theirs = parallel_map(methodcaller("derived", (_keypoints, step.voxel, step.share), choose), [source, target])
    return Level(ours, theirs, step.zoom, focused=step.focused)


def _keypoints(scan: Scan, voxel: float, share: float) -> Points:
    """(K, 3): the coarse surface's point of highest variation in each voxel, and of those the highest `share`."""
    surface = coarse_surface(scan)
    if voxel < COARSE_VOXEL:
        return scan.downsampled(voxel)
    rows = np.arange(len(surface.points))
    if voxel > COARSE_VOXEL:
        distinct, cells = sorted_cells(scan.voxel_keys(surface.points, voxel))
        rows = _highest_in_each(cells, len(distinct), surface.variation)
    best = np.argsort(-surface.variation[rows], kind="stable")[: int(share * len(rows)) + 1]
    return surface.points[np.sort(rows[best])]


@kernel
def _highest_in_each(cells: Indices, count: int, values: Points) -> Indices:
    rows = np.full(count, -1, np.int64)
    for row in range(len(cells)):
        if rows[cells[row]] < 0 or values[row] > values[rows[cells[row]]]:
            rows[cells[row]] = row
    return rows
