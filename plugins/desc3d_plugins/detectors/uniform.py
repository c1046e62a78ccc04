"""Random keypoints."""

import numpy as np

from desc3d.geometry import Indices, Points
from desc3d.interfaces import Detector


class Random(Detector):
    """Points drawn uniformly, as the benchmarks draw them."""

    def select(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Indices:
        return rng.choice(len(points), min(count, len(points)), replace=False)
