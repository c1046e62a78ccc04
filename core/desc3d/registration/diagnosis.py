"""Telling when no rigid pose can be right, because one scan is mirrored or has another scale or unit.

Cheap probes on the matches raise a suspicion. It is confirmed by registering again, with that change undone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from desc3d.geometry import Cloud, Points, Scan, make_pose, pick_radius, scale_of
from desc3d.geometry.overlap import ghosting_share, is_scale_free
from desc3d.geometry.voxels import capped
from desc3d.interfaces import NO_PRIOR, SUCCESS, TOLERANCE, Matches, Problem, Status, Verification
from desc3d.registration.downsampling import downsample
from desc3d.registration.estimate import Estimate
from desc3d.registration.handedness import MirrorImages, mirror_wins
from desc3d.registration.registrar import Registrar
from desc3d.registration.similarity import LEAST_GAIN, LEAST_SCALING, better_similarity, fitness, similarity_icp

_MIRROR = -1.0
# The solver's tolerance bridges the gaps between these, and descriptors still match across them.
_SCALES = (0.7, 0.8, 0.9, 1 / 0.9, 1 / 0.8, 1 / 0.7)
# About the gap between those factors, as its log.
_SCALE_STEP = 0.1
_UNITS = {
    1000.0: ("millimetres", "metres"),
    304.8: ("millimetres", "feet"),
    100.0: ("centimetres", "metres"),
    1 / 0.0254: ("inches", "metres"),
    25.4: ("millimetres", "inches"),
    12.0: ("inches", "feet"),
    10.0: ("millimetres", "centimetres"),
    1 / 0.3048: ("feet", "metres"),
    2.54: ("centimetres", "inches"),
}
# A probe uses this many of the best matches. A suspicion takes this many inliers, and this share of the pose's.
_PROBED, _FEWEST_INLIERS, _INLIERS_BESIDE = 400, 6, 0.4
# Unless the changed scan's fitness is this many times the rigid pose's, it fits by chance if the share of ghost points
# is more than doubled, plus the second number.
_FAR_BETTER, _MUCH_GHOSTING = 2.5, 0.05
_LEVELS = 2
# Where no pose is likely, chance raises suspicions. One is dropped if its first level is less confident than this.
_PROMISING = 0.3
_PERHAPS_MIRRORED = (
    "the scans fit better if one is mirrored, though not surely; check the order and the signs of their axes, or use"
    " scans that share more"
)
_PERHAPS_SCALED = (
    "the scans fit better if the source's scale is multiplied by {:.3g}, though not surely; check the sensors'"
    " calibration, or try --scale"
)


def diagnosed(registrar: Registrar, source: Scan, target: Scan, estimate: Estimate, given: Matches | None) -> Estimate:
    """The estimate, or its refusal with the cause if the scans align once the source is mirrored or scaled."""
    pair = _Pair(registrar, source, target, estimate, given)
    prior = estimate.problem.prior if estimate.problem else NO_PRIOR
    if prior.planar or (prior.guess and estimate.confidence < SUCCESS):
        return estimate
    # A pose that fits near a guess has the right handedness, and a similarity has its scale.
    mirror = not prior.guess and not (prior.scaling and estimate.confidence < SUCCESS)
    for factor, levels in pair.suspects(mirror):
        if prior.scaling and factor != _MIRROR:
            continue
        if (found := pair.confirmed(factor, levels)) is None:
            continue
        if factor != _MIRROR:
            status, reason = Status.SCALE, _scale_reason(found[0])
        elif found[1] >= registrar.enough:
            status, reason = Status.MIRRORED, Status.MIRRORED.reason
        else:
            status, reason = Status.UNCERTAIN, _PERHAPS_MIRRORED
        confidence = min(estimate.confidence, 1 - found[1])
        return replace(estimate, confidence=confidence, status=status, reason=reason, alternatives=())
    if estimate.status == Status.ALIGNED and pair.fitted_scale:
        reason = _PERHAPS_SCALED.format(pair.fitted_scale)
        return replace(estimate, confidence=SUCCESS, status=Status.UNCERTAIN, reason=reason)
    if estimate.status == Status.ALIGNED and mirror and pair.mirror_images and pair.mirror_images.fit_better:
        return replace(estimate, confidence=SUCCESS, status=Status.UNCERTAIN, reason=_PERHAPS_MIRRORED)
    return estimate


@dataclass(frozen=True)
class _Probe:
    """The solver's (H, 4, 4) `poses` once the source is multiplied by a `factor`, which they include."""

    factor: float
    inliers: int  # of the first
    poses: Points


