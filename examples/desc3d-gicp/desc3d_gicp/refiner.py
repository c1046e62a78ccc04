"""small_gicp's GICP as a refiner."""

import numpy as np
import small_gicp

from desc3d.geometry import coarse_icp, evaluate_poses
from desc3d.interfaces import Refiner


def prepared(scan):
    cloud = small_gicp.PointCloud(scan.points)
    tree = small_gicp.KdTree(cloud)
    small_gicp.estimate_covariances(cloud, tree)
    return cloud, tree


class Gicp(Refiner):
    """Generalised ICP (Segal et al. 2009) on all of both scans' points. Rough candidates get the built-in ICP."""

    class Config(Refiner.Config):
        distance: float = 0.1  # the furthest that a point's partner may be, in support radii

    def refine(self, source, target, poses):
        (moving, _), (fixed, tree) = source.derived(prepared, prepared), target.derived(prepared, prepared)
        results = (
            small_gicp.align(fixed, moving, tree, pose, max_correspondence_distance=self.config.distance)
            for pose in poses
        )
        return evaluate_poses(source, target, np.array([result.T_target_source for result in results]))

    def refine_coarsely(self, source, target, poses, sample, iterations):
        return coarse_icp(source, target, poses, sample, iterations)
