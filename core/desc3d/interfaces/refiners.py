"""Refiners, which improve poses on the scans' own points."""

from typing import Any, ClassVar

from desc3d.geometry import Fit, Motions, Points, Refinement, Scan
from desc3d.interfaces.component import Component


class Refiner(Component):
    """Local registration, such as ICP. Implement `refine`. It may be called from several threads at once.

    Poses are (H, 4, 4), from the source scan's units to the target's. `desc3d.geometry.evaluate_poses` gives any poses
    the residuals and information matrices that verifiers expect.
    """

    kind = "refiner"
    required: ClassVar[tuple[str, ...]] = ("refine",)
    # Whether colour or intensity may move a pose where the geometry leaves it free, and choose among poses that fit.
    uses_colour: bool = False

    def __init__(self, config: Any) -> None:
        self.config = config

    def refine(self, source: Scan, target: Scan, poses: Points) -> Refinement:
        """The poses, in order, at full precision."""
        raise NotImplementedError

    def refine_coarsely(self, source: Scan, target: Scan, poses: Points, sample: int, iterations: int) -> Refinement:
        """The same for many rough candidates, where speed matters: about `sample` points and `iterations` steps do."""
        return self.refine(source, target, poses)

    def conclude(self, source: Scan, target: Scan, pose: Points, motions: Motions, thorough: bool = False) -> Fit:
        """A pair's final pose, from one that `refine` gave, moved only by the `motions`, which may include scale.

        The covariance is estimated from the fit's residuals. If `thorough`, a few milliseconds do not matter.
        """
        return Fit.evaluated(source, target, pose)