@dataclass(frozen=True)
class _Pair:
    registrar: Registrar
    source: Scan
    target: Scan
    estimate: Estimate
    given: Matches | None

    @cached_property
    def fitted_scale(self) -> float | None:
        """Another scale, if one fits better near a likely pose."""
        pose, problem = self.estimate.pose, self.estimate.problem
        if pose is None or problem is None or problem.prior.scaling or _fit_confidence(self.estimate) < SUCCESS:
            return None
        # A wall that only a guess or its colour places would overlap more at almost any other scale.
        if (self.estimate.held or self.estimate.by_colour) and is_scale_free(self.source, self.target, pose):
            return None
        found = better_similarity(self.source, self.target, pose, problem.matches[:_PROBED])
        return None if found is None else scale_of(found)

    @cached_property
    def widest_pose(self) -> Points | None:
        """The rigid pose that a changed scan has to beat: of an ambiguous result's, the one of the highest fitness."""
        if self.estimate.pose is None or self.estimate.status != Status.AMBIGUOUS:
            return self.estimate.pose
        poses = self.estimate.pose, *(pose for pose, _ in self.estimate.alternatives)
        return max(poses, key=lambda pose: fitness(self.source, self.target, pose))

    @cached_property
    def inliers(self) -> int:
        """Of the rigid pose, among the matches that a probe uses."""
        pose, problem = self.estimate.pose, self.estimate.problem
        assert pose is not None and problem is not None
        return int(np.sum(problem.matches[:_PROBED].residuals(pose) < TOLERANCE))

    @cached_property
    def mirror_probe(self) -> _Probe | None:
        """If it has enough inliers to raise a suspicion."""
        if self.estimate.pose is None or self.estimate.problem is None:
            return None
        probe = _probed(self.registrar, self.estimate.problem, _MIRROR)
        return probe if probe.inliers >= max(_INLIERS_BESIDE * self.inliers, _FEWEST_INLIERS) else None

    @cached_property
    def mirror_images(self) -> MirrorImages | None:
        """Of a likely pose."""
        if self.widest_pose is None or _fit_confidence(self.estimate) < SUCCESS:
            return None
        proposed = self.mirror_probe.poses if self.mirror_probe else np.empty((0, 4, 4))
        return MirrorImages.of(self.source, self.target, self.widest_pose, proposed)

    def suspects(self, mirror: bool) -> Iterator[tuple[float, int]]:
        """Factors for the source's coordinates, with or without the `mirror`, each with the levels that it is worth."""
        problem, confidence = self.estimate.problem, _fit_confidence(self.estimate)
        if self.estimate.pose is not None and problem is not None:
            if self.fitted_scale:
                yield self.fitted_scale, _LEVELS
            if mirror and self._may_be_mirrored():
                has_more_inliers = self.mirror_probe and self.mirror_probe.inliers > self.inliers
                yield _MIRROR, _LEVELS if problem.thorough or has_more_inliers else 1
            if self.estimate.confidence < self.registrar.enough:
                probe = max((_probed(self.registrar, problem, each) for each in _SCALES), key=attrgetter("inliers"))
                if probe.inliers > max(self.inliers, _FEWEST_INLIERS):
                    yield self._refined_factor(probe), _LEVELS
        if confidence < SUCCESS and self.estimate.status != Status.AMBIGUOUS:
            yield from [(_MIRROR, 1)] if mirror and not self.mirror_probe else []
            yield from ((factor, _LEVELS) for factor in _unit_factors(self.source.cloud, self.target.cloud))

    def _may_be_mirrored(self) -> bool:
        if (images := self.mirror_images) is None:
            return self.mirror_probe is not None
        return images.may_outweigh(_fit_confidence(self.estimate)) or images.fit_better

    def _refined_factor(self, probe: _Probe) -> float:
        """Precise scans do not align at a factor that is a few percent off. If ICP runs away, it is ignored."""
        factor = scale_of(similarity_icp(self.source, self.target, probe.poses[0]))
        is_other = abs(math.log(factor)) > LEAST_SCALING and abs(math.log(factor / probe.factor)) < _SCALE_STEP
        return factor if is_other else probe.factor

    def confirmed(self, factor: float, levels: int) -> tuple[float, float] | None:
        """The exact factor and its confidence, if the scans then align, and better than they did."""
        source, target, own = self._changed(factor)
        given = self.given and replace(
            self.given,
            source=source.to_local(own[0] * self.source.to_cloud(self.given.source)),
            target=target.to_local(own[1] * self.target.to_cloud(self.given.target)),
        )
        search = self.registrar.search(source, target, given, _LEVELS)
        problem, found = next(search)
        least = self.registrar.verifier.threshold if levels < _LEVELS else 0.0
        if (confidence := _level_confidence(found) if found else 0.0) < least:
            return None
        if self.estimate.confidence < SUCCESS and _is_slight(factor) and confidence < self.registrar.enough:
            if found is None or confidence < _PROMISING:
                return None
            if not self._fits_better(source, target, found.candidates.poses[found.best], factor, confidence):
                return None
        problem, found = next(search, (problem, found))  # the second level, unless the first decided
        other = self.registrar.finish(problem, found)
        if other.pose is None or (confidence := _fit_confidence(other)) < self.registrar.verifier.threshold:
            return None
        pose, exact = other.pose, factor
        if factor != _MIRROR:
            pose = similarity_icp(source, target, pose)
            if abs(math.log(exact := factor * scale_of(pose))) <= LEAST_SCALING:
                return None
        return (exact, confidence) if self._fits_better(source, target, pose, factor, confidence) else None

    def _fits_better(self, source: Scan, target: Scan, pose: Points, factor: float, confidence: float) -> bool:
        if (rigid := self.widest_pose) is None:
            return True
        gain = fitness(source, target, pose) / (fitness(self.source, self.target, rigid) + 1e-9)
        if factor == _MIRROR:
            between, flip = source.pose_between_clouds(target, pose), make_pose(_MIRROR * np.eye(3))
            between = flip @ between if source is self.source else between @ flip
            poses, own = (rigid, self.source.pose_between_scans(self.target, between)), _fit_confidence(self.estimate)
            sure = own >= self.registrar.enough or self.estimate.status in (Status.AMBIGUOUS, Status.DEGENERATE)
            if (wins := mirror_wins(self.source, self.target, poses, (own, confidence), gain, sure)) is not None:
                return wins
        before, after = ghosting_share(self.source, self.target, rigid), ghosting_share(source, target, pose)
        if _is_slight(factor) and gain < _FAR_BETTER and after > 2 * before + _MUCH_GHOSTING:
            return False
        return gain > LEAST_GAIN

    def _changed(self, factor: float) -> tuple[Scan, Scan, tuple[float, float]]:
        """The scans with the source multiplied by the factor or, where that is less work, the target divided by it."""
        pipeline, scans = self.registrar.pipeline, [self.source, self.target]
        side = int(len(self.target.points) < len(self.source.points) / 2)
        own = (1.0, 1 / factor) if side else (factor, 1.0)

        def changed(scan: Scan) -> Cloud:
            return capped(scan.cloud).moved(make_pose(own[side] * np.eye(3)))

        def at_its_radius(scan: Scan) -> Scan:
            return pipeline.scan(changed(scan), scan.radius)

        if factor == _MIRROR:  # among many scans, one may be suspected in several pairs
            scans[side] = scans[side].derived(Status.MIRRORED, at_its_radius)
        elif _is_slight(factor):  # the other scan keeps its features
            scans[side] = at_its_radius(scans[side])
        else:
            source, target = (changed(scan) if n == side else scan.cloud for n, scan in enumerate(scans))
            scans = downsample(pipeline, source, target)
        return scans[0], scans[1], own


