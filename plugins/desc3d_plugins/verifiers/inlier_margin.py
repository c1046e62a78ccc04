"""The inlier margin."""

import numpy as np

from desc3d.geometry import Points, Refinement, Scan, count_voxels, inverse, move, overlap_of
from desc3d.interfaces import SUCCESS, TOLERANCE, Matches, Problem, Status, Verification, Verifier
from desc3d_plugins._shared.ranked_matches import INLIER_VOXEL

# Chance alone gives a pose about this much support, even when the solver happens to find a weaker rival.
_CHANCE = 7
# Added to the support, so that a lead counts for little when there is little evidence.
_PRIOR = 10
# With a smaller Hessian eigenvalue, the shared surfaces can slide along each other.
_LEAST_EIGENVALUE = 0.006
# A smaller share of both scans may be just a part that repeats, or that is symmetric.
_LEAST_OVERLAP = 0.25
# Two panoramas from one place share at least this. Their rings and blind spot match even if the scanner moved.
_OVERLAP_IN_PLACE = 0.75


class InlierMargin(Verifier):
    """A pose is trusted if far more separate places support it than the best different pose. It needs no training.

    The confidence is a cautious score, not a probability.
    """

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        source, target, pose, matches = problem.source, problem.target, candidates.poses[0], problem.matches
        if problem.features is not None:
            matches = problem.features.mutual()  # the level of chance is that of mutual matches
        others = matches[matches.residuals(pose) > 3 * TOLERANCE]
        support, rival = _support(matches, pose), _support(others, problem.solve(others))

        overlap = max(overlap_of(source, target, pose), overlap_of(target, source, inverse(pose)))
        confidence = max(support - max(rival, _CHANCE), 0) / (support + _PRIOR) * min(1, overlap / _LEAST_OVERLAP)
        status, reason = Status.AMBIGUOUS if rival > 2 * _CHANCE else Status.NO_OVERLAP, ""
        if overlap and (least := candidates.eigenvalues[0, 0]) < _LEAST_EIGENVALUE:
            confidence, status = min(confidence, SUCCESS * least / _LEAST_EIGENVALUE), Status.DEGENERATE
        elif overlap < _OVERLAP_IN_PLACE and _scanner_stood_still(source, target, pose):
            confidence, status = confidence / 2, Status.UNCERTAIN
            reason = "what matches may be the scanner's own pattern"
        # Scores that fall short do not rank poses, so the first guess stands.
        if confidence < SUCCESS and problem.earlier:
            return problem.earlier
        return Verification(problem, candidates[:1], np.array([confidence]), status, reason)


def _support(matches: Matches, pose: Points | None) -> int:
    """How many voxels hold an inlier."""
    if pose is None:
        return 0
    inliers = matches.source[matches.residuals(pose) < TOLERANCE]
    return count_voxels(inliers, INLIER_VOXEL) if len(inliers) else 0


def _scanner_stood_still(source: Scan, target: Scan, pose: Points) -> bool:
    """Whether both scans are panoramas, and the pose puts their two origins together."""
    gap = np.linalg.norm(move(source.origin, pose) - target.origin)
    return bool(gap < 1) and _is_panorama(source) and _is_panorama(target)


def _is_panorama(scan: Scan) -> bool:
    """A LiDAR's scan surrounds its origin and, unlike an object that was centred, grows sparse far from it."""
    middle, far = np.quantile(np.linalg.norm(scan.points, axis=1), [0.5, 0.95])
    return bool(np.linalg.norm(scan.origin) < middle / 2 and far > 2.2 * middle)
