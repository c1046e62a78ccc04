"""Described keypoints, and matches between them. Lengths are in support radii, about each scan's own centre."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch

from desc3d.geometry import Floats, Indices, Points, move, mutual_rows

# A match is an inlier of a pose that brings its ends this close.
TOLERANCE = 0.25


@dataclass(frozen=True)
class Matches:
    """M putative matches, best first: (M, 3) points and (M, 3, 3) frames on each side.

    The frames of the caller's own correspondences are zero. `device` is where kernels may score them, or None for the
    CPU's threads. `up` is (2, 3), if the up axis of each scan is known.
    """

    source: Points
    target: Points
    source_frames: Floats
    target_frames: Floats
    device: torch.device | None = None
    up: Points | None = None

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any) -> "Matches":
        ends = self.source[rows], self.target[rows], self.source_frames[rows], self.target_frames[rows]
        return Matches(*ends, self.device, self.up)

    @classmethod
    def between(cls, source: Points, target: Points) -> "Matches":
        """Of (M, 3) positions that have no frames."""
        frames = np.zeros((len(source), 3, 3), np.float32)
        return cls(source, target, frames, frames)

    def residuals(self, pose: Points) -> Points:
        """(M,): how far apart the pose leaves the ends of each."""
        return np.asarray(np.linalg.norm(move(self.source, pose) - self.target, axis=1))


@dataclass(frozen=True)
class Level:
    """One level of a coarse-to-fine search: (K, 3) keypoints in each scan, described at `scale` times the radius.

    With `flipped`, the source is described with its normals reversed. A `focused` level is tried only where one scan is
    several times the other, and only around the leading poses so far.
    """

    source: Points
    target: Points
    scale: float = 1.0
    flipped: bool = False
    focused: bool = False


@dataclass(frozen=True)
class ScanFeatures:
    """One scan's valid keypoints: (K, 3) `positions`, (K, D) `descriptors` and (K, 3, 3) `frames`."""

    positions: Points
    descriptors: Floats
    frames: Floats


@dataclass(frozen=True)
class FeaturePair:
    """Both scans' features at one level. `device` is where to compare them, and `kernel_device` goes to the matches."""

    source: ScanFeatures
    target: ScanFeatures
    device: torch.device
    kernel_device: torch.device | None = None
    _derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def fewest(self) -> int:
        """The keypoints of the scan that has fewer."""
        return min(len(self.source.positions), len(self.target.positions))

    def matches(self, rows: Indices) -> Matches:
        """Of (M, 2) source and target rows."""
        (i, j), source, target = rows.T, self.source, self.target
        return Matches(source.positions[i], target.positions[j], source.frames[i], target.frames[j], self.kernel_device)

    def mutual(self) -> Matches:
        """Mutual nearest neighbours in descriptor space, the closest first."""
        return self.derived(_mutual)

    def derived[Derived](self, make: Callable[["FeaturePair"], Derived]) -> Derived:
        """`make(self)`, computed once, so that a solver and a verifier can share it."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return cast(Derived, self._derived[make])


def _mutual(pair: FeaturePair) -> Matches:
    return pair.matches(mutual_rows(pair.source.descriptors, pair.target.descriptors, pair.device))
