"""The result of registering a pair, in the clouds' own coordinates."""

from dataclasses import dataclass, field, replace

import numpy as np

from desc3d.errors import InputError
from desc3d.files import Header, unit_scaling
from desc3d.files.units import between_units, unit_name
from desc3d.geometry import Points, Scan, overlap_of
from desc3d.interfaces import TOLERANCE, Status
from desc3d.registration.registrar import Estimate


@dataclass(frozen=True, eq=False)
class Registration:
    """What `register` returns.

    Attributes:
        transform: (4, 4) float64, from source to target. Without `success` it is only the best guess.
        confidence: In [0, 1]. With the default pipeline, the probability that the pose is right.
        success: Whether the confidence reaches the verifier's threshold, or the pose was `accepted`.
        status: A stable word. With success, "aligned" or "accepted". Otherwise "uncertain", "no-overlap", "ambiguous",
            "degenerate", "mirrored" or "scale".
        reason: Why it is no success, and what to try, in words.
        alternatives: Without success, the other poses that fit, as `Registration`s, best first.
        unit: The unit of the result's lengths, such as "metre": the one that the target states, or else the source.
            None if neither does. Where they state different units, `transform` includes the conversion.
        radius: The support radius that was used, in that unit.
        matches: How many matches the last level had.
        inliers: How many of those agree with the transform.
        overlap: The share of the source that lies on the target.
        matched: (matches, 2, 3): each match's position in the source and in the target.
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


def as_registration(source: Scan, target: Scan, estimate: Estimate) -> Registration:
    status, reason = estimate.status.value, estimate.reason
    if estimate.pose is None or estimate.problem is None:
        count = len(estimate.problem.matches) if estimate.problem else 0
        return Registration(np.eye(4), 0.0, source.radius, reason, count, status=status)
    matches = estimate.problem.matches
    matched = np.stack([source.to_cloud(matches.source), target.to_cloud(matches.target)], 1)

    def result(pose: Points, confidence: float) -> Registration:
        transform, overlap = source.pose_between_clouds(target, pose), overlap_of(source, target, pose)
        inliers = int(np.sum(matches.residuals(pose) < TOLERANCE))
        return Registration(
            transform, confidence, source.radius, reason, len(matches), inliers, overlap, matched, status
        )

    alternatives = tuple(result(*each) for each in estimate.alternatives)
    return replace(result(estimate.pose, estimate.confidence), alternatives=alternatives)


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
