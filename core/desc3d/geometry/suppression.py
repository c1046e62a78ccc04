"""Non-maximum suppression. Points are (N, 3), best first, and lengths are in support radii."""

import math
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.voxels import representatives

# Keypoints are this share of the side of the square apart that each would have to itself. That gives about UKPGAN's
# two settings, for a dozen on an object and for 250 in a room.
_SPACING_OF_SHARE = 0.3
_AREA_VOXEL = 0.25


def suppress(points: Points, spacing: float, count: int | None = None) -> Indices:
    """The rows of up to `count` points. Each one that is kept removes those within `spacing`, inclusive."""
    return _greedy(KDTree(points, balanced_tree=False), spacing, count)


def suppress_to_count(points: Points, count: int) -> Indices:
    """As `suppress`, at a spacing that suits the surface's area and leaves `count` points."""
    area = len(representatives(points, _AREA_VOXEL)[0]) * _AREA_VOXEL**2
    tree, spacing = KDTree(points, balanced_tree=False), _SPACING_OF_SHARE * math.sqrt(area / count)
    for closer in (1, 0.5, 0):
        if len(rows := _greedy(tree, closer * spacing, count)) == count:
            break
    return rows


def _greedy(tree: Any, spacing: float, count: int | None) -> Indices:
    removed, kept = np.zeros(tree.n, np.bool_), list[int]()
    for candidate in range(tree.n):
        if len(kept) == count:
            break
        if not removed[candidate]:
            kept.append(candidate)
            removed[tree.query_ball_point(tree.data[candidate], spacing)] = True
    return np.array(kept, np.int64)
