"""The result of registering a pair, in the clouds' own coordinates."""

from dataclasses import dataclass, field, replace

import numpy as np

from desc3d.files import Header, unit_scaling
from desc3d.files.units import between_units, unit_name
from desc3d.geometry import Points, Scan, overlap_of
from desc3d.interfaces import SUCCESS, TOLERANCE, Status
from desc3d.registration.registrar import Estimate


@dataclass(frozen=True, eq=False)
class Registration:
    """What `register` returns.

    Attributes:
        transform: (4, 4) float64, from source to target. Without `success` it is only the best guess.
        confidence: In [0, 1]. With the default pipeline, the probability that the pose is right.
        success: Whether the confidence is at least 0.5.
        status: A stable word: "aligned", "uncertain", "no-overlap", "ambiguous" or "degenerate".
        reason: Why it is no success, in words.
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
    success: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "success", self.confidence >= SUCCESS)
        if self.success:
            object.__setattr__(self, "status", Status.ALIGNED.value)


def as_registration(source: Scan, target: Scan, estimate: Estimate) -> Registration:
    pose, matches, status = estimate.pose, estimate.matches, estimate.status.value
    if pose is None or matches is None:
        return Registration(np.eye(4), 0.0, source.radius, estimate.reason, len(matches or ()), status=status)
    return Registration(
        source.pose_between_clouds(target, pose),
        estimate.confidence,
        source.radius,
        estimate.reason,
        len(matches),
        int(np.sum(matches.residuals(pose) < TOLERANCE)),
        overlap_of(source, target, pose),
        np.stack([source.to_cloud(matches.source), target.to_cloud(matches.target)], 1),
        status,
    )


def in_own_units(result: Registration, source: Header, target: Header, unit: float | None) -> Registration:
    """The result for two clouds that were brought to one `unit`, for their coordinates as they were."""
    scalings = [unit_scaling(header, unit).diagonal()[:3] for header in (source, target)]
    return replace(
        result,
        transform=between_units(result.transform, source, target, unit),
        matched=None if result.matched is None else result.matched / scalings,
        unit=unit_name(unit),
    )
