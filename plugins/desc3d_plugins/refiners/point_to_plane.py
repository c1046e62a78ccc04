"""Point-to-plane ICP."""

from typing import Any

from pydantic import Field

from desc3d.geometry import (
    DENSE_PAIR,
    Fit,
    Motions,
    Points,
    Refinement,
    Scan,
    coarse_icp,
    dense_icp,
    fine_icp,
    surface_residuals,
)
from desc3d.interfaces import Refiner

_ITERATIONS, _LEAST_STEP = 12, 5e-4


class PointToPlane(Refiner):
    """Robust weights narrow to the noise that it finds. It uses 2000 points of the overlap, or all if they are many."""

    class Config(Refiner.Config):
        dense: int = Field(
            DENSE_PAIR, ge=0, description="a pair with this many points in all ends on all of them, though it was easy"
        )
        colour: bool = Field(True, description="colour or intensity settles what the geometry leaves open")

    config: Config

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.uses_colour = config.colour

    def refine(self, source: Scan, target: Scan, poses: Points) -> Refinement:
        return fine_icp(source, target, poses)

    def refine_coarsely(self, source: Scan, target: Scan, poses: Points, sample: int, iterations: int) -> Refinement:
        return coarse_icp(source, target, poses, sample, iterations)

    def conclude(self, source: Scan, target: Scan, pose: Points, motions: Motions, thorough: bool = False) -> Fit:
        for _ in range(0 if motions.are_rigid else _ITERATIONS):  # `refine` has converged among the rigid ones
            step = surface_residuals(source, target, pose).step(pose, motions)
            pose = motions.pose(step) @ pose
            if step @ step < _LEAST_STEP**2:
                break
        is_dense = thorough or len(source.cloud) + len(target.cloud) >= self.config.dense
        return dense_icp(source, target, pose, motions) if is_dense else Fit.evaluated(source, target, pose)
