"""Viewpoints chosen for each keypoint by clustering the directions from which it is seen (Huang et al. 2018)."""

import math

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry import Floats, Indices, Mask, Patches, Points, fibonacci_directions

CLUSTERS = 3
_DIRECTIONS = fibonacci_directions(300)[:150]  # the upper half
_ANGLES = np.arccos(np.clip(_DIRECTIONS @ _DIRECTIONS.T, -1, 1))


def clustered_directions(patches: Patches, point_radius: float) -> Points:
    """(K, 3, 3): three unit directions for each keypoint, in its frame. Only its own patch can hide it."""
    near, medoids = patches.within(), np.empty((len(patches), CLUSTERS), np.int64)
    packed = near.offsets, near.starts, near.counts
    launch(_cluster, len(patches), *packed, _DIRECTIONS, _ANGLES, point_radius, medoids, grain=8)
    return _DIRECTIONS[medoids]


@kernel
def _cluster(
    first: int,
    last: int,
    offsets: Floats,
    starts: Indices,
    counts: Indices,
    directions: Points,
    angles: Points,
    point_radius: float,
    medoids: Indices,
) -> None:
    visible: Mask = np.empty(len(directions), np.bool_)
    for k in range(first, last):
        visible[:] = True
        for i in range(starts[k], starts[k] + counts[k]):
            x, y, z = offsets[0, i], offsets[1, i], offsets[2, i]
            square = x * x + y * y + z * z
            if square > 4 * point_radius**2:  # nearer points are the keypoint's own surface
                grazing = math.sqrt(square - point_radius**2)
                for d in range(len(directions)):
                    visible[d] &= x * directions[d, 0] + y * directions[d, 1] + z * directions[d, 2] < grazing
        _medoids(np.flatnonzero(visible | (visible.sum() < CLUSTERS)), angles, medoids[k])


@kernel
def _medoids(members: Indices, angles: Points, medoids: Indices) -> None:
    gaps = angles[members[0]][members]
    for cluster in range(CLUSTERS):  # each starts as far as it can from those before it
        medoids[cluster] = members[gaps.argmax()]
        gaps = np.minimum(gaps, angles[medoids[cluster]][members]) if cluster else angles[medoids[0]][members]
    owners = np.zeros(len(members), np.int64)
    for _ in range(8):
        for i in range(len(members)):
            for cluster in range(CLUSTERS):
                if angles[members[i], medoids[cluster]] < angles[members[i], medoids[owners[i]]]:
                    owners[i] = cluster
        lowest = np.full(CLUSTERS, np.inf)
        for i in range(len(members)):
            cost = 0.0
            for j in range(len(members)):
                cost += angles[members[i], members[j]] * (owners[j] == owners[i])
            if cost < lowest[owners[i]]:
                lowest[owners[i]], medoids[owners[i]] = cost, members[i]
