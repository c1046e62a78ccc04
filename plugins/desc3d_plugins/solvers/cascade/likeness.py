"""Matches ranked by how much they stand out, and how alike the descriptors are that a pose brings together."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from desc3d.compute import argmin, kernel, launch
from desc3d.geometry import Floats, Points, Surface, count_voxels, make_surface, move, nearest, row_of, transformed
from desc3d.geometry.matching import nearest_rows, squared_distances
from desc3d.interfaces import TOLERANCE, Look, Matches

# Of the softmax over squared distances, for descriptors whose variance is 1.
_TEMPERATURE = 0.14
_PROBES = 800
# Matches count once for each place of this size, in support radii. Those ranked this high also count apart.
_PLACE, _LEADING = 0.5, 200
_ELSEWHERE, _DISTANCES = 1.0, 2**20
COLUMNS = 8


class Likeness:
    """`matches` holds each keypoint's nearest in the other scan. The likeliest come first, by a softmax both ways."""

    def __init__(self, look: Look) -> None:
        self.look = look
        scale = 1 / math.sqrt(_TEMPERATURE * max(float(look.target.descriptors.var(0).sum()), 1e-20))
        self.ours, self.theirs = (np.float32(scale) * side.descriptors for side in (look.source, look.target))
        ours, theirs = (torch.from_numpy(side).to(look.device) for side in (self.ours, self.theirs))
        (ahead, self.our_crowds), (back, self.their_crowds) = _nearest(ours, theirs), _nearest(theirs, ours)
        unshared = np.flatnonzero(ahead[back] != np.arange(len(back)))
        i, j = np.append(np.arange(len(ahead)), back[unshared]), np.append(ahead, unshared)
        odds = -np.square(self.ours[i] - self.theirs[j]).sum(1) - (self.our_crowds[i] + self.their_crowds[j]) / 2
        self.matches = look.matches(np.stack([i, j], 1)[np.argsort(-odds, kind="stable")])

    @cached_property
    def _keypoints(self) -> Surface:
        return make_surface(self.look.target.places, TOLERANCE)

    def elsewhere(self, pose: Points) -> Matches:
        """For some source keypoints, the nearest descriptor away from where the pose puts them."""
        rows = np.arange(0, len(self.ours), len(self.ours) // _PROBES + 1)
        places = move(self.look.source.places[rows], pose), self.look.target.places
        found = np.empty_like(rows)
        for part in np.array_split(np.arange(len(rows)), len(rows) * len(self.theirs) // _DISTANCES + 1):
            unlike, apart = (
                squared_distances(torch.from_numpy(ours[part]), torch.from_numpy(theirs))
                for ours, theirs in ((self.ours[rows], self.theirs), places)
            )
            found[part] = argmin(unlike + 1e6 * (apart < _ELSEWHERE**2)).numpy()
        return self.look.matches(np.stack([rows, found], 1))

    def of(self, poses: Points) -> Points:
        """(H, COLUMNS) sums for each pose, which add up over several looks."""
        sums, matches = np.zeros((len(poses), COLUMNS)), self.matches
        launch(
            _agreement, len(poses), *map(np.ascontiguousarray, (matches.source, matches.target)), poses, sums, grain=16
        )
        sides = self.look.source.places, self._keypoints, self.ours, self.theirs, self.our_crowds, self.their_crowds
        launch(_neighbours, len(poses), *sides, poses, sums, grain=4)
        return sums


def _nearest(ours: Tensor, theirs: Tensor) -> tuple[np.ndarray, Floats]:
    """Each row's nearest, and the log of the sum of exp(-squared distance) over all."""
    found = nearest_rows(ours, theirs, crowds=True)
    return found.partners.cpu().numpy(), found.crowds.cpu().numpy()


@kernel
def _agreement(first: int, last: int, source: Points, target: Points, poses: Points, sums: Points) -> None:
    """Columns 0 to 3: the matches that agree, softly counted; the leading ones; their places; all matches."""
    agreeing = np.empty_like(source)
    for h in range(first, last):
        pose, count = poses[h], 0
        for i in range(len(source)):
            x, y, z = transformed(pose, row_of(source, i))
            weight = 1 - ((x - target[i, 0]) ** 2 + (y - target[i, 1]) ** 2 + (z - target[i, 2]) ** 2) / TOLERANCE**2
            if weight > 0:
                sums[h, 0] += weight
                sums[h, 1] += weight * _LEADING / (_LEADING + i)
                agreeing[count, 0], agreeing[count, 1], agreeing[count, 2] = row_of(source, i)
                count += 1
        sums[h, 2], sums[h, 3] = count_voxels(agreeing[:count], _PLACE), len(source)


@kernel
def _neighbours(
    first: int,
    last: int,
    places: Points,
    keypoints: Surface,
    ours: Floats,
    theirs: Floats,
    our_crowds: Floats,
    their_crowds: Floats,
    poses: Points,
    sums: Points,
) -> None:
    """Columns 4 to 7: keypoints that land on one; their log odds over chance: clipped, if positive, if far below."""
    stride, chance = len(places) // _PROBES + 1, 0.5 * math.log(len(ours) * len(theirs))
    for h in range(first, last):
        pose = poses[h]
        for i in range(0, len(places), stride):
            found = nearest(keypoints, transformed(pose, row_of(places, i)), 0.8 * TOLERANCE)
            if found >= 0:
                j, square = keypoints.rows[found], np.float32(0)
                for channel in range(np.uint64(ours.shape[1])):
                    gap = ours[i, channel] - theirs[j, channel]
                    square += gap * gap
                odds = chance - square - (our_crowds[i] + their_crowds[j]) / 2
                sums[h, 4] += stride
                sums[h, 5] += stride * max(odds, -6.0)
                sums[h, 6] += stride * max(odds - 1, 0.0)
                sums[h, 7] += stride * (odds < -4)
