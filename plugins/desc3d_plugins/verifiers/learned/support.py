"""How far the descriptors support a pose: its inliers, and how alike the keypoints are that it brings together."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from desc3d.compute import allocation_free, argmin, kernel, launch
from desc3d.geometry import (
    Floats,
    Points,
    Surface,
    count_voxels,
    make_surface,
    move,
    nearest,
    row_of,
    squared_distances,
    transformed,
)
from desc3d.interfaces import TOLERANCE, FeaturePair, Matches
from desc3d_plugins._shared.ranked_matches import INLIER_VOXEL, RankedMatches

_COLUMNS, _PROBES = 8, 800
# Matches that are ranked this high also count apart.
_LEADING = 200
# In support radii, how far from a pose's own a rival match must end; and the distances held at a time.
_ELSEWHERE, _DISTANCES = 1.0, 2**20


def descriptor_support(levels: Sequence[FeaturePair], poses: Points) -> Points:
    """(H, 8) sums for each pose, over the levels."""
    return sum((_support(features, poses) for features in levels), np.zeros((len(poses), _COLUMNS)))


def _support(features: FeaturePair, poses: Points) -> Points:
    sums, ranked = np.zeros((len(poses), _COLUMNS)), features.derived(RankedMatches)
    if len(ranked.matches):
        ends = map(np.ascontiguousarray, (ranked.matches.source, ranked.matches.target))
        launch(_inliers, len(poses), *ends, poses, sums, grain=16)
        keypoints = features.source.positions, features.derived(_target_keypoints)
        descriptors = ranked.source, ranked.target, ranked.source_log_sums, ranked.target_log_sums
        launch(_similarity, len(poses), *keypoints, *descriptors, poses, sums, grain=4)
    return sums


def matches_elsewhere(features: FeaturePair, pose: Points) -> Matches:
    """For some source keypoints, the nearest descriptor away from where the pose puts them."""
    ranked = features.derived(RankedMatches)
    if not len(ranked.matches):
        return ranked.matches
    rows = np.arange(0, len(ranked.source), len(ranked.source) // _PROBES + 1)
    positions = move(features.source.positions[rows], pose), features.target.positions
    found = np.empty_like(rows)
    for part in np.array_split(np.arange(len(rows)), len(rows) * len(ranked.target) // _DISTANCES + 1):
        unlike, apart = (
            squared_distances(torch.from_numpy(source[part]), torch.from_numpy(target))
            for source, target in ((ranked.source[rows], ranked.target), positions)
        )
        found[part] = argmin(unlike + 1e6 * (apart < _ELSEWHERE**2)).numpy()
    return features.matches(np.stack([rows, found], 1))


def _target_keypoints(features: FeaturePair) -> Surface:
    return make_surface(features.target.positions, TOLERANCE)


@kernel
def _inliers(first: int, last: int, source: Points, target: Points, poses: Points, sums: Points) -> None:
    """Columns 0 to 3: the inliers, softly counted; the leading ones; their voxels; all matches."""
    inliers = np.empty_like(source)
    for h in range(first, last):
        pose, count = poses[h], 0
        for i in range(len(source)):
            x, y, z = transformed(pose, row_of(source, i))
            weight = 1 - ((x - target[i, 0]) ** 2 + (y - target[i, 1]) ** 2 + (z - target[i, 2]) ** 2) / TOLERANCE**2
            if weight > 0:
                sums[h, 0] += weight
                sums[h, 1] += weight * _LEADING / (_LEADING + i)
                inliers[count, 0], inliers[count, 1], inliers[count, 2] = row_of(source, i)
                count += 1
        sums[h, 2], sums[h, 3] = count_voxels(inliers[:count], INLIER_VOXEL), len(source)


@allocation_free
def _similarity(
    first: int,
    last: int,
    positions: Points,
    keypoints: Surface,
    source: Floats,
    target: Floats,
    source_log_sums: Floats,
    target_log_sums: Floats,
    poses: Points,
    sums: Points,
) -> None:
    """Columns 4 to 7: keypoints that land on one; their log odds over chance: clipped, if positive, if far below."""
    stride, chance = len(positions) // _PROBES + 1, 0.5 * math.log(len(source) * len(target))
    for h in range(first, last):
        pose = poses[h]
        for i in range(0, len(positions), stride):
            found = nearest(keypoints, transformed(pose, row_of(positions, i)), 0.8 * TOLERANCE)
            if found >= 0:
                j, square = keypoints.rows[found], np.float32(0)
                for channel in range(np.uint64(source.shape[1])):
                    gap = source[i, channel] - target[j, channel]
                    square += gap * gap
                odds = chance - square - (source_log_sums[i] + target_log_sums[j]) / 2
                sums[h, 4] += stride
                sums[h, 5] += stride * max(odds, -6.0)
                sums[h, 6] += stride * max(odds - 1, 0.0)
                sums[h, 7] += stride * (odds < -4)
