"""Solvers, which turn matches into a pose and say how far to trust it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from desc3d.geometry import Points, Scan, count_voxels, inverse, move, overlap_of, refine
from desc3d.interfaces.component import Component
from desc3d.interfaces.looks import AMBIGUOUS, NO_OVERLAP, NO_POSE, SLIDING, TOLERANCE, Look, Matches, Pass, Verdict

# The size of the places counted, in support radii.
_PLACE = 0.5
# Chance alone gives a pose about this many places, even when the solver happens to find a weaker rival.
_CHANCE = 7
# Added to the support, so that a lead counts for little when there is little evidence.
_DOUBT = 10
# Shared surfaces less stiff than this can slide along each other.
_STIFF = 0.006
# A smaller share of both scans may be just a part that repeats, or that is symmetric.
_SHARED = 0.25
# Two panoramas from one place share at least this. Their rings and blind spot match even if the scanner moved.
_SHARED_IN_PLACE = 0.75


class Solver(Component):
    """Finds the pose that most matches agree with. Implement `solve`."""

    kind = "solver"

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def solve(self, matches: Matches, tolerance: float, rng: np.random.Generator) -> Points | None:
        """A (4, 4) pose, source -> target, or None. A match agrees if it ends within `tolerance`."""
        raise NotImplementedError

    def passes(self, source: Scan, target: Scan) -> Iterator[Pass] | None:
        """The looks that it wants, in turn, if the caller chose no keypoints. None leaves them to the detector."""
        return None

    def align(self, source: Scan, target: Scan, looks: Iterable[Look], rng: np.random.Generator) -> Verdict:
        """The first verdict that is a success, or else the first. A look is made only when it is asked for."""
        verdicts = []
        for look in looks:
            verdicts.append(self._weigh(source, target, look.mutual(), rng))
            if verdicts[-1].confidence >= 0.5:
                return verdicts[-1]
        return verdicts[0]

    def _weigh(self, source: Scan, target: Scan, matches: Matches, rng: np.random.Generator) -> Verdict:
        """Solve, refine and judge. A pose is trusted if it has far more support than the best different one."""
        rough = self.solve(matches, TOLERANCE, rng)
        if rough is None:
            return replace(NO_POSE, matches=len(matches))
        pose, stiffness = refine(source, target, rough)
        residuals = matches.residuals(pose)
        others = matches[residuals > 3 * TOLERANCE]
        support, rival = _places(matches, pose), _places(others, self.solve(others, TOLERANCE, rng))

        shared = max(overlap_of(source, target, pose), overlap_of(target, source, inverse(pose)))
        confidence = max(support - max(rival, _CHANCE), 0) / (support + _DOUBT) * min(1, shared / _SHARED)
        doubt = AMBIGUOUS if rival > 2 * _CHANCE else NO_OVERLAP
        if shared and stiffness < _STIFF:
            confidence, doubt = min(confidence, 0.5 * stiffness / _STIFF), SLIDING
        elif shared < _SHARED_IN_PLACE and _scanner_stood_still(source, target, pose):
            confidence, doubt = confidence / 2, "what matches may be the scanner's own pattern"
        return Verdict.on(matches, pose, confidence, doubt)


class LearnedSolver(Solver, nn.Module):
    """A solver with buffers that are fitted once the stages are trained, and kept in the model file.

    Until then it must still work.
    """

    def schedule(self, source: Scan, target: Scan) -> Iterator[Pass]:
        """The passes that it studies, and that it asks for once it is fitted."""
        raise NotImplementedError

    def study(
        self, source: Scan, target: Scan, looks: Iterable[Look], truth: Points | None, rng: np.random.Generator
    ) -> Any:
        """What it needs to remember of a pair whose true pose is known, or is None for unrelated scans."""
        raise NotImplementedError

    def fit(self, studies: list[Any], seed: int) -> None:
        raise NotImplementedError


def _scanner_stood_still(source: Scan, target: Scan, pose: Points) -> bool:
    """Whether both scans are panoramas, and the pose puts their two origins together."""
    gap = np.linalg.norm(move(source.origin, pose) - target.origin)
    return bool(gap < 1) and _is_panorama(source) and _is_panorama(target)


def _is_panorama(scan: Scan) -> bool:
    """A LiDAR's scan surrounds its origin and, unlike an object that was centred, thins out far from it."""
    middle, far = np.quantile(np.linalg.norm(scan.points, axis=1), [0.5, 0.95])
    return bool(np.linalg.norm(scan.origin) < middle / 2 and far > 2.2 * middle)


def _places(matches: Matches, pose: Points | None) -> int:
    """How many separate places agree with a pose. Neighbouring matches are one piece of evidence, not many."""
    if pose is None:
        return 0
    agreeing = matches.source[matches.residuals(pose) < TOLERANCE]
    return count_voxels(agreeing, _PLACE) if len(agreeing) else 0
