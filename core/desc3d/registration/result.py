"""The result of registering a pair, in the clouds' own coordinates."""

from dataclasses import dataclass, field, replace

import numpy as np

from desc3d.errors import InputError
from desc3d.files import Header, unit_scaling
from desc3d.files.units import between_units, unit_name
from desc3d.geometry import Points, Scan, overlap_of, scale_of
from desc3d.interfaces import TOLERANCE, Status
from desc3d.registration.accuracy import residual_figures, uncertainty_of
from desc3d.registration.estimate import Estimate
from desc3d.registration.final_fit import fitted

_HELD = "which the initial pose holds"


@dataclass(frozen=True, eq=False)
class Registration:
    """What `register` returns.

    Attributes:
        transform: (4, 4) float64, from source to target. Without `success` it is only the best guess.
        confidence: In [0, 1]. With the default pipeline, the probability that the pose is right.
        success: Whether the confidence reaches the verifier's threshold, or the pose was `accepted`.
        status: A stable word. With success, "aligned" or "accepted". Otherwise "uncertain", "no-overlap", "ambiguous",
            "degenerate", "mirrored" or "scale".
        reason: Why it is no success, and what to try, in words. With success it is empty, unless `held` is not 0.
        alternatives: Without success, the other poses that fit, as `Registration`s, best first.
        unit: The unit of the result's lengths, such as "metre": the one that the target states, or else the source.
            None if neither does. Where they state different units, `transform` includes the conversion.
        radius: The support radius that was used, in that unit.
        matches: How many matches the last level had.
        inliers: How many of those agree with the transform.
        overlap: The share of the source that lies on the target.
        matched: (matches, 2, 3): each match's position in the source and in the target.
        scale: The factor that `transform` scales the source by, beside any conversion of units. By default 1.
        rmse: The RMS distance of the source's points from the target's surface, where they overlap. Like the next four,
            it is None if there is no pose or no overlap.
        p95: The 95th percentile of those distances.
        uncertainty: The RMS error to expect of the source's transformed points, if the pose is the right one.
        covariance: (6, 6), of a rotation in radians and then a translation, applied to the source before `transform`.
        information: Its inverse, as GTSAM and Open3D's pose graph take it.
        held: How many degrees of freedom the scans leave free, and the initial pose holds. `reason` then says so.
            From `find`, how many its visible surface leaves free, such as a can's spin.
        visible: From `find`: the share of the model's silhouette in which the scene shows it. If the scene had several
            viewpoints, the share of its surface.
        keyframes: With a `Map` of keyframes, and success: the numbers of those that the source overlaps, most first.
    """

    transform: Points
    confidence: float
    radius: float
    reason: str = ""
    matches: int = 0
    inliers: int = 0
    overlap: float = 0.0
    matched: Points | None = field(default=None, repr=False)
    status: str = Status.UNCERTAIN.value
    unit: str | None = None
    alternatives: tuple["Registration", ...] = field(default=(), repr=False)
    scale: float = 1.0
    rmse: float | None = None
    p95: float | None = None
    uncertainty: float | None = None
    covariance: Points | None = field(default=None, repr=False)
    information: Points | None = field(default=None, repr=False)
    held: int = 0
    visible: float | None = None
    keyframes: tuple[int, ...] = ()
    success: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "success", self.status in (Status.ALIGNED, Status.ACCEPTED))

    def accepted(self, choice: int = 0) -> "Registration":
        """A pose that you have checked yourself, as a success that `write_poses` takes. Its confidence stays.

        Args:
            choice: 0 for the best guess, 1 for the first of the `alternatives`, and so on.

        Example:
            result = desc3d.register("source.ply", "target.ply")
            desc3d.write_poses("checked.txt", result.accepted())
        """
        if self.matched is None:
            raise InputError(f"There is no pose to accept: {self.reason}.")
        if not 0 <= choice <= len(self.alternatives):
            count = len(self.alternatives)
            raise InputError(
                f"There is no pose {choice} to accept: 0 is the best guess, and it has {count} alternatives."
            )
        chosen = (self, *self.alternatives)[choice]
        return chosen if chosen.success else replace(chosen, status=Status.ACCEPTED.value, reason="", alternatives=())


def as_registration(source: Scan, target: Scan, estimate: Estimate, factor: float = 1.0) -> Registration:
    """The source scan's coordinates are its cloud's times the factor."""
    status, reason, problem = estimate.status.value, estimate.reason, estimate.problem
    if estimate.pose is None or problem is None:
        return Registration(
            np.eye(4), 0.0, target.radius, reason, len(problem.matches) if problem else 0, status=status
        )
    matches = problem.matches
    matched = np.stack([source.to_cloud(matches.source) / factor, target.to_cloud(matches.target)], 1)
    if estimate.held:
        reason = f"the shared surfaces are free to slide in {estimate.held} of the pose's degrees of freedom, {_HELD}"

    def result(own: Estimate) -> Registration:
        own = fitted(own, None) if own.covariance is None else own
        assert own.pose is not None and own.covariance is not None
        transform, overlap = source.pose_between_clouds(target, own.pose), overlap_of(source, target, own.pose)
        transform[:3, :3] *= factor
        inliers, scale = int(np.sum(matches.residuals(own.pose) < TOLERANCE)), 1.0
        if problem.prior.scaling:
            scale = scale_of(own.pose)
        rmse, p95 = residual_figures(source, target, own.pose)
        figures = {} if rmse is None else vars(uncertainty_of(source, target, own.pose, own.covariance, scale))
        counts = len(matches), inliers, overlap
        basic = Registration(transform, own.confidence, target.radius, reason, *counts, matched, status)
        return replace(basic, scale=scale * factor, rmse=rmse, p95=p95, held=own.held, **figures)

    others = (replace(estimate, pose=pose, confidence=own, covariance=None) for pose, own in estimate.alternatives)
    return replace(result(estimate), alternatives=tuple(map(result, others)))


def in_own_units(result: Registration, source: Header, target: Header, unit: float | None) -> Registration:
    """The result for two clouds that were brought to one `unit`, for their coordinates as they were."""
    scalings = [unit_scaling(header, unit).diagonal()[:3] for header in (source, target)]
    return replace(
        result,
        transform=between_units(result.transform, source, target, unit),
        matched=None if result.matched is None else result.matched / scalings,
        unit=unit_name(unit),
        alternatives=tuple(in_own_units(each, source, target, unit) for each in result.alternatives),
    )
