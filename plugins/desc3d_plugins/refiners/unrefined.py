"""No refinement."""

from desc3d.geometry import Points, Refinement, Scan, evaluate_poses
from desc3d.interfaces import Refiner


class Unrefined(Refiner):
    """Leaves the solver's poses as they are, as benchmarks of descriptors and solvers do. They are verified as such."""

    def refine(self, source: Scan, target: Scan, poses: Points) -> Refinement:
        return evaluate_poses(source, target, poses)
