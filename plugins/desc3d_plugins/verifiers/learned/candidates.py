"""The poses that are still in the running, and what has been measured of each."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from desc3d.geometry import (
    VIOLATION_WEIGHT,
    Indices,
    Points,
    Refinement,
    coarse_surface,
    distinct_poses,
    pose_distances,
)
from desc3d.interfaces import SAME_POSE, FeaturePair, Problem
from desc3d_plugins.verifiers.learned.contacts import IN_FRONT, OFF_PLANE, OVERLAP, count_contacts
from desc3d_plugins.verifiers.learned.features import Circumstances, pose_features
from desc3d_plugins.verifiers.learned.point_features import PointFeatures, point_features
from desc3d_plugins.verifiers.learned.support import descriptor_support


@dataclass(frozen=True)
class Candidates:
    """H `refined` poses, their (2, H, kinds) `contacts`, and (H, columns) of `support` summed over the `levels`.

    Once they are verified, they have (H,) log `odds`.
    """

    problem: Problem
    refined: Refinement
    contacts: Points
    support: Points
    levels: tuple[FeaturePair, ...]
    odds: Points = field(default_factory=lambda: np.empty(0))

    @classmethod
    def measured(cls, problem: Problem, refined: Refinement) -> "Candidates":
        """With the best of the level before, if that was thorough."""
        earlier: Candidates | None = problem.earlier.state if problem.earlier else None
        levels = (*(earlier.levels if earlier else ()), *filter(None, [problem.features]))
        contacts = count_contacts(problem.source, problem.target, refined.poses, problem.thorough)
        support = descriptor_support(levels, refined.poses)
        fresh = cls(problem, refined, contacts, support, levels)
        return fresh._with_best_of(earlier) if earlier and earlier.problem.thorough else fresh

    @property
    def smaller(self) -> int:
        """0 if the source is the smaller scan, else 1."""
        return int(len(coarse_surface(self.problem.target).points) < len(coarse_surface(self.problem.source).points))

    @property
    def size_ratio(self) -> float:
        """The larger scan's area over the smaller one's."""
        fewer, more = sorted(len(coarse_surface(scan).points) for scan in (self.problem.source, self.problem.target))
        return more / fewer

    def coverage(self, row: int) -> float:
        """The share of the smaller scan that a pose puts on the other."""
        smaller = (self.problem.source, self.problem.target)[self.smaller]
        return float(self.contacts[self.smaller, row, OVERLAP] / len(coarse_surface(smaller).points))

    @cached_property
    def features(self) -> Points:
        return pose_features(Circumstances.of(self.problem), self.refined, self.contacts, self.support)

    def point_features(self, rows: Indices, count: int) -> PointFeatures:
        problem = self.problem
        return point_features(problem.source, problem.target, self.refined.poses[rows], problem.thorough, count)

    def extended(self, more: Refinement) -> "Candidates":
        """With further poses at the end, which have no odds."""
        contacts = count_contacts(self.problem.source, self.problem.target, more.poses, self.problem.thorough)
        return replace(
            self,
            refined=self.refined + more,
            contacts=np.concatenate([self.contacts, contacts], 1),
            support=np.concatenate([self.support, descriptor_support(self.levels, more.poses)]),
            odds=np.append(self.odds, np.full(len(more), -np.inf)),
        )

    def superseded(self, better: Refinement, distance: float) -> "Candidates":
        """With other poses first. Each replaces those that lie within the distance, and takes their highest odds."""
        both, points, count = self.extended(better), coarse_surface(self.problem.source).points, len(self.refined)
        near = np.array([pose_distances(self.refined.poses, pose, points) < distance for pose in better.poses])
        odds = np.append(self.odds, np.where(near, self.odds, -np.inf).max(1))
        rows = np.append(count + distinct_poses(better.poses, points, distance), np.flatnonzero(~near.any(0)))
        return Candidates(
            self.problem, both.refined[rows], both.contacts[:, rows], both.support[rows], self.levels, odds[rows]
        )

    def _with_best_of(self, earlier: "Candidates") -> "Candidates":
        both, count = earlier.contacts.mean(0), len(self.refined)
        conflicts = np.log((both[:, [IN_FRONT, OFF_PLANE]] + 2) / (both[:, [OVERLAP]] + 5) + 0.01).sum(1)
        best = np.argsort(VIOLATION_WEIGHT * conflicts - np.log1p(earlier.support[:, 0]), kind="stable")
        best = best[: self.problem.most_hypotheses // 2]
        poses = np.concatenate([self.refined.poses, earlier.refined.poses[best]])
        kept = best[distinct_poses(poses, coarse_surface(self.problem.source).points, SAME_POSE)[count:] - count]
        support = earlier.support[kept] + descriptor_support(self.levels[-1:], earlier.refined.poses[kept])
        return Candidates(
            self.problem,
            self.refined + earlier.refined[kept],
            np.concatenate([self.contacts, earlier.contacts[:, kept]], 1),
            np.concatenate([self.support, support]),
            self.levels,
        )
