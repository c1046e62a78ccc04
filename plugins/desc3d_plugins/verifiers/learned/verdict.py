"""From the candidates' log odds to a confidence and a status, with the rules that cap them."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from desc3d.geometry import (
    Points,
    coarse_surface,
    denoised_eigenvalue,
    distinct_poses,
    free_motions,
    hidden_share,
    pose_distances,
    rotation_cosines,
)
from desc3d.interfaces import SAME_POSE, Status, Verification
from desc3d_plugins.verifiers.learned.candidates import Candidates
from desc3d_plugins.verifiers.learned.contacts import two_sided_violation
from desc3d_plugins.verifiers.learned.rivals import competing_poses, fitting

# With a smaller Hessian eigenvalue, the shared surfaces can slide along each other. Noise inflates it, so a scan that
# is mostly covered, and has little else to be placed by, must also pass with the noise taken out.
_LEAST_EIGENVALUE, _LEAST_DENOISED, _MOSTLY = 0.002, 0.0005, 0.6
# Parts that look alike may match well, yet leave this much of the rest passing through the other scan. That counts
# where at most this share of each scan is hidden from its viewpoint.
_MOST_VIOLATION, _MOST_HIDDEN = 0.1, 0.15
_PASSES_THROUGH = "parts look alike, but the rest of one scan passes through the other; check that they show one place"
# What a rule leaves of the confidence.
_CEILING = 0.45
# With a rival of these log odds, a quick level's confidence is at most the second number.
_STRONG_RIVAL, _NOT_FINAL = 3.0, 0.9
# A pose is an alternative with this share of the best one's probability, if that is at least the second number.
_CLOSE_BEHIND, _WORTH_LISTING = 0.2, 0.03
# The cosine of the angle within which another pose may be a near miss of the best one.
_SAME_ROTATION = 0.85
# From this probability that no candidate is right, the scans are said not to overlap.
_SURELY_NONE = 0.7


def by_odds(candidates: Candidates, odds: Points) -> Verification:
    """Near misses of the best pose count for it, since refining them fully would end there."""
    poses, probabilities = candidates.refined.poses, softmax(np.append(odds, 0))[:-1]
    best, none = int(odds.argmax()), 1 - probabilities.sum()
    points = coarse_surface(candidates.problem.source).points
    same = pose_distances(poses, poses[best], points) < 2 * SAME_POSE
    same &= rotation_cosines(poses, poses[best]) > _SAME_ROTATION  # a tiny scan hardly moves when it is turned over
    confidence = min(probabilities[same].sum(), 1.0)
    probabilities[same], probabilities[best] = 0, confidence
    order = np.argsort(-probabilities, kind="stable")
    order = order[probabilities[order] >= max(_CLOSE_BEHIND * confidence, _WORTH_LISTING)]
    alternatives = tuple(order[distinct_poses(poses[order], points, 2 * SAME_POSE)][1:].tolist())
    status = Status.NO_OVERLAP if none > _SURELY_NONE else Status.UNCERTAIN
    status = Status.AMBIGUOUS if alternatives and 1 - confidence - none > none else status
    problem, refined = candidates.problem, candidates.refined
    return Verification(problem, refined, probabilities, status, state=candidates, alternatives=alternatives)


def objection_to(candidates: Candidates, verification: Verification) -> Verification | None:
    """The same with its confidence capped, if there is a cause to do so whatever the odds."""
    best, scans = verification.best, (candidates.problem.source, candidates.problem.target)
    pose, least = candidates.refined.poses[best], candidates.refined.eigenvalues[best, 0]
    is_free = least < _LEAST_EIGENVALUE or (
        candidates.coverage(best) > _MOSTLY and denoised_eigenvalue(*scans, pose) < _LEAST_DENOISED
    )
    if is_free and len(free_motions(*scans, pose, candidates.problem.prior.axis)):
        return replace(verification, status=Status.DEGENERATE, ceiling=_CEILING * min(least / _LEAST_EIGENVALUE, 1))
    passes_through = two_sided_violation(candidates.contacts)[best] > _MOST_VIOLATION
    if passes_through and verification.confidence > _CEILING and max(map(hidden_share, scans)) < _MOST_HIDDEN:
        return replace(verification, status=Status.UNCERTAIN, reason=_PASSES_THROUGH, ceiling=_CEILING)
    return None


def at_quick_level(candidates: Candidates) -> Verification:
    """It has too few candidates to choose among repeats, so a strong rival sends it on, even one that is ruled out."""
    verification = among_rivals(candidates)
    rivals = competing_poses(candidates, candidates.odds)[1:]
    if (candidates.odds[rivals] > _STRONG_RIVAL).any():
        return replace(verification, ceiling=min(verification.ceiling, _NOT_FINAL))
    return verification


def among_rivals(candidates: Candidates) -> Verification:
    """Without the poses that a conflict rules out. If several are left that fit alike, they share the confidence."""
    odds = candidates.odds
    rows = competing_poses(candidates, odds)
    if len(rows) == 1:
        return by_odds(candidates, odds)
    fits, ruled_out = fitting(candidates, rows)
    remaining, points = odds.copy(), coarse_surface(candidates.problem.source).points
    remaining[rows[fits][:1]] = odds.max()  # the evidence for a pose that is ruled out is as much for its equivalent
    for pose in candidates.refined.poses[rows[ruled_out]]:
        remaining[pose_distances(candidates.refined.poses, pose, points) < 2 * SAME_POSE] = -np.inf
    verification = by_odds(candidates, remaining)
    others = [int(row) for row in rows[fits] if row != verification.best]
    if not others:
        return verification
    share = min(verification.confidences.sum() / (1 + len(others)), _CEILING)
    confidences = verification.confidences.copy()
    confidences[others] = 0.999 * min(share, verification.confidence)
    return replace(
        verification, confidences=confidences, status=Status.AMBIGUOUS, ceiling=share, alternatives=tuple(others)
    )
