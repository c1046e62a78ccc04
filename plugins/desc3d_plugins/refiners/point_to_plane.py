"""Point-to-plane ICP."""

from desc3d.geometry import Points, Refinement, Scan, coarse_icp, evenly_spaced, fine_surface, point_to_plane_icp
from desc3d.interfaces import Refiner

_SAMPLE, _ITERATIONS = 2000, 12


class PointToPlane(Refiner):
    """Robust weights narrow to the noise that it finds. It ends on 2000 of the overlap's points."""

    def refine(self, source: Scan, target: Scan, poses: Points) -> Refinement:
        points, surface = evenly_spaced(source, 8 * _SAMPLE), fine_surface(target)
        # With less damping, a pose creeps along nearly bare planes.
        return point_to_plane_icp(
            points, surface, poses, _SAMPLE, _ITERATIONS, least_step=5e-4, damping=3e-3, least_residual=0.002
        )

    def refine_coarsely(self, source: Scan, target: Scan, poses: Points, sample: int, iterations: int) -> Refinement:
        return coarse_icp(source, target, poses, sample, iterations)
