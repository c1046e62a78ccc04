"""Multi-start ICP around a doubtful pose, judged by the verifier.

A small or drifting overlap has several local minima close together, and ICP's own cost does not tell which is right.
"""

from collections.abc import Callable

import numpy as np

from desc3d.geometry import Motions, Points, Refinement, coarse_icp, overlapping
from desc3d.interfaces import Problem

# How far each start is from the pose, in support radii.
_PERTURBATION = 0.6
# The best of many noisy scores is optimistic, so it must be higher by this much, in log odds.
_LEAST_GAIN = 0.5


def better_minimum(problem: Problem, own: Refinement, log_odds: Callable[[Points], Points]) -> Refinement:
    """One pose near the one in `own`, to which `log_odds` of (H, 4, 4) poses gives clearly more; or none."""
    scans, pose = (problem.source, problem.target), own.poses[0]
    motions, directions = Motions.around(overlapping(*scans, pose)[0]), np.linalg.eigh(own.information[0])[1].T
    starts = [motions.pose(_PERTURBATION * direction) @ pose for direction in (*directions, *-directions)]
    found = coarse_icp(*scans, np.array(starts), 700, 15)
    found = own + found[problem.prior.allows(found.poses)]
    odds = log_odds(found.poses)
    return found[[odds.argmax()] if odds.max() > odds[0] + _LEAST_GAIN else []]
