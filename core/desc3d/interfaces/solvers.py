"""Solvers, which turn matches into candidate poses."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from desc3d.geometry import Points, Scan
from desc3d.interfaces.component import Component
from desc3d.interfaces.correspondences import TOLERANCE, FeaturePair, Level, Matches
from desc3d.interfaces.problem import SUCCESS, Problem


class Solver(Component):
    """Finds the pose that most matches agree with. Implement `solve`."""

    kind = "solver"
    required: ClassVar[tuple[str, ...]] = ("solve",)

    def __init__(self, config: Any) -> None:
        self.config = config

    def solve(self, matches: Matches, tolerance: float, rng: np.random.Generator) -> Points | None:
        """A (4, 4) pose, source -> target, or None. A match is an inlier if it ends within `tolerance`."""
        raise NotImplementedError

    def levels(self, source: Scan, target: Scan) -> Iterator[Level] | None:
        """Yield keypoint sets, coarse to fine. Return None to use the detector."""
        return None

    def match(self, features: FeaturePair) -> Matches:
        """The matches that it works on."""
        return features.mutual()

    def first_try(self, source: Scan, target: Scan) -> Level | None:
        """A level for easy pairs, sparser than all `levels`. Unless it decides the pair, those start afresh."""
        return None

    def hypotheses(self, problem: Problem) -> Points:
        """(H, 4, 4) poses, best first, for a verifier that ranks them."""
        pose = self.solve(problem.matches, TOLERANCE, problem.rng)
        return np.empty((0, 4, 4)) if pose is None else pose[None]

    @property
    def most_hypotheses(self) -> int:
        """At one level."""
        return 64

    @property
    def enough(self) -> float:
        """The probability, from a verifier that ranks, at which no finer level is tried."""
        return SUCCESS
