"""What the caller knows of the pose beforehand. Lengths are in support radii."""

import math
from dataclasses import dataclass, replace

import numpy as np

from desc3d.geometry import Mask, Points, move
from desc3d.interfaces.correspondences import TOLERANCE, Matches

# Two scans that are each level to a few degrees differ by at most this.
MOST_TILT = math.radians(9)
# Coarse ICP leaves a pose this far off, in radians and in length, so the limits are widened by as much.
_SLACK = math.radians(1.5), 0.1


@dataclass(frozen=True, eq=False)
class Guess:
    """A (4, 4) `pose` that is off by at most an `angle` in radians, and a `distance` at one of the (P, 3) `pivots`.

    The pivots are in the source. Unless the limits were `stated`, the nearest of several poses that fit is taken.
    """

    pose: Points
    angle: float
    distance: float
    pivots: Points
    stated: bool = True

    def errors(self, poses: Points) -> tuple[Points, Points]:
        """(H,) each: the angle and the distance of (H, 4, 4) poses from it."""
        cosines = (np.einsum("hij,ij->h", poses[:, :3, :3], self.pose[:3, :3]) - 1) / 2
        gaps = (poses - self.pose)[:, :3] @ np.c_[self.pivots, np.ones(len(self.pivots))].T
        return np.arccos(cosines.clip(-1, 1)), np.linalg.norm(gaps, axis=1).min(1)

    def displacements(self, points: Points) -> Points:
        """(N,): how far from where it puts each of the source's (N, 3) points the truth may put them."""
        levers = np.linalg.norm(points[:, None] - self.pivots, axis=2).max(1)
        return np.asarray(self.distance + 2 * math.sin(self.angle / 2) * levers)


@dataclass(frozen=True, eq=False)
class Prior:
    """`up` is (2, 3): the unit up axis of the source and of the target. `planar` scans move only across it.

    With `scaling`, the source has been brought to about the target's scale, and the last fit is a similarity.
    """

    guess: Guess | None = None
    up: Points | None = None
    planar: bool = False
    scaling: bool = False

    @property
    def axis(self) -> Points | None:
        """The normal of planar scans' plane, in the target."""
        return self.up[1] if self.planar and self.up is not None else None

    def allows(self, poses: Points) -> Mask:
        """(H,), for (H, 4, 4) poses."""
        allowed = np.ones(len(poses), np.bool_)
        if self.guess:
            angles, distances = self.guess.errors(poses)
            allowed &= (angles <= self.guess.angle + _SLACK[0]) & (distances <= self.guess.distance + _SLACK[1])
        if self.up is not None:
            allowed &= poses[:, :3, :3] @ self.up[0] @ self.up[1] > math.cos(MOST_TILT + _SLACK[0])
        return allowed

    def filtered(self, matches: Matches) -> Matches:
        """Those that an allowed pose could bring together. They carry the up axes for the solver."""
        if self.guess:
            gaps = np.linalg.norm(move(matches.source, self.guess.pose) - matches.target, axis=1)
            matches = matches[gaps < self.guess.displacements(matches.source) + TOLERANCE]
        return matches if self.up is None else replace(matches, up=self.up)


NO_PRIOR = Prior()
