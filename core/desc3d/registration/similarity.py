"""The similarity that fits best near a rigid pose, and how well any pose fits. Lengths are in support radii."""

import math

import numpy as np

from desc3d.geometry import Points, Scan, coarse_icp, evenly_spaced, inverse, make_pose, move, scale_of
from desc3d.geometry.overlap import distances_to
from desc3d.interfaces import TOLERANCE, Matches

# Sensors that are calibrated differ by less than this, as the log of the factor.
LEAST_SCALING = 0.035
# Drift makes part of a scan fit a little better at another scale. So the mean log scale of the two ICP fits must be
# this large, and the fitness this many times as high.
_LEAST_MEAN_SCALING, LEAST_GAIN = 0.03, 1.04
# Bare ground fits nearly as well at any scale, so any gain will do if there are this many times as many inliers.
_MORE_INLIERS = 1.1
# ICP samples the overlap once, so it starts again if it moves the scale this far.
_UNCONVERGED = 0.015
# The scales among which the matches vote, and how many inliers they need to.
_FACTORS, _FEWEST_INLIERS = np.exp(0.025 * np.arange(-12, 13)), 3
# How near a point must be to the other surface to fit, and the points of each scan that are tried.
_FITNESS_DISTANCE, _PROBES = 0.05, 1500


def better_similarity(source: Scan, target: Scan, rigid: Points, matches: Matches) -> Points | None:
    """A (4, 4) similarity near the pose that clearly has another scale and fits better, if there is one.

    ICP tends to shrink the scan that it moves, so each is moved in turn, and the better `fitness` decides.
    """
    start = _scaled_by_matches(rigid, matches)
    found = [similarity_icp(source, target, start), inverse(similarity_icp(target, source, inverse(start)))]
    logs = np.log([scale_of(pose) for pose in found])
    if abs(logs.mean()) <= _LEAST_MEAN_SCALING:
        return None
    before, *after = (fitness(source, target, pose) for pose in (rigid, *found))
    best = int(np.argmax(after))
    scaled_inliers, rigid_inliers = (_inlier_score(matches.residuals(pose)) for pose in (found[best], rigid))
    least_gain = 1 if scaled_inliers > _MORE_INLIERS * rigid_inliers else LEAST_GAIN
    fits_better = after[best] > least_gain * before
    return found[best] if fits_better and abs(logs[best]) > LEAST_SCALING else None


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
    shares = (np.nan_to_num(1 - np.square(each / _FITNESS_DISTANCE)).clip(0).mean() for each in gaps)
    return math.sqrt(math.prod(shares))


def _scaled_by_matches(rigid: Points, matches: Matches) -> Points:
    """The pose, scaled about its inliers so that most matches agree. ICP alone may stay where only a part fits."""
    inliers = matches.residuals(rigid) < TOLERANCE
    if inliers.sum() < _FEWEST_INLIERS:
        return rigid
    moved = move(matches.source, rigid)
    here, there = moved[inliers].mean(0), matches.target[inliers].mean(0)
    residuals = np.linalg.norm(_FACTORS[:, None, None] * (moved - here) - (matches.target - there), axis=2)
    factor = _FACTORS[_inlier_score(residuals).argmax()]
    return np.asarray(make_pose(factor * np.eye(3), there - factor * here) @ rigid)


def _inlier_score(residuals: Points) -> Points:
    """The inliers along the last axis, softly counted."""
    return np.asarray((1 - np.square(residuals / TOLERANCE)).clip(0).sum(-1))
