import numpy as np
from pydantic import Field

from desc3d.geometry import Refinement, overlap_of
from desc3d.interfaces import Problem, Status, Verification, Verifier


class Template(Verifier):
    """Trusts a pose that puts enough of the source on the target."""

    class Config(Verifier.Config):
        overlap: float = Field(0.4, gt=0, le=1, description="the share at which a pose becomes a success")

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        """A confidence in [0, 1] for each candidate, and the status to report if the best is under 0.5."""
        overlaps = np.array([overlap_of(problem.source, problem.target, pose) for pose in candidates.poses])
        return Verification(problem, candidates, (0.5 * overlaps / self.config.overlap).clip(max=1), Status.NO_OVERLAP)
