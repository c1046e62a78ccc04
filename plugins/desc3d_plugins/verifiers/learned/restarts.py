"""Multi-start ICP around doubtful poses, judged by the verifier.

A small or drifting overlap has several local minima close together, and ICP's own cost does not tell which is right.
"""

from collections.abc import Callable

import numpy as np

from desc3d.geometry import Motions, Points, Refinement, coarse_icp, overlapping
from desc3d.interfaces import Problem

# From (H, 4, 4) poses to their (H,) log odds.
type _Scorer = Callable[[Points], Points]

# At most so many poses are restarted, whose log odds lag the best one's by less than the second number.
_MOST_RESTARTED, _MOST_LAG = 4, 2.0
# How far each start is from the pose, in support radii.
_PERTURBATION = 0.6
# The best of many noisy scores is too high by about this much, in log odds.
OPTIMISM = 0.5


def better_minima(problem: Problem, poses: Refinement, odds: Points, log_odds: _Scorer) -> Refinement:
    """Near each pose that leads in the (H,) log `odds`, any one to which `log_odds` gives clearly more."""
    rows = np.argsort(-odds, kind="stable")[:_MOST_RESTARTED]
    rows = rows[odds[rows] > odds.max() - _MOST_LAG]
    return sum((_better_minimum(problem, poses[[row]], log_odds) for row in rows), poses[:0])


def _better_minimum(problem: Problem, own: Refinement, log_odds: _Scorer) -> Refinement:
    """It starts each way along each eigenvector of the Hessian."""
    scans, pose = (problem.source, problem.target), own.poses[0]
    motions, directions = Motions.around(overlapping(*scans, pose)[0]), np.linalg.eigh(own.information[0])[1].T
    starts = [motions.pose(_PERTURBATION * direction) @ pose for direction in (*directions, *-directions)]
    found = coarse_icp(*scans, np.array(starts), 700, 15)
    found = own + found[problem.prior.allows(found.poses)]
    odds = log_odds(found.poses)
    return found[[odds.argmax()] if odds.max() > odds[0] + OPTIMISM else []]
