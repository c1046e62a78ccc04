"""Ranking pairs between groups by their matches alone, at a fifteenth of the cost of aligning them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from desc3d.geometry import Indices, Points, Scan
from desc3d.geometry.free_space import VIOLATION_WEIGHT, count_mutual_violations, violation_share
from desc3d.interfaces import TOLERANCE, FeaturePair, Prior
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.registrar import Registrar

Pair = tuple[int, int]

# A smaller free-space violation counts as none.
_FEW_VIOLATING = 0.01
# The best pairs are ranked again, by the free space of this many scans around each end.
_RERANKED, _NEAREST = 16, 6


@dataclass(frozen=True)
class Hypotheses:
    """A pair's (H, 4, 4) unrefined `poses`, and (H,) `inliers`, softly counted. `merit` is the best one's."""

    poses: Points
    inliers: Points
    merit: float

    @classmethod
    def of(cls, registrar: Registrar, source: Scan, target: Scan, features: FeaturePair, prior: Prior) -> "Hypotheses":
        matches = prior.filtered(registrar.match(features, None))
        poses = registrar.solve(registrar.problem(source, target, prior, None, matches, features))
        inliers = np.array([(1 - (matches.residuals(pose) / TOLERANCE) ** 2).clip(0).sum() for pose in poses])
        return cls(poses, inliers, _merit(inliers, count_mutual_violations(source, target, poses)))


def merits(groups: Groups, screened: Mapping[Pair, Hypotheses]) -> dict[Pair, float]:
    """Of the most promising pairs. A false pose that suits two scans seldom suits their neighbours too."""
    best = sorted(screened, key=lambda pair: -screened[pair].merit)[:_RERANKED]
    return {pair: _merit_among_neighbours(groups, pair, screened[pair]) for pair in best}


def _merit_among_neighbours(groups: Groups, pair: Pair, hypotheses: Hypotheses) -> float:
    counts = np.zeros((len(hypotheses.poses), 3))
    for source in _nearest_in_group(groups, pair[0]):
        for target in _nearest_in_group(groups, pair[1]):
            poses = groups.between(pair[1], target) @ hypotheses.poses @ groups.between(source, pair[0])
            counts += count_mutual_violations(groups.scans[source], groups.scans[target], poses)
    return _merit(hypotheses.inliers, counts)


def _nearest_in_group(groups: Groups, scan: int) -> Indices:
    rows = groups.members(groups.labels[scan])
    distances = np.linalg.norm(groups.poses[rows, :3, 3] - groups.poses[scan, :3, 3], axis=1)
    return rows[np.argsort(distances, kind="stable")[:_NEAREST]]


def _merit(inliers: Points, counts: Points) -> float:
    violation = violation_share(counts)
    return float((np.log1p(inliers) - VIOLATION_WEIGHT * np.log(violation + _FEW_VIOLATING)).max(initial=0))
