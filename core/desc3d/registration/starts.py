"""Candidate poses that need no descriptors: a guess, and poses around it."""

from collections.abc import Iterator

import numpy as np

from desc3d.geometry import Motions, Points, Scan, make_pose, move
from desc3d.geometry.icp import wide_icp
from desc3d.interfaces import SAME_POSE, Guess

# Along each axis and each way, at most so many shifts, and so many rotations.
_MOST_STEPS = 5, 3
# ICP converges from about this far, in support radii.
_BASIN = 0.6


def starts_near(guess: Guess, source: Scan, target: Scan) -> Iterator[Points]:
    """(H, 4, 4) poses: first the guess, and then more around it.

    Where its stated limits leave room for a second pose, only the latter, since a rival there must be seen.
    """
    motions = Motions.around(move(source.downsampled(0.5), guess.pose))
    reaches = guess.distance, guess.angle * motions.extent
    near = np.concatenate([guess.pose[None], wide_icp(source, target, guess.pose[None])])
    if not guess.stated or max(reaches) < 2 * SAME_POSE:
        yield near
    axes, steps = move(source.axes.T, make_pose(guess.pose[:3, :3])), []
    for first, reach, most in zip((3, 0), reaches, _MOST_STEPS, strict=True):
        count = min(int(reach / _BASIN + 0.5), most)
        lengths = [side * reach * (n + 1) / count for n in range(count) for side in (1, -1)]
        steps += [np.roll(np.r_[length * axis, 0, 0, 0], first) for length in lengths for axis in axes]
    if steps:
        around = np.array([motions.pose(step) @ guess.pose for step in steps])
        yield np.concatenate([near, wide_icp(source, target, around)])
