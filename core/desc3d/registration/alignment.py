"""A pair's steps from two clouds to a final estimate, such that it can be stopped at any time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from desc3d.deadline import has_deadline
from desc3d.geometry import Cloud, Points, Scan, pick_radius, scale_of
from desc3d.interfaces import SUCCESS, Matches, Status
from desc3d.pipelines.arguments import choose_radius
from desc3d.registration.diagnosis import diagnosed
from desc3d.registration.downsampling import downsample
from desc3d.registration.estimate import Estimate
from desc3d.registration.final_fit import fitted
from desc3d.registration.planar import extruded, planar_radius, planar_scalings
from desc3d.registration.priors import Known
from desc3d.registration.registrar import Registrar
from desc3d.registration.scale_search import Scaling, scaled, scalings

_UNCHECKED = "the budget ran out before a mirror image or another scale was ruled out; allow more time"
_CUT_SHORT = "the budget ran out before the search was done; allow more time, or give an initial pose"
_NO_SCALE = "no scale was found at which the scans match; check that they show the same place"


@dataclass(frozen=True)
class Attempt:
    """An estimate between two scans, of which the source's coordinates were multiplied by `factor`."""

    source: Scan
    target: Scan
    factor: float
    estimate: Estimate


@dataclass(frozen=True)
class Alignment:
    """Two clouds in one unit, any (M, 2, 3) correspondences between them, and what else the caller knows."""

    registrar: Registrar
    source: Cloud
    target: Cloud
    radius: float | str | None
    known: Known
    ends: Points | None

    def attempts(self) -> Iterator[Attempt]:
        """Each is the result if time runs out before the next."""
        best = None
        for scaling, levels in self._scalings():
            for attempt in self._at_scale(scaling, levels):
                if best is None or attempt.estimate.confidence >= best.estimate.confidence:
                    yield cut_short(attempt)
            best = attempt if best is None or _belief(attempt) > _belief(best) else best
            if _belief(best) >= self.registrar.verifier.threshold:
                break
        if best is None:
            source, target = self._scans(Scaling(pick_radius([self.target]) / pick_radius([self.source]), 0))
            best = Attempt(source, target, 1.0, Estimate(None, 0.0, Status.NO_OVERLAP, _NO_SCALE, None))
        yield best
        yield replace(best, estimate=fitted(best.estimate, self.registrar.refiner))

    def _scalings(self) -> Iterator[tuple[Scaling, int | None]]:
        guessed = None if self.known.initial is None else scale_of(self.known.initial)
        if not self.known.scaling:
            return iter([(Scaling(1.0, 0), None)])
        if self.known.planar:
            return ((Scaling(factor, 0), None) for factor in planar_scalings(self.source, self.target, guessed))
        return scalings(self.registrar, self.source, self.target, guessed, self.ends)

    def _at_scale(self, scaling: Scaling, levels: int | None) -> Iterator[Attempt]:
        source, target = self._scans(scaling)
        prior, given = self.known.prior(source, target, scaling.factor), None
        if self.ends is not None:
            given = Matches.between(source.to_local(scaling.factor * self.ends[:, 0]), target.to_local(self.ends[:, 1]))
        estimates = self.registrar.estimates(source, target, given, levels, prior)
        for attempt in checked_attempts(self.registrar, source, target, estimates, given):
            yield replace(attempt, factor=scaling.factor)

    def _scans(self, scaling: Scaling) -> list[Scan]:
        pipeline, is_given = self.registrar.pipeline, self.radius not in (None, "auto")
        source = self.source if scaling.factor == 1 else scaled(self.source, scaling.factor)
        if self.known.planar:
            radius = choose_radius(self.radius, ()) if is_given else planar_radius(source, self.target)
            return downsample(pipeline, extruded(source, radius), extruded(self.target, radius), radius)
        if scaling.target and not is_given:  # it keeps its features
            return [pipeline.scan(source, scaling.target.radius), scaling.target]
        return downsample(pipeline, source, self.target, self.radius)


def checked_attempts(
    registrar: Registrar,
    source: Scan,
    target: Scan,
    estimates: Iterator[Estimate],
    given: Matches | None = None,
    only_successes: bool = False,
) -> Iterator[Attempt]:
    """Of a pair's estimates. The last is checked for a mirror image or another scale; under a deadline, any success."""
    is_checked = False
    for estimate in estimates:
        attempt, is_checked = Attempt(source, target, 1.0, estimate), False
        yield unchecked(attempt) if has_deadline() else attempt
        if is_checked := has_deadline() and estimate.status == Status.ALIGNED:
            yield replace(attempt, estimate=diagnosed(registrar, source, target, estimate, given))
    if not is_checked and (estimate.status == Status.ALIGNED or not only_successes):
        yield replace(attempt, estimate=diagnosed(registrar, source, target, estimate, given))


def _belief(attempt: Attempt) -> float:
    """That the scale is right, whichever of the poses is."""
    estimate = attempt.estimate
    return 1.0 if estimate.status == Status.MIRRORED else estimate.total_confidence


def unchecked(attempt: Attempt) -> Attempt:
    if attempt.estimate.status != Status.ALIGNED:
        return attempt
    doubtful = replace(attempt.estimate, confidence=SUCCESS, status=Status.UNCERTAIN, reason=_UNCHECKED)
    return replace(attempt, estimate=doubtful)


def cut_short(attempt: Attempt) -> Attempt:
    """Only a finished search can say that nothing overlaps."""
    estimate = attempt.estimate
    if estimate.status not in (Status.NO_OVERLAP, Status.UNCERTAIN) or estimate.reason == _UNCHECKED:
        return attempt
    return replace(attempt, estimate=replace(estimate, status=Status.UNCERTAIN, reason=_CUT_SHORT))