def _fit_confidence(estimate: Estimate) -> float:
    """That the scans align at all. A symmetric part does so in several poses, which share its confidence."""
    return estimate.total_confidence if estimate.status == Status.AMBIGUOUS else estimate.confidence


def _level_confidence(found: Verification) -> float:
    """As `_fit_confidence`, for one level of the search."""
    return min(float(found.confidences.sum()), 1.0) if found.status == Status.AMBIGUOUS else found.confidence


def _is_slight(factor: float) -> bool:
    """Whether it leaves a scan at about its size, as a change of units does not."""
    return 0.5 < abs(factor) < 2


def _probed(registrar: Registrar, problem: Problem, factor: float) -> _Probe:
    matches = problem.matches[:_PROBED]
    frames = np.float32(math.copysign(1, factor)) * matches.source_frames
    changed = replace(matches, source=factor * matches.source, source_frames=frames)
    poses = registrar.solver.hypotheses(replace(problem, matches=changed, thorough=False, prior=NO_PRIOR))
    inliers = int(np.sum(changed.residuals(poses[0]) < TOLERANCE)) if len(poses) else 0
    return _Probe(factor, inliers, poses @ make_pose(factor * np.eye(3)))


def _unit_factors(source: Cloud, target: Cloud) -> list[float]:
    """The ratios of two units that would make the clouds most alike in size, if they are not."""
    ratio = math.log(pick_radius([target]) / pick_radius([source]))
    factors = sorted(_UNITS, key=lambda factor: abs(math.log(factor) - abs(ratio)))[:2]
    # A part in millimetres may be a small thing in a scene in metres.
    factors += [1000.0] * (abs(ratio) > math.log(50) and 1000.0 not in factors)
    return [factor ** math.copysign(1, ratio) for factor in factors] if abs(ratio) > math.log(1.8) else []


def _scale_reason(factor: float) -> str:
    for ratio, names in _UNITS.items():
        for exact, (ours, theirs) in (1 / ratio, names), (ratio, names[::-1]):
            if abs(math.log(factor / exact)) < LEAST_SCALING:
                return (
                    f"the scans differ in scale, as if the source's units were {ours} and the target's {theirs};"
                    f" they align with --scale, or once the source's coordinates are multiplied by {exact:.6g}"
                )
    return (
        "the scans differ in scale; they align with --scale, or once the source's coordinates are multiplied by"
        f" {factor:.4g}"
    )
