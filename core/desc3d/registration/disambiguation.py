"""Deciding a pose that the geometry leaves open, by colour or else by the caller's guess."""

from dataclasses import replace

import numpy as np

from desc3d.geometry import Attribute, Motions, Points, coarse_surface, inverse, overlap_of, pose_distances
from desc3d.geometry.free_space import count_violations
from desc3d.geometry.overlap import free_motions, ghosting_share, weak_motions
from desc3d.geometry.photometric import has_brightness, shared_channel
from desc3d.interfaces import SAME_POSE, Problem, Refiner, Status
from desc3d.registration.colour import colour_candidates, colour_fit, compared_at, winner
from desc3d.registration.estimate import Estimate

# Surfaces that are free to slide must at least meet: on this share of one scan, with little ghosting.
_LEAST_OVERLAP, _MOST_GHOSTING = 0.25, 0.03
# For a guess to hold them, at most this share of the points in view may violate free space.
_MOST_VIOLATION = 0.02
# Of several poses, a guess picks one that is this many times nearer than the next.
_NEARER = 2.5


def disambiguated(estimate: Estimate, refiner: Refiner, threshold: float) -> Estimate:
    """A success, with at least the `threshold` as its confidence, if one pose is left. Otherwise it is unchanged."""
    problem = estimate.problem
    if problem is None or estimate.pose is None or estimate.status == Status.ALIGNED:
        return estimate
    scans = problem.source, problem.target
    is_open = has_brightness(*scans) and (
        estimate.status == Status.AMBIGUOUS or len(weak_motions(*scans, estimate.pose))
    )
    channel = shared_channel(*scans) if refiner.uses_colour and is_open else None
    if estimate.status == Status.AMBIGUOUS:
        poses = [estimate.pose, *(pose for pose, _ in estimate.alternatives)]
        chosen = _chosen(problem, channel, poses) if estimate.total_confidence >= threshold else None
        if chosen is not None:
            return estimate.aligned(chosen, estimate.total_confidence)
    start = held_by_guess(problem, estimate.pose, _free(problem, estimate.pose))
    for fits in colour_candidates(problem, channel, start) if channel and len(weak_motions(*scans, start)) else ():
        if channel and (best := winner([fit for fit in fits if _meets(problem, fit.pose)], problem.source)):
            weak = weak_motions(problem.source, problem.target, best.pose)
            best = colour_fit(problem.source, problem.target, channel, best.pose, weak)
            left = len(_free(problem, best.pose).without(best.constrained(weak)))
            if best.agrees and (problem.prior.guess or not left):
                return replace(
                    estimate.aligned(best.pose, max(best.comparison.correlation, threshold)), held=left, by_colour=True
                )
    is_held = problem.prior.guess and estimate.status == Status.DEGENERATE
    if is_held and _meets(problem, start) and not _passes_through(problem, start):
        return replace(estimate.aligned(start, threshold), held=max(len(_free(problem, start)), 1))
    return estimate


def held_by_guess(problem: Problem, pose: Points, free: Motions) -> Points:
    """The pose, put back to any guess along the free motions."""
    for _ in range(3 if len(free) else 0):  # rotations and translations do not commute
        if problem.prior.guess:
            pose = free.pose(free.step(problem.prior.guess.pose @ np.linalg.inv(pose))) @ pose
    return pose


def _free(problem: Problem, pose: Points) -> Motions:
    return free_motions(problem.source, problem.target, pose, problem.prior.axis)


def _chosen(problem: Problem, channel: Attribute | None, poses: list[Points]) -> Points | None:
    if channel and (best := winner(compared_at(problem, channel, poses), problem.source)):
        return best.pose
    if (guess := problem.prior.guess) is None or guess.stated or len(poses) < 2:
        return None
    if len(weak_motions(problem.source, problem.target, poses[0])):  # they are stops along one slide
        return None
    distances = pose_distances(np.array(poses), guess.pose, coarse_surface(problem.source).points)
    first, second = np.sort(distances)[:2]
    return poses[int(distances.argmin())] if second > max(_NEARER * first, SAME_POSE) else None


def _passes_through(problem: Problem, pose: Points) -> bool:
    """Whichever side of its surfaces each scan's sensor was on."""
    sides = (problem.source, problem.target, pose), (problem.target, problem.source, inverse(pose))
    counts = np.array([count_violations(own, other, moving[None])[0] for own, other, moving in sides])
    return bool(counts[:, :2].min(1).sum() > _MOST_VIOLATION * counts[:, 2].sum())


def _meets(problem: Problem, pose: Points) -> bool:
    source, target = problem.source, problem.target
    overlap = max(overlap_of(source, target, pose), overlap_of(target, source, inverse(pose)))
    return overlap > _LEAST_OVERLAP and ghosting_share(source, target, pose) < _MOST_GHOSTING
