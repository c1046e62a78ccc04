"""What speaks for and against a pose, as the numbers that the network reads.

Stored models hold networks that were fitted to the leading columns, so new ones go at the end and none may change.
"""

from dataclasses import dataclass

import numpy as np

from desc3d.geometry import Points, Refinement, coarse_surface
from desc3d.interfaces import Problem
from desc3d_plugins.verifiers.learned import contacts as kinds
from desc3d_plugins.verifiers.learned.scan_evidence import scan_evidence

# Whether each column speaks for a pose (1) or against it (-1), or only tells the circumstances (0).
SIGNS = np.repeat([1, -1, 0, 1, -1, 0, 1, -1], [18, 12, 2, 14, 7, 6, 5, 5])
# The columns that need neither descriptors nor other candidates.
GEOMETRIC = np.isin(np.arange(len(SIGNS)), np.r_[4, 8:15, 19:27, 28, 29, 31:37, 46:49, 52:59])
_SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])


@dataclass(frozen=True)
class Circumstances:
    """Of each scan: the size of its coarse surface, its sensor, its `hidden_share` and its median surface variation."""

    free_space: bool
    sizes: Points
    sensors: Points
    hidden: Points
    roughness: Points

    @classmethod
    def of(cls, problem: Problem) -> "Circumstances":
        scans = [scan_evidence(scan, problem.thorough) for scan in (problem.source, problem.target)]
        own = [(len(scan.surface.points), scan.image.sensor, scan.hidden, scan.roughness) for scan in scans]
        return cls(problem.thorough, *map(np.array, zip(*own, strict=True)))


def pose_features(given: Circumstances, refined: Refinement, counts: Points, support: Points) -> Points:
    """(H, len(SIGNS)), mostly logs of counts and of shares. Neither scan has a special role."""
    groups = _absolute(given, refined, counts, support), _relative(given, counts, support), _structural(given, counts)
    return np.stack([column for group in groups for column in group], 1)


def planar_log_odds(problem: Problem, counts: Points) -> Points:
    """(H,), for 2D scans, which the network has not met: a logistic rule that was fitted on 300 simulated pairs."""
    both, fewest = counts.mean(0), min(len(coarse_surface(scan).points) for scan in (problem.source, problem.target))
    overlapping = both[:, kinds.OVERLAP] + 20
    share, violation = np.minimum(overlapping / fewest, 1), (both[:, kinds.IN_FRONT] + 9) / overlapping
    return np.asarray(11.6 * np.log(share) - 1.73 * np.log(violation) + 5.0)


def _absolute(given: Circumstances, refined: Refinement, counts: Points, support: Points) -> list[Points]:
    """With tolerances in support radii."""
    both, overlapping, free_space = counts.mean(0), counts[..., kinds.OVERLAP].mean(0) + 5, given.free_space
    inliers, leading, voxels, matches, paired, odds, above, below = support.T
    baseline = np.linalg.norm(refined.poses[:, :3] @ np.append(given.sensors[0], 1) - given.sensors[1], axis=1)
    speaking_for = [
        *np.log1p([inliers, leading, voxels, above, overlapping]),
        np.log((inliers + 1) / (paired + 5)),
        odds / (paired + 5),
        above / (paired + 5),
        np.log((counts[..., kinds.OVERLAP] + 5) / given.sizes[:, None]).max(0),
        *(both[:, [kinds.INLIER, kinds.LOOSE_INLIER]].T / overlapping),
        np.log((both[:, kinds.BOTH_CURVED] + 2) / overlapping),
        *np.log(refined.eigenvalues[:, :3].T + 1e-3),
        # How far each stands behind the best of its kind.
        *(np.log((each + 2) / (each.max() + 2)) for each in (leading, voxels, above)),
    ]
    violation = np.log((both[:, [kinds.IN_FRONT, kinds.FAR_IN_FRONT]].T + 2) / overlapping + 0.005)
    speaking_against = [
        below / (paired + 5),
        *np.log((both[:, [kinds.OFF_PLANE, kinds.ONE_CURVED]].T + 2) / overlapping),
        np.log((both[:, kinds.OFF_FLAT] + 2) / (both[:, kinds.ON_FLAT] + 10)),
        np.log(np.maximum(refined.residuals, 1e-9)),
        *(free_space * (violation + 3)),
        *(free_space * np.sort(_violation_in_view(counts), 0)),
        free_space * (violation[0] - np.median(violation[0])),
        free_space * (np.log(kinds.two_sided_violation(counts) + 0.005) + 3),
        free_space * np.exp(-baseline),  # a scanner's rings and blind spot match themselves
    ]
    circumstances = [np.log(np.maximum(matches, 1)), np.full(len(baseline), float(free_space))]
    return [*speaking_for, *speaking_against, *circumstances]


