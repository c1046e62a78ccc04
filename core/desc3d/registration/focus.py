"""Describing a large scan only where a small one may lie."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from desc3d.geometry import Points, inverse, move
from desc3d.interfaces import Guess, Level, Verification

# The larger scan keeps this many keypoints for each of the smaller one's, and at least the second number.
_TIMES, _FEWEST = 3, 4000
# With this probability among the candidates, a small scan has been placed roughly, if not yet surely.
_PLACED = 0.3


def is_worthwhile(level: Level, earlier: Verification | None) -> bool:
    """Denser keypoints add little between scans of one size. All of a large scan is worth describing at a new scale
    only while the small one has no likely place in it.
    """
    fewer, more = sorted([len(level.source), len(level.target)])
    if earlier is None or not earlier.problem.thorough:
        return True
    if level.focused:
        return more > _TIMES * fewer
    return level.scale == 1 or not _is_large(more, fewer) or bool(earlier.confidences.sum() < _PLACED)


def focused(level: Level, earlier: Verification) -> Level:
    """Of a scan that has far more keypoints, those around where the most confident poses put the other."""
    poses = earlier.candidates.poses[np.argsort(-earlier.confidences, kind="stable")]
    if len(level.source) < len(level.target):
        return replace(level, target=_around(level.source, level.target, poses))
    return replace(level, source=_around(level.target, level.source, np.array([inverse(pose) for pose in poses])))


def within_reach(level: Level, guess: Guess) -> Level:
    """The keypoints that a pose near the guess could bring within a support radius of one in the other scan."""
    if not len(level.source) or not len(level.target):
        return level
    placed, reach = move(level.source, guess.pose), guess.displacements(level.source) + 1
    ours = KDTree(level.target).query(placed)[0] < reach
    theirs = KDTree(placed).query(level.target, distance_upper_bound=reach.max())[0] < np.inf
    return replace(level, source=level.source[ours], target=level.target[theirs])


def _is_large(more: int, fewer: int) -> bool:
    return more >= 1.5 * max(_TIMES * fewer, _FEWEST)


def _around(small: Points, large: Points, poses: Points) -> Points:
    most = max(_TIMES * len(small), _FEWEST)
    if not _is_large(len(large), len(small)) or not len(small):
        return large
    centre, kept = small.mean(0), np.zeros(len(large), np.bool_)
    radius = np.quantile(np.linalg.norm(small - centre, axis=1), 0.9)
    for pose in poses:
        kept |= np.square(large - move(centre, pose)).sum(1) < radius**2
        if kept.sum() >= most:
            break
    return large[kept]
