"""A pose between two scans' own units, with its verdict."""

from dataclasses import dataclass, replace

from desc3d.geometry import Points
from desc3d.interfaces import Problem, Status


@dataclass(frozen=True)
class Estimate:
    """A (4, 4) pose, or None if the solver found none, and the last `problem`.

    `alternatives` are other poses that fit, each with its confidence. After the final fit, `covariance` is (7, 7), of
    a rotation, translation and log scale about the target scan's centre; and a guess has `held` so many motions.
    `by_colour` says that brightness, not the verifier, made it a success.
    """

    pose: Points | None
    confidence: float
    status: Status
    reason: str
    problem: Problem | None
    alternatives: tuple[tuple[Points, float], ...] = ()
    covariance: Points | None = None
    held: int = 0
    by_colour: bool = False

    @property
    def total_confidence(self) -> float:
        """That the pose or one of the alternatives is right."""
        return min(self.confidence + sum(confidence for _, confidence in self.alternatives), 1.0)

    def aligned(self, pose: Points, confidence: float) -> "Estimate":
        return replace(self, pose=pose, confidence=confidence, status=Status.ALIGNED, reason="", alternatives=())
