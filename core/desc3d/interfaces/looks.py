"""What a solver is given, and what it answers. Lengths are in support radii, about each scan's own centre."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from desc3d.geometry import Floats, Indices, Points, move
from desc3d.geometry.matching import mutual_rows

# How near a match must end to agree with a pose.
TOLERANCE = 0.25


@dataclass(frozen=True)
class Matches:
    """M putative matches, best first, in support radii: (M, 3) points and (M, 3, 3) frames on each side.

    `device` is where kernels may weigh them, or None for the CPU's threads.
    """

    source: Points
    target: Points
    source_frames: Floats
    target_frames: Floats
    device: torch.device | None = None

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any) -> "Matches":
        return Matches(
            self.source[rows], self.target[rows], self.source_frames[rows], self.target_frames[rows], self.device
        )

    def residuals(self, pose: Points) -> Points:
        return np.asarray(np.linalg.norm(move(self.source, pose) - self.target, axis=1))


@dataclass(frozen=True)
class Described:
    """One scan's valid keypoints: (K, 3) `places`, (K, D) `descriptors` and (K, 3, 3) `frames`."""

    places: Points
    descriptors: Floats
    frames: Floats


@dataclass(frozen=True)
class Look:
    """Both scans, described once. `device` is where to compare them, and `kernel_device` goes to their matches."""

    source: Described
    target: Described
    device: torch.device
    kernel_device: torch.device | None = None

    def matches(self, rows: Indices) -> Matches:
        """Of (M, 2) source and target rows."""
        (i, j), ours, theirs = rows.T, self.source, self.target
        return Matches(ours.places[i], theirs.places[j], ours.frames[i], theirs.frames[j], self.kernel_device)

    def mutual(self) -> Matches:
        return self.matches(mutual_rows(self.source.descriptors, self.target.descriptors, self.device))


@dataclass(frozen=True)
class Pass:
    """The look that a solver asks for: (K, 3) places in each scan, described at `zoom` times the radius."""

    source: Points
    target: Points
    zoom: float = 1.0


@dataclass(frozen=True)
class Verdict:
    """A (4, 4) pose, a confidence in [0, 1], the `doubt` that speaks most against it, and the matches behind it."""

    pose: Points
    confidence: float
    doubt: str
    matches: int = 0
    inliers: int = 0
    weighed: Matches | None = None

    @classmethod
    def on(cls, matches: Matches, pose: Points, confidence: float, doubt: str) -> "Verdict":
        return cls(pose, confidence, doubt, len(matches), int(np.sum(matches.residuals(pose) < TOLERANCE)), matches)


NO_POSE = Verdict(np.eye(4), 0.0, "too few keypoints match")
NO_OVERLAP = "no overlap was found"
AMBIGUOUS = "ambiguous: another pose fits nearly as well"
SLIDING = "the surfaces are free to slide"
