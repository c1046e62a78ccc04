"""Random keypoints."""

import numpy as np

from desc3d.geometry import Indices, Points
from desc3d.interfaces import Detector


class Random(Detector):
    """Points drawn uniformly, as the benchmarks draw them. Repeats of one point, such as (0, 0, 0), count once."""

    def select(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Indices:
        order = rng.permutation(len(points))
        drawn = count
        while True:
            _, firsts = np.unique(points[order[:drawn]], axis=0, return_index=True)
            if len(firsts) >= count or drawn >= len(points):
                return order[np.sort(firsts)[:count]]
            drawn *= 2
