"""Finding the factor between two clouds' scales, which may be any.

Each cloud's own support radius takes out its unit. What is left depends on how much of the scene each one covers, and
is searched on a ladder of radii, across whose steps descriptors still match.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from desc3d.geometry import Cloud, Points, Scan, count_voxels, fit_pose, make_pose, pick_radius, scale_of
from desc3d.geometry.voxels import capped
from desc3d.interfaces import TOLERANCE, Matches
from desc3d.pipelines.arguments import seeded
from desc3d.registration.registrar import Registrar
from desc3d.registration.similarity import similarity_icp
from desc3d.threads import parallel_map

# The ladder's step, and its rungs: how many steps larger the source's extent is than the target's.
_STEP, _RUNGS = 1.5, (0, -1, 1, -2, 2, -3, 3)
# On a rung, the solver tries these factors on so many of the best matches.
_FACTORS, _PROBED = 1.1 ** np.arange(-3, 4), 500
# Inliers in one voxel of this size count once. With so many, a factor is tried at once.
_VOXEL, _CONVINCING = 0.5, (10, 16)
# The levels that are probed and that confirm a factor; and how many factors then get all levels.
_LEVELS, _THOROUGH = 2, 2
# Two factors are one if their logs differ by less.
_SAME = 0.03


@dataclass(frozen=True)
class Scaling:
    """A `factor` for the source's coordinates; the `support` for it; and the `target` scan on which it was found."""

    factor: float
    support: int
    target: Scan | None = None


def scalings(
    registrar: Registrar, source: Cloud, target: Cloud, guessed: float | None, ends: Points | None
) -> Iterator[tuple[Scaling, int | None]]:
    """Factors, the likeliest first, each with the levels that it is worth. `ends` are (M, 2, 3) correspondences."""
    if guessed:
        yield Scaling(guessed, 0), _LEVELS
    if ends is not None:
        yield from ((Scaling(factor, 0), None) for factor in _length_ratios(ends))
    found: list[Scaling] = []
    tried: list[Scaling] = []
    for level, scaling in _probes(registrar, source, target) if registrar.pipeline.ready else ():
        found.append(scaling)
        if scaling.support >= _CONVINCING[level] and _is_new(scaling, tried):
            tried.append(scaling)
            yield scaling, _LEVELS
    tried = []
    for scaling in sorted(found, key=lambda each: -each.support):
        if len(tried) < _THOROUGH and _is_new(scaling, tried):
            tried.append(scaling)
            yield scaling, None


def scaled(cloud: Cloud, factor: float) -> Cloud:
    return cloud.moved(make_pose(factor * np.eye(3)))


def _is_new(scaling: Scaling, tried: list[Scaling]) -> bool:
    return all(abs(math.log(scaling.factor / other.factor)) > _SAME for other in tried)


def _probes(registrar: Registrar, source: Cloud, target: Cloud) -> Iterator[tuple[int, Scaling]]:
    clouds = capped(source), capped(target)
    radii, scans = parallel_map(lambda cloud: pick_radius([cloud]), clouds), dict[tuple[int, int], Scan]()

    def scan(side: int, steps: int) -> Scan:
        if (side, steps) not in scans:
            scans[side, steps] = registrar.pipeline.scan(clouds[side], radii[side] * _STEP**steps)
        return scans[side, steps]

    # Most pairs cover about as much, so the middle rung gets denser keypoints before the outer ones get any.
    order = [(0, 0), (0, -1), (0, 1), (1, 0), *((0, rung) for rung in _RUNGS[3:]), *((1, rung) for rung in _RUNGS[1:5])]
    for level, rung in order:
        # The larger one's radius shrinks, and beyond one step the smaller one's grows too.
        grown = abs(rung) // 2
        steps = (grown - abs(rung), grown)[:: 1 if rung > 0 else -1]
        ours, theirs = scan(0, steps[0]), scan(1, steps[1])
        for keypoints in islice(registrar.detect(ours, theirs), level, level + 1):
            matches = registrar.match(registrar.describe(ours, theirs, keypoints), None)[:_PROBED]
            support, pose = max((_similarity(registrar, matches, factor) for factor in _FACTORS), key=lambda x: x[0])
            if support:
                pose = similarity_icp(ours, theirs, pose)
                factor = scale_of(pose) * theirs.radius / ours.radius
                yield level, Scaling(factor, _support(matches, pose), theirs if theirs.cloud is target else None)


def _similarity(registrar: Registrar, matches: Matches, factor: float) -> tuple[int, Points]:
    """The solver's best pose at a factor, with the scale refitted to its inliers; and first its support."""
    pose = registrar.solver.solve(replace(matches, source=factor * matches.source), TOLERANCE, seeded(registrar.seed))
    if pose is None:
        return 0, np.eye(4)
    pose = pose @ make_pose(factor * np.eye(3))
    for _ in range(2):
        if len(inliers := matches[matches.residuals(pose) < TOLERANCE]) >= 4:
            factor = math.sqrt(inliers.target.var(0).sum() / (inliers.source.var(0).sum() + 1e-30)) or factor
            pose = fit_pose(factor * inliers.source, inliers.target) @ make_pose(factor * np.eye(3))
    return _support(matches, pose), pose


def _support(matches: Matches, pose: Points) -> int:
    """On the side where its inliers fill fewer voxels, so that shrinking one scan onto a spot gains nothing."""
    inliers = matches[matches.residuals(pose) < TOLERANCE]
    return min(count_voxels(side, _VOXEL) for side in (inliers.source, inliers.target))


def _length_ratios(ends: Points) -> list[float]:
    """The commonest ratios between the distances of two correspondences, which for any two inliers is the scale."""
    own = ends[:_PROBED]
    lengths = np.linalg.norm(own[:, None] - own, axis=3)[np.triu_indices(len(own), 1)]
    logs = np.sort(np.diff(np.log(lengths[(lengths > 0).all(1)]), axis=1)[:, 0])
    counts = logs.searchsorted(logs + _SAME / 3) - logs.searchsorted(logs - _SAME / 3)
    return [math.exp(logs[counts.argmax()])] if len(logs) else []
