"""A verifier that is fitted on simulated pairs."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field
from scipy.special import expit, softmax
from torch import Tensor

from desc3d.geometry import Points, Refinement, Scan, free_motions
from desc3d.interfaces import SAME_POSE, LearnedVerifier, Problem, TrainingSample, Verification
from desc3d_plugins.verifiers.learned.candidates import Candidates
from desc3d_plugins.verifiers.learned.contacts import count_contacts
from desc3d_plugins.verifiers.learned.features import GEOMETRIC, SIGNS, planar_log_odds
from desc3d_plugins.verifiers.learned.instances import INSTANCE_SIGNS, instance_features, instance_labels
from desc3d_plugins.verifiers.learned.labels import equivalent, label
from desc3d_plugins.verifiers.learned.network import Network
from desc3d_plugins.verifiers.learned.point_features import point_features
from desc3d_plugins.verifiers.learned.pointnet import PointNet, point_sample
from desc3d_plugins.verifiers.learned.restarts import OPTIMISM, better_minima
from desc3d_plugins.verifiers.learned.rivals import COVERED
from desc3d_plugins.verifiers.learned.support import matches_elsewhere
from desc3d_plugins.verifiers.learned.symmetries import equivalent_poses
from desc3d_plugins.verifiers.learned.verdict import among_rivals, at_quick_level, by_odds, objection_to

# The chance of sampling one more of the later levels, which are slow.
_SAMPLED_FURTHER = 0.25
# What a prior adds to the log odds, since it leaves chance fewer poses to choose from. A guess does so without
# descriptors, and with them.
_FOR_GUESS, _FOR_UP = (2.0, 3.0), 2.0
# A free scale gives chance more of them.
_FOR_SCALE = -2.0
_INSTANCES_A_STEP = 6000
# A wrong claim costs more than a doubt, so a pair with no right candidate counts this many times in the fit.
_NEGATIVE_WEIGHT = 2.0
# The PointNet scores the top K candidates of a level: when it verifies, and in a training sample.
_TOP_K, _TOP_K_IN_TRAINING = 16, 8
# On fewer training samples, it would overfit.
_FEWEST_SAMPLES = 3000
# The points of each scan that it reads: in its fit and at a quick level, and otherwise.
_FEW_POINTS, _MANY_POINTS = 192, 576
# Its share of the log odds falls to none between these ratios of the scans' areas. It doubts the right poses of real
# models in clutter, which fit less closely than simulated ones.
_POINTNET_SHARE, _UNEQUAL = 0.8, (4.0, 8.0)
# Between these confidences, ICP is restarted around the leading poses.
_IN_DOUBT = 0.03, 0.95


class Learned(LearnedVerifier):
    """Two networks give each pose its odds: one from sums over its matches and its overlap, and a PointNet from each
    point's residuals and free-space violations.

    The confidence is a pose's probability among all candidates and "none of these". Rules cap it for degenerate,
    symmetric and repeating scenes.
    """

    ranks = True
    reads_descriptors = True

    class Config(LearnedVerifier.Config):
        threshold: float = Field(0.8, ge=0.5, le=1, description="the confidence from which a pose is a success")
        instance_threshold: float = Field(0.5, gt=0, le=1, description="and from which `find` returns an instance")

    config: Config

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.network, self.geometric, self.threshold = Network(SIGNS), Network(SIGNS), config.threshold
        self.pointnet = PointNet()
        self.instance, self.instance_threshold = Network(INSTANCE_SIGNS), config.instance_threshold
        self.register_load_state_dict_pre_hook(_add_unfitted)  # type: ignore[no-untyped-call]

    @property
    def fitted(self) -> bool:
        return self.network.fitted

    @property
    def verifies_geometry(self) -> bool:
        return self.geometric.fitted

    @property
    def verifies_instances(self) -> bool:
        return self.instance.fitted

    def verify_instances(self, model: Scan, scene: Scan, candidates: Refinement) -> Points:
        return np.asarray(expit(self.instance.log_odds(instance_features(model, scene, candidates))))

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        scored = self._scored(Candidates.measured(problem, candidates))
        return by_odds(scored, scored.odds) if problem.thorough else at_quick_level(scored)

    def conclude(self, verification: Verification) -> Verification:
        verification = self._after_restarts(verification)
        candidates: Candidates = verification.state
        problem, pose = candidates.problem, candidates.refined.poses[verification.best]
        if objection := objection_to(candidates, verification):
            return objection
        # Copies of one scan would propose no second pose.
        if problem.features and candidates.coverage(verification.best) > COVERED:
            candidates = candidates.extended(problem.search(matches_elsewhere(problem.features, pose)))
            if equivalents := equivalent_poses(candidates, verification.best):
                candidates = candidates.superseded(equivalents, 2 * SAME_POSE)
        return among_rivals(candidates)

    def sample(self, problem: Problem, candidates: Refinement, truths: Points) -> tuple[TrainingSample, Verification]:
        measured = Candidates.measured(problem, candidates)
        right, near = label(problem.source, problem.target, measured.refined.poses, truths)
        support = np.log1p(measured.support[:, 0])
        is_clear = right.any() and support[right].max() > support[~near].max(initial=2) + 1
        stops = is_clear or (problem.earlier is not None and problem.rng.random() > _SAMPLED_FURTHER)
        confidences = np.ones(len(right)) if stops else softmax(support) / 2
        if len(truths):
            true_contacts = count_contacts(problem.source, problem.target, truths[:1], free_space=False)
            near |= equivalent(measured.contacts, np.array([*map(measured.coverage, range(len(near)))]), true_contacts)
        told = right | ~near  # neither a near miss nor an equivalent pose is to be learned as wrong
        sample = {"features": measured.features[told], "right": right[told]}
        if told.any() and not self.pointnet.fitted:
            rows = np.flatnonzero(told)
            merit = self.network.log_odds(measured.features[rows]) if self.network.fitted else support[rows]
            if right.any():  # the likeliest right one is always sampled
                merit[np.where(right[rows], merit, -np.inf).argmax()] = np.inf
            rows = rows[np.argsort(-merit, kind="stable")[:_TOP_K_IN_TRAINING]]
            sample |= point_sample(measured.point_features(rows, _FEW_POINTS), right[rows])
        return sample, Verification(problem, measured.refined, confidences, state=measured)

    def fit(self, samples: list[TrainingSample], seed: int) -> None:
        """The PointNet and the network for geometry alone read no descriptors, so those that are fitted stay."""
        if not samples:
            return
        self.network.fit(samples, seed, negative_weight=_NEGATIVE_WEIGHT)
        if not self.geometric.fitted:
            self.geometric.fit([each | {"features": GEOMETRIC * each["features"]} for each in samples], seed)
        if len(with_points := [each for each in samples if "point_right" in each]) >= _FEWEST_SAMPLES:
            self.pointnet.fit(with_points, seed)

    def sample_instances(self, model: Scan, scene: Scan, candidates: Refinement, truths: Points) -> TrainingSample:
        right, told = instance_labels(model, candidates.poses, truths)
        return {"features": instance_features(model, scene, candidates[told]), "right": right[told]}

    def fit_instances(self, samples: list[TrainingSample], seed: int) -> None:
        """Any number of a scene's candidates may be right, so each is a sample of its own."""
        rows = [{name: each[name][[n]] for name in each} for each in samples for n in range(len(each["right"]))]
        if rows:
            self.instance.fit(rows, seed, _INSTANCES_A_STEP)

    def _after_restarts(self, verification: Verification) -> Verification:
        """If the result is in doubt, with any better local minima near the leading poses."""
        candidates: Candidates = verification.state
        problem = candidates.problem
        in_doubt = problem.thorough and _IN_DOUBT[0] < verification.confidence < _IN_DOUBT[1]
        if not in_doubt or problem.prior.planar or not self._pointnet_share(candidates):
            return verification

        def log_odds(poses: Points) -> Points:
            return self.pointnet.log_odds(point_features(problem.source, problem.target, poses, True, _MANY_POINTS))

        if not (found := better_minima(problem, candidates.refined, candidates.odds, log_odds)):
            return verification
        scored = self._scored(candidates.superseded(found, SAME_POSE))
        odds = scored.odds - OPTIMISM * self._pointnet_share(scored)
        return by_odds(replace(scored, odds=odds), odds)

    def _scored(self, candidates: Candidates) -> Candidates:
        return replace(candidates, odds=self._log_odds(candidates))

    def _pointnet_share(self, candidates: Candidates) -> float:
        return float(np.interp(candidates.size_ratio, _UNEQUAL, [_POINTNET_SHARE, 0])) if self.pointnet.fitted else 0.0

    def _log_odds(self, candidates: Candidates) -> Points:
        problem = candidates.problem
        if problem.prior.planar:
            odds = planar_log_odds(problem, candidates.contacts)
        elif candidates.levels:
            odds = self._with_pointnet(candidates, self.network.log_odds(candidates.features))
        else:
            odds = self._with_pointnet(candidates, self.geometric.log_odds(GEOMETRIC * candidates.features))
        return odds + _prior_log_odds(candidates, candidates.refined.poses[odds.argmax()])

    def _with_pointnet(self, candidates: Candidates, odds: Points) -> Points:
        """A weighted mean of these log odds and the PointNet's. Those that it does not read get the lowest change."""
        if not (share := self._pointnet_share(candidates)):
            return odds
        rows = np.argsort(-odds, kind="stable")[:_TOP_K]
        count = _MANY_POINTS if candidates.problem.thorough else _FEW_POINTS
        own = share * (self.pointnet.log_odds(candidates.point_features(rows, count)) - odds[rows])
        changes = np.full(len(odds), own.min())
        changes[rows] = own
        return odds + changes


def _prior_log_odds(candidates: Candidates, best: Points) -> float:
    problem, prior = candidates.problem, candidates.problem.prior
    gain = _FOR_GUESS[bool(candidates.levels)] if prior.guess else _FOR_UP * (prior.up is not None and not prior.planar)
    if prior.scaling and not prior.guess:
        return _FOR_SCALE
    # Where the surfaces can slide, the wrong poses lie as near the prior as the right one.
    return gain if gain and not len(free_motions(problem.source, problem.target, best, prior.axis)) else 0.0


def _add_unfitted(verifier: Learned, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A model that lacks any of the further networks gets one that is not fitted."""
    if f"{prefix}network.first" in state:
        for name, tensor in verifier.state_dict().items():
            state.setdefault(prefix + name, tensor.new_zeros(tensor.shape))
