"""Point-to-plane ICP."""

import numpy as np
from scipy.spatial.transform import Rotation

from desc3d.geometry.cloud import Points
from desc3d.geometry.poses import make_pose, move
from desc3d.geometry.scan import Scan

_SAMPLE = 3000
# How far a point may be from its partner, in support radii, round by round.
_REACHES = (0.25, 0.1)
_ITERATIONS = 12
_CONVERGED = 1e-3


def overlap_of(source: Scan, target: Scan, pose: Points) -> float:
    """The share of the source that the pose puts on the target."""
    return float(
        np.isfinite(target.tree.query(move(_sample(source), pose), distance_upper_bound=_REACHES[-1])[0]).mean()
    )


def _sample(scan: Scan) -> Points:
    return scan.points[:: -(-len(scan.points) // _SAMPLE)]


def refine(source: Scan, target: Scan, pose: Points) -> tuple[Points, float]:
    """Improve a pose between two scans' own units. The worse a point fits its plane, the less it weighs.

    Also returns how firmly the shared surfaces resist the easiest motion: about 0 if they can slide or spin, and at
    most 1/3.
    """
    points, stiffness = _sample(source), 0.0
    for reach in _REACHES:
        for _ in range(_ITERATIONS):
            moved = move(points, pose)
            distances, nearest = target.tree.query(moved, distance_upper_bound=reach)
            near = np.isfinite(distances)
            if near.sum() < 6:
                return pose, 0.0
            moved, normals = moved[near], target.normals[nearest[near]].astype(np.float64)
            residuals = np.einsum("ij,ij->i", target.points[nearest[near]] - moved, normals)
            weights = 1 / (1 + (3 * residuals / reach) ** 2) ** 2
            # About the centroid and in units of the extent, turning and shifting are comparable.
            centre = moved.mean(0)
            extent = max(float(np.sqrt(np.mean(np.sum((moved - centre) ** 2, 1)))), reach)
            jacobian = np.hstack([np.cross((moved - centre) / extent, normals), normals])
            weighted = jacobian.T * (weights / weights.sum())
            hessian = weighted @ jacobian
            step = np.linalg.solve(hessian + 1e-4 * np.eye(6), weighted @ residuals)
            turn = Rotation.from_rotvec(step[:3] / extent).as_matrix()
            pose = make_pose(turn, centre + step[3:] - turn @ centre) @ pose
            stiffness = float(np.linalg.eigvalsh(hessian)[0])
            if np.linalg.norm(step) < _CONVERGED:
                break
    return pose, stiffness
