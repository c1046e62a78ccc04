"""Farthest point sampling."""

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry import Indices, Points
from desc3d.interfaces import Detector

# A large cloud is first sampled down to this many points for each keypoint, so that time does not grow with both.
_POOL = 20
_SMALL = 2**16


class Farthest(Detector):
    """Each keypoint is as far as it can be from those before it. The first is the farthest from the centroid."""

    def select(self, points: Points, count: int, radius: float, rng: np.random.Generator) -> Indices:
        size = max(_SMALL, _POOL * count)
        pool = np.arange(len(points)) if len(points) <= size else rng.choice(len(points), size, replace=False)
        centred = (points[pool] - points[pool].mean(0)) / radius
        return pool[_farthest(np.ascontiguousarray(centred.T), min(count, len(pool)))]


@kernel
def _farthest(coordinates: Points, count: int) -> Indices:
    xs, ys, zs = coordinates[0], coordinates[1], coordinates[2]
    rows, gaps = np.empty(count, np.int64), np.full(len(xs), np.inf)
    row = np.argmax(xs * xs + ys * ys + zs * zs)
    for found in range(count):
        rows[found] = row
        x, y, z = xs[row], ys[row], zs[row]
        for i in range(len(xs)):
            gaps[i] = min(gaps[i], (xs[i] - x) ** 2 + (ys[i] - y) ** 2 + (zs[i] - z) ** 2)
        row = np.argmax(gaps)
        if gaps[row] == 0:  # only repeats are left
            return rows[: found + 1]
    return rows
