"""Locating a scan in a map: retrieve the likely places, and register it with the submap at each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from desc3d.geometry import Cloud, Points, Scan, distinct_poses, pick_radius, pose_distances
from desc3d.interfaces import Prior, Status
from desc3d.registration.alignment import Attempt, checked_attempts, cut_short, unchecked
from desc3d.registration.estimate import Estimate
from desc3d.registration.extraction import scan_features
from desc3d.registration.maps.contents import Contents
from desc3d.registration.maps.keypoints import query_levels
from desc3d.registration.maps.retrieval import SAME_PLACE, Place, index_for, places
from desc3d.registration.maps.submap_registrar import SubmapRegistrar
from desc3d.registration.maps.submaps import overlapped_keyframes, reach_of, submap, submap_near
from desc3d.registration.priors import Known
from desc3d.registration.registrar import Registrar

# Places verified at each level; and the least significance for that, as a share of the best one's and in itself.
_MOST_PLACES, _RIVAL, _LEAST_SIGNIFICANCE = 3, 0.6, 1.3
_FEW_KEYPOINTS = 300
_AMBIGUOUS = 0.45
# Radii further apart than this factor do not suit each other.
_MISMATCH = 3.0
_NOWHERE = "no place of the map fits the scan; check that it was taken there, and in the same unit"
_REPEATS = "ambiguous: several places of the map fit; choose among the alternatives, or give an initial pose"
_NOT_NEAR = "no place near the initial pose fits the scan; check that it is from scan to map, or widen `within`"


@dataclass(frozen=True)
class Localisation:
    """A scan in the map's unit, and what else the caller knows."""

    registrar: Registrar
    cloud: Cloud
    contents: Contents
    known: Known

    def attempts(self) -> Iterator[Attempt]:
        """Each is the result if time runs out before the next."""
        verified = list[tuple[Place, Attempt]]()
        for found in self._rounds():
            tried = [own for own, _ in verified if own.support]
            for place in (each for each in found if not any(self._are_one(each, own) for own in tried)):
                attempt = None
                for attempt in self._at(place):
                    # A success is not one until its rivals have been tried.
                    is_open = place is not found[-1] or any(_is_aligned(own) for _, own in verified)
                    yield cut_short(unchecked(attempt) if is_open else attempt)
                verified += [(place, attempt)] if attempt else []
            if any(_is_aligned(own) for _, own in verified):
                break
        # A map keeps too few points for the dense fit that ends a pair.
        yield self._concluded([attempt for _, attempt in verified])

    def keyframes(self, attempt: Attempt) -> tuple[int, ...]:
        """Those that a successful attempt overlaps."""
        if not (self.contents.has_keyframes and _is_aligned(attempt)):
            return ()
        return overlapped_keyframes(self.contents, self._source, self._pose_between(attempt, self._frame))

    @cached_property
    def _source(self) -> Scan:
        return self.registrar.pipeline.scan(self.cloud, self.contents.radius)

    @cached_property
    def _frame(self) -> Scan:
        """One point, whose units are the map's."""
        return Scan(self.contents.origin[None], self.contents.radius, 0.0)

    @cached_property
    def _prior(self) -> Prior:
        return self.known.prior(self._source, self._frame)

    def _rounds(self) -> Iterator[list[Place]]:
        """The places to try together: a guess, and then the best at each level of keypoints."""
        prior = self._prior
        if prior.guess and prior.guess.distance < reach_of(self._source):
            yield [Place(prior.guess.pose[None])]
        index = index_for(self.contents, self._source, prior)
        for level, keypoints in enumerate(query_levels(self.registrar.pipeline, self._source)):
            thorough = level > 0 or len(keypoints) < _FEW_KEYPOINTS
            features = scan_features(self.registrar.pipeline, self._source, keypoints)
            found = places(self.registrar, self.contents, index, self._source, features, prior, thorough)[:_MOST_PLACES]
            yield [
                place
                for place in found
                if place.significance >= max(_RIVAL * found[0].significance, _LEAST_SIGNIFICANCE)
            ]

    def _at(self, place: Place) -> Iterator[Attempt]:
        given = self.registrar.pipeline, self.contents, self._source
        if place.tiles is not None:
            found = submap(*given, place.poses[0], place.tiles)
        else:
            assert self._prior.guess is not None
            found = submap_near(*given, self._prior.guess)
        if found:
            registrar = SubmapRegistrar(self.registrar, found, place)
            prior = self.known.prior(self._source, found.scan)
            estimates = registrar.estimates(self._source, found.scan, prior=prior)
            yield from checked_attempts(registrar, self._source, found.scan, estimates, only_successes=True)

    def _are_one(self, one: Place, other: Place) -> bool:
        return bool(pose_distances(one.poses[:1], other.poses[0], self._source.points)[0] < SAME_PLACE)

    def _pose_between(self, attempt: Attempt, target: Scan) -> Points:
        assert attempt.estimate.pose is not None
        between_clouds = self._source.pose_between_clouds(attempt.target, attempt.estimate.pose)
        return self._source.pose_between_scans(target, between_clouds)

    def _concluded(self, attempts: list[Attempt]) -> Attempt:
        """The most confident, unless another place fits too."""
        attempts = sorted(attempts, key=lambda each: -each.estimate.confidence)
        if not attempts or attempts[0].estimate.status == Status.NO_OVERLAP:
            return Attempt(self._source, self._frame, 1.0, Estimate(None, 0.0, Status.NO_OVERLAP, self._reason(), None))
        best, *others = attempts
        poses = np.array([self._pose_between(each, best.target) for each in [best, *filter(_is_aligned, others)]])
        # Keyframes of two visits may have drifted apart, and still be one place.
        least = reach_of(self._source) if self.contents.has_keyframes else SAME_PLACE
        rivals = poses[distinct_poses(poses, self._source.points, least)][1:]
        if not len(rivals):
            return best
        share, status = _AMBIGUOUS * 2 / (1 + len(rivals)), Status.AMBIGUOUS
        alternatives = tuple((pose, share) for pose in rivals)
        doubt = replace(best.estimate, confidence=share, status=status, reason=_REPEATS, alternatives=alternatives)
        return replace(best, estimate=doubt)

    def _reason(self) -> str:
        suited, radius = pick_radius([self.cloud]), self.contents.radius
        if not 1 / _MISMATCH < suited / radius < 2 * _MISMATCH:
            return (
                f"the scan suits a radius of {suited:g}, and the map has {radius:g}; check that both are in one unit,"
                f" or make the map with --radius {suited:g}"
            )
        return _NOWHERE if self.known.initial is None else _NOT_NEAR


def _is_aligned(attempt: Attempt) -> bool:
    return attempt.estimate.status == Status.ALIGNED
