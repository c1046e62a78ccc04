"""The last step for a pair: its pose at full precision, and the covariance. Lengths are in support radii."""

from dataclasses import replace

import numpy as np

from desc3d.geometry import DENSE_PAIR, Fit, Motions, Points
from desc3d.geometry.covisibility import covisible
from desc3d.geometry.overlap import is_scale_free, split_motions, weak_motions
from desc3d.geometry.photometric import has_brightness, shared_channel
from desc3d.interfaces import Problem, Refiner, Status
from desc3d.registration.colour import colour_fit
from desc3d.registration.disambiguation import held_by_guess
from desc3d.registration.estimate import Estimate
from desc3d.registration.planar import flattened

# How many times less is known of a motion that looks free, in a pose that is a success all the same.
_NOISY = 5
# No pose is known better than this, even of two copies of one cloud.
_LEAST_DEVIATION = 1e-6
# Planar scans are taken to stay in their plane to within this.
_FIXED = 1e-5
# A scale that is known no better than this is no success, and this is then the confidence.
_MOST_SCALE_DEVIATION, _DOUBTFUL = 0.02, 0.45
_FREE_SCALE = "the shared surfaces fit at any scale, as a corner does; include an object that both scans show"


def fitted(estimate: Estimate, refiner: Refiner | None) -> Estimate:
    """With its covariance. Without a refiner, or without success, the pose stays as it is."""
    problem, pose = estimate.problem, estimate.pose
    if problem is None or pose is None:
        return estimate
    source, target, prior = problem.source, problem.target, problem.prior
    constrained, free = split_motions(source, target, pose, prior.axis, prior.scaling)
    if (
        estimate.status == Status.ALIGNED
        and prior.scaling
        and not prior.guess
        and is_scale_free(source, target, pose, prior.axis)
    ):
        estimate = _without_scale(estimate)
    is_aligned, covariance = estimate.status == Status.ALIGNED, _floor(free, prior.planar)
    allowed, refiner = constrained.joined(free), refiner if is_aligned else None
    if is_aligned and refiner and refiner.uses_colour and (coloured := _by_colour(problem, pose)):
        pose, textured, own = coloured
        allowed, free, covariance = allowed.without(textured), free.without(textured), covariance + own
    noisy = free.without(free)
    if is_aligned and not estimate.held:  # the verifier found them constrained, if weakly
        noisy, free = free, noisy
    if is_aligned:
        pose = held_by_guess(problem, pose, free)
    constrained = allowed.without(free)
    fit = _concluded(problem, pose, constrained, refiner) if refiner else Fit.evaluated(source, target, pose)
    # Along those, most of the Hessian is the normals' noise.
    among = constrained.basis.T @ noisy.basis
    widening = np.eye(len(constrained)) + (_NOISY - 1) * among @ among.T
    covariance += constrained.at_origin(widening @ fit.covariance(constrained) @ widening)
    covariance += free.at_origin(_unknown(problem, free))
    if is_aligned and prior.scaling and not estimate.held and covariance[6, 6] > _MOST_SCALE_DEVIATION**2:
        estimate = _without_scale(estimate)
    return replace(estimate, pose=fit.pose, covariance=covariance, held=len(free) if is_aligned else 0)


def _without_scale(estimate: Estimate) -> Estimate:
    return replace(estimate, confidence=_DOUBTFUL, status=Status.DEGENERATE, reason=_FREE_SCALE)


def _concluded(problem: Problem, pose: Points, motions: Motions, refiner: Refiner) -> Fit:
    scans = problem.source, problem.target
    # Locating the sensors would slow an easy, sparse pair, whose views are alike.
    is_known = any(scan.cloud.viewpoint is not None or scan.cloud.normals is not None for scan in scans)
    if motions.are_rigid and (is_known or problem.thorough or sum(len(scan.cloud) for scan in scans) > DENSE_PAIR):
        culled = covisible(*scans, pose)
        if culled != scans:
            scans, pose = culled, refiner.refine(*culled, pose[None]).poses[0]
    fit = refiner.conclude(*scans, pose, motions, problem.thorough and not problem.prior.planar)
    return replace(fit, pose=flattened(fit.pose)) if problem.prior.planar else fit


def _by_colour(problem: Problem, pose: Points) -> tuple[Points, Motions, Points] | None:
    """The pose, the motions that brightness fixes, and their covariance; or None if it fixes none."""
    scans = problem.source, problem.target
    if (
        not has_brightness(*scans)
        or not len(weak := weak_motions(*scans, pose))
        or not (channel := shared_channel(*scans))
    ):
        return None
    fit = colour_fit(*scans, channel, pose, weak)
    if not len(textured := fit.constrained(weak)):
        return None
    pose = textured.pose(textured.step(fit.pose @ np.linalg.inv(pose))) @ pose
    return pose, textured, textured.at_origin(Fit(fit.pose, fit.comparison.residuals()).covariance(textured))


def _floor(motions: Motions, planar: bool) -> Points:
    rigid = replace(motions, basis=np.eye(7)[:, :6])
    return rigid.at_origin((_FIXED if planar else _LEAST_DEVIATION) ** 2 * np.eye(6))


def _unknown(problem: Problem, free: Motions) -> Points:
    """(K, K): a free motion is known to half of the guess's limits, or else only to the overlap's size."""
    guess, deviations = problem.prior.guess, np.full(7, free.extent)
    if guess:
        deviations[:3], deviations[3:6] = guess.angle * free.extent / 2, guess.distance / 2
    return np.asarray(free.basis.T * deviations**2 @ free.basis)
