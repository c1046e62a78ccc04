"""Where a scene was seen from, closely enough to reason about what hides what."""

from dataclasses import dataclass

import numpy as np

from desc3d.geometry import Cloud, Points, fibonacci_directions, voxel_centroids, voxel_for
from desc3d.geometry.depth_image import axes_along, view_faults
from desc3d.geometry.voxels import middle
from desc3d.threads import parallel_map

_VOXELS, _SAMPLE = 9000, 40_000
# The cost of each of the `view_faults`.
_WEIGHTS = np.array([2.0, 0.7, 0.5])
# The cloud's own viewpoint, or its origin, is believed if it conceals less than the first share, is within so many
# extents, and has less than the last share too near.
_CLEARLY_SEEN, _FURTHEST, _MOST_NEAR = 0.007, 100, 0.3
# A scene that conceals more of itself than this from everywhere had several viewpoints.
_MOST_CONCEALED = 0.012
# The search starts on spheres about the scene, of these radii in its extents, and descends from so many places.
_SHELLS, _DIRECTIONS, _DESCENTS = (0.8, 1.5, 2.5, 5.0), 70, 10
# A place on the other side is tried too if it costs at most this much more.
_AS_GOOD = 0.03


def viewpoints(cloud: Cloud) -> list[Points | None]:
    """The places of its sensor, to try in turn: two if it looks alike from behind. None stands for no one place."""
    sample = cloud.points[:: len(cloud) // _SAMPLE + 1]
    centre, voxel = middle(sample), voxel_for(sample, _VOXELS, most=0.7)
    scene = _Scene(voxel_centroids(sample - centre, voxel)[0], voxel)
    stated = np.zeros(3) if cloud.viewpoint is None else cloud.viewpoint
    best = stated - centre
    concealed, _, near = scene.faults(best)
    fallback: list[Points | None] = []
    if concealed > _CLEARLY_SEEN or near > _MOST_NEAR or np.linalg.norm(best) > _FURTHEST * scene.extent:
        best, fallback = scene.searched(), [None]  # the search can end in the wrong place
        if scene.faults(best)[0] > _MOST_CONCEALED:
            return [None]
    elif cloud.viewpoint is not None and cloud.viewpoint.any():
        return [stated]
    has_rival = scene.cost(-best) < scene.cost(best) + _AS_GOOD
    return [centre + best, *[centre - best] * has_rival, *fallback]


@dataclass(frozen=True)
class _Scene:
    """(N, 3) points about the origin, a `voxel` apart."""

    points: Points
    voxel: float

    @property
    def extent(self) -> float:
        return float(np.median(np.linalg.norm(self.points, axis=1))) + self.voxel

    def faults(self, place: Points) -> Points:
        return np.array(view_faults(self.points, (place[0], place[1], place[2]), self.voxel))

    def cost(self, place: Points) -> float:
        return float(self.faults(place) @ _WEIGHTS)

    def searched(self) -> Points:
        shells = np.resize(_SHELLS, len(_SHELLS) * _DIRECTIONS)[:, None]
        places = self.extent * shells * fibonacci_directions(len(shells))
        starts = places[np.argsort(parallel_map(self.cost, list(places)), kind="stable")[:_DESCENTS]]
        return min(parallel_map(self._descended, list(starts)), key=self.cost)

    def _descended(self, place: Points) -> Points:
        """By pattern search, in longer steps along the line of sight, which matters least."""
        least, step = self.cost(place), 0.2 * float(np.linalg.norm(place))
        for _ in range(30):
            axes = np.array(axes_along((place[0], place[1], place[2]))) * [[1], [1], [2]]
            tried = place + step * np.r_[axes, -axes]
            costs = [self.cost(each) for each in tried]
            if min(costs) < least:
                least, place = min(costs), tried[np.argmin(costs)]
            elif (step := step / 2) < self.voxel:
                break
        return place
