"""A verifier that is fitted on simulated pairs."""

from typing import Any

import numpy as np
from scipy.special import softmax

from desc3d.geometry import Mask, Points, Refinement, Scan, coarse_surface, denoised_eigenvalue, distinct_poses, move
from desc3d.interfaces import SAME_POSE, TOLERANCE, LearnedVerifier, Problem, Status, Verification
from desc3d_plugins.verifiers.learned.candidates import Candidates
from desc3d_plugins.verifiers.learned.contacts import INLIER, OVERLAP, count_contacts, two_sided_violation
from desc3d_plugins.verifiers.learned.network import Network, TrainingSample
from desc3d_plugins.verifiers.learned.support import matches_elsewhere

# In training, a pose is right if it is this near the truth on the overlap, in support radii and in degrees.
_RIGHT, _RIGHT_DEGREES = 0.3, 7
# The chance of sampling one more of the later levels, which are slow.
_SAMPLED_FURTHER = 0.55
# With a smaller Hessian eigenvalue, the shared surfaces can slide along each other. Noise inflates it, so a scan that
# is mostly covered, and has little else to be placed by, must also pass with the noise taken out.
_LEAST_EIGENVALUE, _LEAST_DENOISED, _MOSTLY = 0.002, 0.0005, 0.6
# A scan that is covered this far is searched for a second pose, which is as good if it has this share of the inliers.
_COVERED, _AS_GOOD = 0.85, 0.95
# Parts that look alike may match well, yet leave this much of the rest passing through the other scan.
_MOST_VIOLATION = 0.1


class Learned(LearnedVerifier):
    """A small network gives each pose its odds, from its matches, the overlap's residuals and free-space violations.

    The confidence is a pose's probability among all candidates and "none of these". Rules cap it for degenerate and
    symmetric scenes.
    """

    ranks = True
    reads_descriptors = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.network = Network()

    @property
    def fitted(self) -> bool:
        return self.network.fitted

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        measured = Candidates.measured(problem, candidates)
        *_, none = probabilities = softmax(np.append(self.network.log_odds(measured.features()), 0))
        best = int(probabilities[:-1].argmax())
        rivals = 1 - none - probabilities[best]
        status, ceiling = _objection(measured, best) or (Status.NO_OVERLAP if none > rivals else Status.AMBIGUOUS, 1.0)
        return Verification(problem, measured.refined, probabilities[:-1], status, ceiling=ceiling, state=measured)

    def sample(self, problem: Problem, candidates: Refinement, truth: Points | None) -> tuple[Any, Verification]:
        measured = Candidates.measured(problem, candidates)
        right = _are_right(problem.source, problem.target, measured.refined.poses, truth)
        support = np.log1p(measured.support[:, 0])
        is_clear = right.any() and support[right].max() > support[~right].max(initial=2) + 1
        stops = is_clear or (problem.earlier is not None and problem.rng.random() > _SAMPLED_FURTHER)
        stand_in = Verification(problem, measured.refined, np.full(len(right), float(stops)), state=measured)
        return TrainingSample(measured.features(), right), stand_in

    def fit(self, samples: list[Any], seed: int) -> None:
        if samples:
            self.network.fit(samples, seed)


def _objection(candidates: Candidates, best: int) -> tuple[Status, float] | None:
    """A cause, if there is one, to cap the confidence whatever the odds, and that cap."""
    source, target, pose = candidates.problem.source, candidates.problem.target, candidates.refined.poses[best]
    least, coverage = candidates.refined.eigenvalues[best, 0], candidates.coverage(best)
    if least < _LEAST_EIGENVALUE or (
        coverage > _MOSTLY and denoised_eigenvalue(source, target, pose) < _LEAST_DENOISED
    ):
        return Status.DEGENERATE, 0.45 * min(least / _LEAST_EIGENVALUE, 1)
    if two_sided_violation(candidates.contacts)[best] > _MOST_VIOLATION:
        return Status.NO_OVERLAP, 0.4
    if coverage > _COVERED and _has_twin(candidates, best):
        return Status.AMBIGUOUS, 0.25
    return None


def _has_twin(candidates: Candidates, best: int) -> bool:
    """Whether another pose fits as well, as with a symmetric object. Copies of one scan would not propose it."""
    problem, pose, side = candidates.problem, candidates.refined.poses[best], candidates.smaller
    assert problem.features is not None
    found = problem.search(matches_elsewhere(problem.features, pose)).poses
    contacts = np.concatenate([candidates.contacts, count_contacts(problem.source, problem.target, found, False)], 1)
    poses = np.concatenate([pose[None], candidates.refined.poses, found])
    rows = distinct_poses(poses, coarse_surface(problem.source).points, 2 * SAME_POSE)[1:] - 1
    overlapping, inliers = contacts[side, best, [OVERLAP, INLIER]]
    # Among few points, two counts differ this much by chance.
    chance = 2 * np.sqrt(inliers * (1 - inliers / overlapping))
    return bool(np.any(contacts[side, rows, INLIER] > _AS_GOOD * inliers - chance))


def _are_right(source: Scan, target: Scan, poses: Points, truth: Points | None) -> Mask:
    if truth is None:
        return np.zeros(len(poses), np.bool_)
    points = coarse_surface(source).points[::8]
    shared = points[target.tree.query(move(points, truth))[0] < TOLERANCE]
    gaps = (poses - truth)[:, :3] @ np.c_[shared, np.ones(len(shared))].T
    cosines = (np.einsum("hij,ij->h", poses[:, :3, :3], truth[:3, :3]) - 1) / 2
    return np.asarray(
        (np.square(gaps).sum((1, 2)) < _RIGHT**2 * len(shared)) & (cosines > np.cos(np.radians(_RIGHT_DEGREES)))
    )
