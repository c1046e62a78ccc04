"""One keypoint in each voxel."""

import numpy as np

from desc3d.geometry import Indices, Points, representatives, voxel_for
from desc3d.interfaces import Detector


class Voxel(Detector):
    """The point nearest each voxel's centroid, at the voxel size that leaves about as many as are wanted."""

    def select(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Indices:
        local = (points - np.median(points, axis=0)) / radius
        rows, _ = representatives(local, voxel_for(local, 1.1 * count, most=1) or 1.0)
        return rng.permutation(rows)[:count]
