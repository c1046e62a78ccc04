"""Describing a large scan only where a small one may lie."""

from dataclasses import replace

import numpy as np

from desc3d.geometry import Points, inverse, move
from desc3d.interfaces import Level, Verification

# The larger scan keeps this many keypoints for each of the smaller one's, and at least the second number.
_TIMES, _FEWEST = 3, 4000


def focused(level: Level, earlier: Verification) -> Level:
    """Of a scan that has far more keypoints, those around where the most confident poses put the other."""
    poses = earlier.candidates.poses[np.argsort(-earlier.confidences, kind="stable")]
    if len(level.source) < len(level.target):
        return replace(level, target=_around(level.source, level.target, poses))
    return replace(level, source=_around(level.target, level.source, np.array([inverse(pose) for pose in poses])))


def _around(small: Points, large: Points, poses: Points) -> Points:
    most = max(_TIMES * len(small), _FEWEST)
    if len(large) < 1.5 * most or not len(small):
        return large
    centre, kept = small.mean(0), np.zeros(len(large), np.bool_)
    radius = np.quantile(np.linalg.norm(small - centre, axis=1), 0.9)
    for pose in poses:
        kept |= np.square(large - move(centre, pose)).sum(1) < radius**2
        if kept.sum() >= most:
            break
    return large[kept]
