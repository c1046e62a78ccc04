"""Whether other poses fit as well as the best one, as in a symmetric part or in structure that repeats.

Odds cannot tell: they grow with the overlap, and the largest overlap of two rows of shelves is seldom the true one.
What tells two such poses apart is ghosting: a surface that one of them leaves just off the other scan.
"""

import numpy as np

from desc3d.geometry import Conflicts, Indices, Mask, Points, coarse_icp, coarse_surface, distinct_poses, fine_icp
from desc3d.interfaces import SAME_POSE
from desc3d_plugins.verifiers.learned.candidates import Candidates
from desc3d_plugins.verifiers.learned.contacts import CONFLICT, INLIER, LOOSE_INLIER, OVERLAP, count_contacts
from desc3d_plugins.verifiers.learned.landmarks import singled_out

_MOST_RIVALS, MANY_PROBES = 64, 6000
# A rival has at least these log odds of its own, and lags the best pose's by at most so much.
_LEAST_ODDS, _MOST_LAG = 0.0, 6.0
# Where a scan is covered this far, so does a pose with this share of the inliers, whatever the descriptors say.
COVERED, _AS_MANY = 0.85, 0.95
# Two views of a part are about one size, and see other faces of it. So fewer inliers make a rival there.
_ONE_SIZE, _AS_MANY_IN_VIEWS = 1.3, 0.8
# Only a copy of the same points has a larger share of inliers, which no equivalent pose could match.
_MOST_INLIERS = 0.97
# Beside the best pose: its least overlap, and how far its share of inliers may fall short.
_LEAST_OVERLAP, _FEWER_INLIERS = 0.4, 0.05
# Two counts of conflicts differ if they are this many standard deviations apart.
_DEVIATIONS = 4.0
# On the coarse surfaces, faces that only one scan saw put up to this share of the overlap in conflict.
_AT_EDGES = 0.004


def competing_poses(candidates: Candidates, odds: Points) -> Indices:
    """The rows of the best pose, and then of the different ones that would be believed if they stood alone."""
    order, side = np.argsort(-odds, kind="stable"), candidates.smaller
    best = order[0]
    likely = odds > max(_LEAST_ODDS, odds[best] - _MOST_LAG)
    if candidates.coverage(best) > COVERED:
        contacts, share = (
            candidates.contacts[side],
            _AS_MANY_IN_VIEWS if candidates.size_ratio < _ONE_SIZE else _AS_MANY,
        )
        likely |= contacts[:, INLIER] > fewest_equivalent_inliers(contacts[best], share)
    order = order[likely[order] | (order == best)]
    points = coarse_surface(candidates.problem.source).points
    different: Indices = order[distinct_poses(candidates.refined.poses[order], points, 2 * SAME_POSE)]
    return different[: 1 + _MOST_RIVALS]


def fewest_equivalent_inliers(contacts: Points, share: float = _AS_MANY) -> float:
    """With more, a pose covers a scan as well as the one that has these (kinds,) contacts there."""
    overlapping, inliers = contacts[[OVERLAP, INLIER]]
    inliers = min(inliers, _MOST_INLIERS * overlapping)
    chance = 2 * np.sqrt(inliers * (1 - inliers / overlapping))  # among few points, two counts differ this much
    return float(share * inliers - chance)


def fitting(candidates: Candidates, rows: Indices) -> tuple[Mask, Mask]:
    """Of the `competing_poses`: those that fit as well as any, and those that a conflict or a landmark rules out."""
    source, target = candidates.problem.source, candidates.problem.target
    poses = coarse_icp(source, target, candidates.refined.poses[rows], 700, 15).poses
    different = np.isin(np.arange(len(rows)), distinct_poses(poses, coarse_surface(source).points, 2 * SAME_POSE))
    counts = count_contacts(source, target, poses, free_space=False, probes=MANY_PROBES).sum(0)
    overlap, conflicts = counts[:, OVERLAP] + 1, counts[:, CONFLICT]
    inlier_shares = counts[:, LOOSE_INLIER] / overlap
    is_wide = overlap > _LEAST_OVERLAP * overlap[0]
    clean = _cleanest(conflicts, overlap)
    expected = (conflicts[clean] / overlap[clean] + _AT_EDGES) * overlap
    ruled_out = conflicts - expected > _DEVIATIONS * np.sqrt(conflicts + expected + 1)
    fits = different & is_wide & ~ruled_out & (inlier_shares > inlier_shares[clean] - _FEWER_INLIERS)
    if fits.sum() > 1:
        points = Conflicts.under(source, target, fine_icp(source, target, poses[different]).poses)
        ruled_out[different] |= points.exceed(_cleanest(points.counts, points.overlaps))
        fits &= ~ruled_out
        # Only the likeliest pose may win by a landmark, so that the descriptors agree.
        if fits[0] and fits.sum() > 1 and singled_out(points) == 0:
            fits, ruled_out = np.arange(len(rows)) == 0, ruled_out | (different & (np.arange(len(rows)) > 0))
    return fits, ruled_out


def _cleanest(conflicts: Points, overlaps: Points) -> int:
    """The row that sets the standard. An overlap below the first one's may simply have missed the conflicts."""
    return int(np.argmin(np.where(overlaps > _AS_MANY * overlaps[0], conflicts / overlaps, np.inf)))
