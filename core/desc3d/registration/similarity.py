"""The similarity that fits best near a rigid pose, and how well any pose fits. Lengths are in support radii."""

import math

import numpy as np

from desc3d.geometry import Points, Scan, coarse_icp, evenly_spaced, inverse, make_pose, move, scale_of
from desc3d.geometry.overlap import distances_to
from desc3d.interfaces import TOLERANCE, Matches

# Sensors that are calibrated differ by less than this, as the log of the factor.
LEAST_SCALING = 0.03
# ICP samples the overlap once, so it starts again if it moves the scale this far.
_UNCONVERGED = 0.015
# The scales among which the matches vote, and how many inliers they need to.
_FACTORS, _FEWEST_INLIERS = np.exp(0.025 * np.arange(-12, 13)), 3
# How near a point must be to the other surface to fit, and the points of each scan that are tried.
_FITS, _PROBES = 0.05, 1500


def is_scaled(similarity: Points) -> bool:
    return abs(math.log(scale_of(similarity))) > LEAST_SCALING


def better_similarity(source: Scan, target: Scan, rigid: Points, matches: Matches) -> Points | None:
    """A (4, 4) similarity near the pose that `is_scaled` and fits better than it, if there is one.

    ICP tends to shrink the scan that it moves, so each is moved in turn, and the better `fitness` decides.
    """
    start = _voted(rigid, matches)
    found = [similarity_icp(source, target, start), inverse(similarity_icp(target, source, inverse(start)))]
    if not any(map(is_scaled, found)):
        return None
    best = max([rigid, *found], key=lambda pose: fitness(source, target, pose))
    return best if is_scaled(best) else None


def similarity_icp(source: Scan, target: Scan, pose: Points) -> Points:
    for _ in range(2):
        before, pose = scale_of(pose), coarse_icp(source, target, pose[None], 500, 12, scaling=True).poses[0]
        if abs(math.log(scale_of(pose) / before)) < _UNCONVERGED:
            break
    return pose


def fitness(source: Scan, target: Scan, pose: Points) -> float:
    """The geometric mean of each scan's share that lies closely on the other, so shrinking one gains nothing."""
    sides = (source, target, pose), (target, source, inverse(pose))
    gaps = [distances_to(other, evenly_spaced(own, _PROBES), moving) for own, other, moving in sides]
    return math.sqrt(math.prod(np.nan_to_num(1 - np.square(each / _FITS)).clip(0).mean() for each in gaps))


def _voted(rigid: Points, matches: Matches) -> Points:
    """The pose, scaled about its inliers so that most matches agree. ICP alone may stay where only a part fits."""
    inliers = matches.residuals(rigid) < TOLERANCE
    if inliers.sum() < _FEWEST_INLIERS:
        return rigid
    moved = move(matches.source, rigid)
    here, there = moved[inliers].mean(0), matches.target[inliers].mean(0)
    squares = np.square(_FACTORS[:, None, None] * (moved - here) - (matches.target - there)).sum(2)
    factor = _FACTORS[(1 - squares / TOLERANCE**2).clip(0).sum(1).argmax()]
    return np.asarray(make_pose(factor * np.eye(3), there - factor * here) @ rigid)
