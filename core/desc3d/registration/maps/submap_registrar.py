"""The registration pipeline, with a submap's stored features in place of the target's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from desc3d.geometry import Points, Scan
from desc3d.interfaces import FeaturePair, Level, Matches, Prior, Problem, ScanFeatures, Status, Verification
from desc3d.registration.estimate import Estimate
from desc3d.registration.extraction import feature_pair, scan_features
from desc3d.registration.maps.keypoints import query_levels
from desc3d.registration.maps.retrieval import Place
from desc3d.registration.maps.submaps import Submap
from desc3d.registration.registrar import Registrar

_MATCHES_A_KEYPOINT = 2
# Chance offers a large map's best places, which a verifier of pairs does not expect. So below this significance the
# odds fall, by this power of it.
_SIGNIFICANT, _POWER = 4.0, 3
_HOPELESS = 0.01
# Above this significance, so many of the submap's keypoints are evidence enough.
_OBVIOUS, _ENOUGH_KEYPOINTS = 8.0, 2000


class SubmapRegistrar(Registrar):
    """Its candidates include the poses that retrieved the place."""

    def __init__(self, registrar: Registrar, submap: Submap, place: Place) -> None:
        super().__init__(registrar.pipeline, seed=registrar.seed)
        self.submap, self.poses = submap, submap.poses_into(place.poses)
        self.features, count = submap.features, len(submap.features.positions)
        if place.significance > _OBVIOUS and count > _ENOUGH_KEYPOINTS:
            rows = np.arange(_ENOUGH_KEYPOINTS) * count // _ENOUGH_KEYPOINTS
            self.features = ScanFeatures(*(array[rows] for array in vars(submap.features).values()))
        self.odds_factor = min(place.significance / _SIGNIFICANT, 1) ** _POWER if place.support else 1.0

    def search(self, *arguments: Any, **options: Any) -> Iterator[tuple[Problem, Verification | None]]:
        """Most places are chance's, and are given up after the quick level."""
        for problem, verification in super().search(*arguments, **options):
            yield problem, verification
            if self.odds_factor < 1 and (verification is None or self._discounted(verification.confidence) < _HOPELESS):
                return

    def first_try(self, source: Scan, target: Scan) -> None:
        """A map's features are stored, at one level."""

    def detect(self, source: Scan, target: Scan, given: Matches | None = None) -> Iterable[Level | None]:
        if target is not self.submap.scan:  # a diagnosis has mirrored or scaled it
            return super().detect(source, target, given)
        return (Level(own, self.features.positions) for own in query_levels(self.pipeline, source))

    def focus(self, level: Level | None, earlier: Verification | None, prior: Prior) -> Level | None:
        return level

    def describe(self, source: Scan, target: Scan, level: Level | None) -> FeaturePair | None:
        if level is None or target is not self.submap.scan:
            return super().describe(source, target, level)
        return feature_pair(self.pipeline, scan_features(self.pipeline, source, level.source), self.features)

    def solve(self, problem: Problem) -> Points:
        assert problem.features is not None
        best = problem.matches[: _MATCHES_A_KEYPOINT * len(problem.features.source.positions)]
        poses = super().solve(replace(problem, matches=best))
        return np.concatenate([poses, self.poses]) if self.verifier.ranks else poses

    def finish(self, last: Problem | None, verification: Verification | None) -> Estimate:
        if verification and self.odds_factor < 1 and self._discounted(verification.confidence) < _HOPELESS:
            verification = None  # which spares the last checks
        estimate = super().finish(last, verification)
        confidence = self._discounted(estimate.confidence)
        if estimate.status == Status.ALIGNED and confidence < self.verifier.threshold:
            estimate = replace(estimate, status=Status.UNCERTAIN, reason=Status.UNCERTAIN.reason)
        alternatives = tuple((pose, min(own, confidence)) for pose, own in estimate.alternatives)
        return replace(estimate, confidence=confidence, alternatives=alternatives)

    def _discounted(self, confidence: float) -> float:
        return self.odds_factor * confidence / (1 - (1 - self.odds_factor) * confidence)
