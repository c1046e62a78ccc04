"""Random keypoints."""

import numpy as np

from desc3d.geometry import Indices, Points
from desc3d.interfaces import Detector


class Random(Detector):
    """Points drawn uniformly, as the benchmarks draw them. Repeats of one point, such as (0, 0, 0), count once."""

    def select(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Indices:
        drawn = count
        while True:
            rows = rng.choice(len(points), min(drawn, len(points)), replace=False)
            _, firsts = np.unique(points[rows], axis=0, return_index=True)
            if len(firsts) >= count or drawn >= len(points):
                return rows[np.sort(firsts)[:count]]
            drawn *= 2
