"""All the equivalent poses of a symmetric part, from the few that matches propose. Lengths are in support radii.

If one boss breaks the symmetry, a pose that is one tooth off fits better than all the others but the right one. So the
right one must be among them before any is ruled out. Symmetries form a group, so composing them finds the rest.
"""

import numpy as np

from desc3d.geometry import Indices, Points, Refinement, coarse_icp, coarse_surface, distinct_poses
from desc3d.interfaces import SAME_POSE
from desc3d_plugins.verifiers.learned.candidates import Candidates
from desc3d_plugins.verifiers.learned.contacts import INLIER, NEAR, SQUARED_RESIDUAL, count_contacts
from desc3d_plugins.verifiers.learned.rivals import MANY_PROBES, fewest_equivalent_inliers

_MOST_POSES, _MOST_GENERATORS = 160, 8
# Converged poses are different from this distance, which is less than a fine gear's pitch.
_APART = 0.12


def equivalent_poses(candidates: Candidates, best: int) -> Refinement:
    """Those of a pose that covers one scan, itself included; or none, if it has no other.

    Of any that are close enough to count as one candidate, only the one with the least residual is kept.
    """
    problem, contacts = candidates.problem, candidates.contacts[candidates.smaller]
    scans, points = (problem.source, problem.target), coarse_surface(problem.source).points
    poses = candidates.refined.poses[contacts[:, INLIER] > fewest_equivalent_inliers(contacts[best])]
    if len(distinct_poses(poses, points, 2 * SAME_POSE)) < 2:
        return candidates.refined[:0]
    found = _closure(candidates, poses)
    sums = count_contacts(*scans, found.poses, free_space=False, probes=MANY_PROBES).sum(0)
    found = found[np.argsort(sums[:, SQUARED_RESIDUAL] / (sums[:, NEAR] + 1), kind="stable")]
    return found[distinct_poses(found.poses, points, 2 * SAME_POSE)] if len(found) > 1 else found[:0]


def _closure(candidates: Candidates, poses: Points) -> Refinement:
    """Those (H, 4, 4) poses that cover the scan best, and all others that do so and that their symmetries generate."""
    problem = candidates.problem
    scans, points = (problem.source, problem.target), coarse_surface(problem.source).points

    def converged(poses: Points) -> tuple[Refinement, Points]:
        refined = coarse_icp(*scans, poses, 700, 15)
        return refined, count_contacts(*scans, refined.poses, free_space=False)[candidates.smaller]

    def new(poses: Points) -> Indices:
        rows = distinct_poses(np.concatenate([found.poses, poses]), points, _APART)
        return rows[rows >= len(found)] - len(found)

    def kept(refined: Refinement, contacts: Points) -> Refinement:
        refined = refined[(contacts[:, INLIER] > fewest) & problem.prior.allows(refined.poses)]
        return refined[new(refined.poses)]

    refined, contacts = converged(poses)
    fewest, found = fewest_equivalent_inliers(contacts[contacts[:, INLIER].argmax()]), refined[:0]
    found = fresh = kept(refined, contacts)
    generators = found.poses[1 : 1 + _MOST_GENERATORS] @ np.linalg.inv(found.poses[:1])
    while len(generators) and len(fresh) and len(found) < _MOST_POSES:
        poses = (generators[:, None] @ fresh.poses).reshape(-1, 4, 4)
        fresh = kept(*converged(poses[new(poses)][: _MOST_POSES - len(found)]))
        found += fresh
    return found
