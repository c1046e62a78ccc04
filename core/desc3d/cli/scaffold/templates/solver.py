import numpy as np
from pydantic import Field

from desc3d.geometry import Points, fit_pose, make_pose, move
from desc3d.interfaces import Matches, Solver


class Template(Solver):
    """Each match's two frames give a pose. The one that most matches agree with is refitted to those."""

    class Config(Solver.Config):
        tries: int = Field(500, ge=1, description="how many of the best matches propose a pose")

    def solve(self, matches: Matches, tolerance: float, rng: np.random.Generator) -> Points | None:
        """A (4, 4) pose, source -> target, or None."""
        best = np.zeros(len(matches), bool)
        for i in range(min(self.config.tries, len(matches))):
            rotation = (matches.target_frames[i] @ matches.source_frames[i].T).astype(float)
            pose = make_pose(rotation, matches.target[i] - rotation @ matches.source[i])
            agree = np.linalg.norm(move(matches.source, pose) - matches.target, axis=1) < tolerance
            best = max(best, agree, key=np.count_nonzero)
        return fit_pose(matches.source[best], matches.target[best]) if best.sum() >= 3 else None
