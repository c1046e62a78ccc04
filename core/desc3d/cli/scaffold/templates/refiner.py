import numpy as np
from pydantic import Field

from desc3d.geometry import Points, Refinement, Scan, evaluate_poses, evenly_spaced, fit_pose, move
from desc3d.interfaces import Refiner


class Template(Refiner):
    """Point-to-point ICP."""

    class Config(Refiner.Config):
        iterations: int = Field(30, ge=1)
        distance: float = Field(0.15, gt=0, description="the furthest that a point's partner may be, in support radii")

    def refine(self, source: Scan, target: Scan, poses: Points) -> Refinement:
        """(H, 4, 4) poses in, and the same number out. `evaluate_poses` adds what verifiers read."""
        points, poses = evenly_spaced(source, 500), poses.copy()
        for pose in poses:
            for _ in range(self.config.iterations):
                distances, partners = target.tree.query(move(points, pose), distance_upper_bound=self.config.distance)
                if (found := np.isfinite(distances)).sum() < 3:
                    break
                pose[:] = fit_pose(points[found], target.points[partners[found]])
        return evaluate_poses(source, target, poses)