def _relative(given: Circumstances, counts: Points, support: Points) -> list[Points]:
    """Beside the scans' own noise, and beside the other candidates, which show what chance gives in this pair."""
    both = counts.mean(0)
    overlapping, near = both[:, kinds.OVERLAP] + 5, both[:, kinds.NEAR] + 10
    inliers, leading, _, _, paired, odds, above, _ = support.T
    agreement = [
        *_normal_signal(both),
        _variation_correlation(counts),
        both[:, kinds.WITHIN_NOISE] / near,
        overlapping / near,
    ]
    evidence = [*np.log1p([inliers, leading, above]), odds / (paired + 5)]
    conflicts = np.log((both[:, [kinds.BEYOND_NOISE, kinds.OFF_PLANE]].T + 2) / overlapping)
    # Free space means most in the scan that had one viewpoint. The source's points meet the target's range image.
    trust = np.exp(-20 * given.hidden[::-1, None])
    violation = given.free_space * (_violation_in_view(counts) * trust).sum(0) / trust.sum()
    against = [conflicts[0], violation, violation * trust.max()]
    circumstances = (
        abs(np.log(given.sizes[0] / given.sizes[1])),
        np.log(given.sizes.min()),
        *np.sort(given.hidden),
        *np.log(np.sort(given.roughness) + 1e-3),
    )
    return [
        *agreement,
        *_above_median([*agreement, *evidence]),
        *against,
        *_above_median([*conflicts, violation]),
        np.log((both[:, kinds.BEYOND_NOISE] + 2) / (both[:, kinds.BOTH_CURVED] + 5)),
        *(np.full(len(both), each) for each in circumstances),
    ]


def _structural(given: Circumstances, counts: Points) -> list[Points]:
    """From the dominant planes, and from the side on which each sensor stood."""
    both = counts.mean(0)

    def share(kind: int, whole: Points) -> Points:
        return np.asarray(np.log((both[:, kind] + 2) / whole + 0.003))

    overlapping, every = both[:, kinds.OVERLAP] + 5, both[:, kinds.ALL]
    off_planes = both[:, kinds.NONPLANAR_INLIER] + both[:, kinds.NONPLANAR_OUTLIER] + 10
    sided = both[:, kinds.SAME_SIDE] + both[:, kinds.OPPOSITE_SIDES] + 10
    by_sensors = [
        share(kinds.OPPOSITE_SIDES, sided),
        np.exp(-8 * given.hidden.max()) * both[:, kinds.OPPOSITE_SIDES] / sided,
        share(kinds.FACING_IN_FRONT, both[:, kinds.FACING_IN_VIEW] + 10),
    ]
    return [
        np.log(both[:, kinds.NONPLANAR_INLIER] + 3),
        share(kinds.NONPLANAR_INLIER, off_planes),
        share(kinds.CLOSE_NONPLANAR_INLIER, off_planes),
        share(kinds.NONPLANAR_INLIER, overlapping),
        share(kinds.EXTENDS_PLANE, every),
        share(kinds.BEYOND_BOUNDS, every),
        share(kinds.WEIGHTED_BEYOND_BOUNDS, every),
        *(given.free_space * each for each in by_sensors),
    ]


def _above_median(rows: list[Points]) -> Points:
    return np.asarray(np.array(rows) - np.median(rows, axis=1, keepdims=True))


def _violation_in_view(counts: Points) -> Points:
    return np.asarray(np.log((counts[..., kinds.IN_FRONT] + 1) / (counts[..., kinds.IN_VIEW] + 20) + 0.003) + 3)


def _normal_signal(both: Points) -> Points:
    """(2, H): the log of what the normals share over what they do not, along the two axes that they span least."""
    shared, unshared = (both[:, first + _SYMMETRIC] for first in (kinds.SHARED_NORMAL, kinds.UNSHARED_NORMAL))
    signal, axes = np.linalg.eigh(shared)
    noise = np.einsum("hia,hij,hja->ha", axes, unshared, axes)
    floor = 0.1 + 1e-4 * both[:, [kinds.OVERLAP]]
    return np.asarray(np.log((signal + floor) / (noise + floor))[:, :2].T)


def _variation_correlation(counts: Points) -> Points:
    """(H,): whether the surfaces bend in the same places."""
    sums = counts[..., kinds.VARIATION : kinds.VARIATION + 5] / np.maximum(counts[..., [kinds.OVERLAP]], 1)
    u, v, uu, vv, uv = np.moveaxis(sums, 2, 0)
    correlation = (uv - u * v) / np.sqrt((uu - u * u + 1e-4) * (vv - v * v + 1e-4))
    return np.asarray((correlation * counts[..., kinds.OVERLAP] / (counts[..., kinds.OVERLAP] + 30)).mean(0))
