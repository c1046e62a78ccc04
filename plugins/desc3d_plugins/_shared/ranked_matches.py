"""Matches ranked by how much they stand out, by a softmax in both directions."""

import math

import numpy as np
import torch
from torch import Tensor

from desc3d.geometry import Floats, Indices, nearest_rows
from desc3d.interfaces import FeaturePair

# Inliers in one voxel of this size, in support radii, are one piece of evidence, not many.
INLIER_VOXEL = 0.5
# Of the softmax over squared distances, for descriptors whose variance is 1.
_TEMPERATURE = 0.14


class RankedMatches:
    """Get it by `features.derived(RankedMatches)`. `matches` has each keypoint's nearest in the other scan.

    `source` and `target` are the descriptors divided by the temperature's root, and `source_log_sums` and
    `target_log_sums` the log of each one's softmax denominator.
    """

    def __init__(self, features: FeaturePair) -> None:
        self.source, self.target = features.source.descriptors, features.target.descriptors
        self.source_log_sums, self.target_log_sums = (np.zeros(len(x), np.float32) for x in (self.source, self.target))
        rows = self._rank(features.device) if features.fewest >= 3 else np.empty((0, 2), np.int64)
        self.matches = features.matches(rows)

    def _rank(self, device: torch.device) -> Indices:
        scale = np.float32(1 / math.sqrt(_TEMPERATURE * max(float(self.target.var(0).sum()), 1e-20)))
        self.source, self.target = scale * self.source, scale * self.target
        source, target = (torch.from_numpy(side).to(device) for side in (self.source, self.target))
        (ahead, self.source_log_sums), (back, self.target_log_sums) = _nearest(source, target), _nearest(target, source)
        one_way = np.flatnonzero(ahead[back] != np.arange(len(back)))
        i, j = np.append(np.arange(len(ahead)), back[one_way]), np.append(ahead, one_way)
        squares = np.square(self.source[i] - self.target[j]).sum(1)
        log_odds = -squares - (self.source_log_sums[i] + self.target_log_sums[j]) / 2
        return np.stack([i, j], 1).take(np.argsort(-log_odds, kind="stable"), 0)


def _nearest(ours: Tensor, theirs: Tensor) -> tuple[np.ndarray, Floats]:
    found = nearest_rows(ours, theirs, log_sums=True)
    return found.partners.cpu().numpy(), found.log_sums.cpu().numpy()
