"""What speaks for and against a pose, as the numbers that the network reads.

Stored models hold a network that was fitted to exactly these, so a change here needs a migration.
"""

import numpy as np

from desc3d.geometry import NO_RANGE_IMAGE, Points, Refinement, coarse_surface, range_image
from desc3d.interfaces import Problem
from desc3d_plugins.verifiers.learned import contacts as kinds

# How many columns speak for a pose, how many against it, and how many only tell the circumstances.
FOR, AGAINST, NEUTRAL = 18, 12, 2


def pose_features(problem: Problem, refined: Refinement, counts: Points, support: Points) -> Points:
    """(H, FOR + AGAINST + NEUTRAL), mostly logs of counts and of shares. Neither scan has a special role."""
    scans, free_space = (problem.source, problem.target), problem.thorough
    sizes = np.array([[len(coarse_surface(scan).points)] for scan in scans])
    both, overlapping = counts.mean(0), counts[..., kinds.OVERLAP].mean(0) + 5
    inliers, leading, voxels, matches, paired, odds, above, below = support.T
    sensors = [(range_image(scan) if free_space else NO_RANGE_IMAGE).sensor for scan in scans]
    baseline = np.linalg.norm(refined.poses[:, :3] @ np.append(sensors[0], 1) - sensors[1], axis=1)
    speaking_for = [
        *np.log1p([inliers, leading, voxels, above, overlapping]),
        np.log((inliers + 1) / (paired + 5)),
        odds / (paired + 5),
        above / (paired + 5),
        np.log((counts[..., kinds.OVERLAP] + 5) / sizes).max(0),
        *(both[:, [kinds.INLIER, kinds.LOOSE_INLIER]].T / overlapping),
        np.log((both[:, kinds.BOTH_CURVED] + 2) / overlapping),
        *np.log(refined.eigenvalues[:, :3].T + 1e-3),
        # How far each stands behind the best of its kind.
        *(np.log((each + 2) / (each.max() + 2)) for each in (leading, voxels, above)),
    ]
    violation = np.log((both[:, [kinds.IN_FRONT, kinds.FAR_IN_FRONT]].T + 2) / overlapping + 0.005)
    of_view = np.log((counts[..., kinds.IN_FRONT] + 1) / (counts[..., kinds.IN_VIEW] + 20) + 0.003)
    speaking_against = [
        below / (paired + 5),
        *np.log((both[:, [kinds.OFF_PLANE, kinds.ONE_CURVED]].T + 2) / overlapping),
        np.log((both[:, kinds.OFF_FLAT] + 2) / (both[:, kinds.ON_FLAT] + 10)),
        np.log(np.maximum(refined.residuals, 1e-9)),
        *(free_space * (violation + 3)),
        *(free_space * (np.sort(of_view, 0) + 3)),
        free_space * (violation[0] - np.median(violation[0])),
        free_space * (np.log(kinds.two_sided_violation(counts) + 0.005) + 3),
        free_space * np.exp(-baseline),  # a scanner's rings and blind spot match themselves
    ]
    circumstances = [np.log(np.maximum(matches, 1)), np.full(len(baseline), float(free_space))]
    return np.stack([*speaking_for, *speaking_against, *circumstances], 1)
