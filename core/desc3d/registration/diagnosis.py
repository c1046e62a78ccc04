"""Telling when no rigid pose can be right, because one scan is mirrored or has another scale or unit.

Cheap probes on the matches raise a suspicion. It is confirmed by registering again, with that change undone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from desc3d.geometry import (
    Cloud,
    Points,
    Scan,
    coarse_icp,
    evenly_spaced,
    make_pose,
    pick_radius,
    scale_of,
)
from desc3d.geometry.overlap import count_ghosting, distances_to, ghosting_share, is_scale_free
from desc3d.geometry.voxels import capped
from desc3d.interfaces import NO_PRIOR, SUCCESS, TOLERANCE, Matches, Problem, Status
from desc3d.registration.downsampling import downsample
from desc3d.registration.estimate import Estimate
from desc3d.registration.registrar import SURE, Registrar

_MIRROR = -1.0
# Sensors that are calibrated differ by less than this, as the log of the factor.
_LEAST_SCALING = 0.035
# The solver's tolerance bridges the gaps between these, and descriptors still match across them.
_SCALES = (0.7, 0.8, 0.9, 1 / 0.9, 1 / 0.8, 1 / 0.7)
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
_PROBED, _FEWEST_INLIERS, _INLIERS_BESIDE = 400, 6, 0.5
# From a pose that fits only a corner, ICP moves at least this far towards a very different scale.
_DRIFT = 0.012
# How well the changed scan fits, beside the best rigid pose.
_NEARLY_AS_WELL, _BETTER, _FAR_BETTER = 0.85, 1.04, 2.5
# It fits more cleanly if the share of ghost points is this many times as large, less the second number.
_CLEANER, _LITTLE_GHOSTING = 0.8, 0.002
# Unless far more of it fits, it does so by chance if that share is more than doubled, plus this.
_MUCH_GHOSTING = 0.05
# The least overlap of a mirrored pose, over the rigid pose's: if it has more ghosting, and if it has less.
_WIDER, _NARROWER = 1.6, 0.7
# How near a point must be to the other surface to fit, in support radii.
_FITS = 0.05
_LEVELS = 2
# Where no pose is likely, chance raises suspicions. One is dropped if its first level is less confident than this.
_PROMISING = 0.3
_PERHAPS_MIRRORED = (
    "the scans fit better if one is mirrored, though not surely; check the order and the signs of their axes, or use"
    " scans that share more"
)


def diagnosed(registrar: Registrar, source: Scan, target: Scan, estimate: Estimate, given: Matches | None) -> Estimate:
    """The estimate, or its refusal with the cause if the scans align once the source is mirrored or scaled."""
    pair = _Pair(registrar, source, target, estimate, given)
    prior = estimate.problem.prior if estimate.problem else NO_PRIOR
    if prior.planar or (prior.guess and estimate.confidence < SUCCESS):
        return estimate
    for factor, levels in pair.suspects():
        # A pose that fits near a guess has the right handedness, and a similarity has its scale.
        if (prior.guess and factor == _MIRROR) or (
            prior.scaling and (factor != _MIRROR or estimate.confidence < SUCCESS)
        ):
            continue
        if (found := pair.confirmed(factor, levels)) is None:
            continue
        if factor != _MIRROR:
            status, reason = Status.SCALE, _scale_reason(found[0])
        elif found[1] >= registrar.enough:
            status, reason = Status.MIRRORED, Status.MIRRORED.reason
        elif estimate.confidence < registrar.enough:
            status, reason = Status.UNCERTAIN, _PERHAPS_MIRRORED
        else:  # few scans are mirrored, and chance gives many a likely mirror image
            continue
        confidence = min(estimate.confidence, 1 - found[1])
        return replace(estimate, confidence=confidence, status=status, reason=reason, alternatives=())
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

    def suspects(self) -> Iterator[tuple[float, int]]:
        """Factors for the source's coordinates, each with the levels that it is worth."""
        pose, problem, is_likely = self.estimate.pose, self.estimate.problem, self.estimate.confidence >= SUCCESS
        mirrored, is_sure = False, self.estimate.confidence >= SURE
        if pose is not None and problem is not None:
            inliers = int(np.sum(problem.matches[:_PROBED].residuals(pose) < TOLERANCE))
            fitted = scale_of(_similarity(self.source, self.target, pose))
            is_scaled = is_likely and abs(math.log(fitted)) > _LEAST_SCALING
            if is_scaled and not is_scale_free(self.source, self.target, pose):
                yield fitted, _LEVELS
            probe = _probed(self.registrar, problem, _MIRROR)
            mirrored = probe.inliers >= max(_INLIERS_BESIDE * inliers, _FEWEST_INLIERS)
            if mirrored and (not is_sure or self._may_fit_better(probe, pose)):
                yield _MIRROR, _LEVELS if problem.thorough or probe.inliers > inliers else 1
            if not is_likely or abs(math.log(fitted)) > _DRIFT:
                probe = max((_probed(self.registrar, problem, each) for each in _SCALES), key=attrgetter("inliers"))
                if probe.inliers > max(inliers, _FEWEST_INLIERS) and (not is_sure or self._may_fit_better(probe, pose)):
                    yield probe.factor, _LEVELS
        if not is_likely and self.estimate.status != Status.AMBIGUOUS:
            yield from [] if mirrored else [(_MIRROR, 1)]
            yield from ((factor, _LEVELS) for factor in _unit_factors(self.source.cloud, self.target.cloud))

    def _may_fit_better(self, probe: _Probe, rigid: Points) -> bool:
        """A lenient `_fits_better` for the probe's own poses. It spares most ordinary pairs a second registration."""
        scaling = probe.factor != _MIRROR
        ghosting, overlapping = count_ghosting(self.source, self.target, rigid)
        before = ghosting / (overlapping + 1)
        for pose in coarse_icp(self.source, self.target, probe.poses, 300, 10, scaling).poses:
            if scaling:
                is_scaled = abs(math.log(scale_of(pose))) > _LEAST_SCALING
                if is_scaled and _fit(self.source, self.target, pose) > _fit(self.source, self.target, rigid):
                    return True
                continue
            ghosting, own = count_ghosting(self.source, self.target, pose)
            gain, after = own / (overlapping + 1), ghosting / (own + 1)
            if (gain > _WIDER and after < 2 * before + _MUCH_GHOSTING) or (gain > _NARROWER and after < before):
                return True
        return False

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
        if (confidence := found.confidence if found else 0.0) < least:
            return None
        if self.estimate.confidence < SUCCESS and _is_slight(factor) and confidence < self.registrar.enough:
            if found is None or confidence < _PROMISING:
                return None
            if not self._fits_better(source, target, found.candidates.poses[found.best], factor):
                return None
        problem, found = next(search, (problem, found))  # the second level, unless the first decided
        other = self.registrar.finish(problem, found)
        if other.pose is None or other.status != Status.ALIGNED:
            return None
        pose, exact = other.pose, factor
        if factor != _MIRROR:
            pose = _similarity(source, target, pose)
            if abs(math.log(exact := factor * scale_of(pose))) <= _LEAST_SCALING:
                return None
        return (exact, other.confidence) if self._fits_better(source, target, pose, factor) else None

    def _fits_better(self, source: Scan, target: Scan, pose: Points, factor: float) -> bool:
        if (rigid := self.estimate.pose) is None:
            return True
        gain = _fit(source, target, pose) / (_fit(self.source, self.target, rigid) + 1e-9)
        before, after = ghosting_share(self.source, self.target, rigid), ghosting_share(source, target, pose)
        if _is_slight(factor) and gain < _FAR_BETTER and after > 2 * before + _MUCH_GHOSTING:
            return False
        if factor != _MIRROR or self.estimate.confidence < SUCCESS:
            return gain > _BETTER
        # A room's corner is nearly its own mirror image, which may overlap more than the truth does, but less cleanly.
        return gain > _FAR_BETTER or (gain > _NEARLY_AS_WELL and after < _CLEANER * before - _LITTLE_GHOSTING)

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


def _similarity(source: Scan, target: Scan, pose: Points) -> Points:
    return np.asarray(coarse_icp(source, target, pose[None], 500, 12, scaling=True).poses[0])


def _fit(source: Scan, target: Scan, pose: Points) -> float:
    """The geometric mean of each scan's share that lies closely on the other, so shrinking one gains nothing."""
    sides = (source, target, pose), (target, source, np.asarray(np.linalg.inv(pose), np.float64))
    gaps = [distances_to(other, evenly_spaced(own, 1500), moving) for own, other, moving in sides]
    return math.sqrt(math.prod(np.nan_to_num(1 - np.square(each / _FITS)).clip(0).mean() for each in gaps))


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
            if abs(math.log(factor / exact)) < _LEAST_SCALING:
                return (
                    f"the scans differ in scale, as if the source's units were {ours} and the target's {theirs};"
                    f" they align with --scale, or once the source's coordinates are multiplied by {exact:.6g}"
                )
    return (
        "the scans differ in scale; they align with --scale, or once the source's coordinates are multiplied by"
        f" {factor:.4g}"
    )
