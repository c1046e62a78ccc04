"""Weighing a rigid pose against mirror images: (4, 4) poses between the same two scans whose determinant is -1.

A room's corner or a machined part is nearly its own mirror image, so no one measure decides.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit

from desc3d.geometry import Conflicts, Points, Scan, coarse_icp, coarse_surface, fine_icp, make_pose
from desc3d.geometry.overlap import count_overlapping, ghosting_share, probes
from desc3d.interfaces import SUCCESS

# A pose is clean with under this share of conflicts, or of ghost points.
_FEW_CONFLICTS, _LITTLE_GHOSTING = 0.001, 0.02
# Two views may overlap more in the wrong handedness, so a clean pose yields only to this gain in fitness.
_LEAST_GAIN = 1.8
# With this share of the rigid pose's overlap, a mirror image wins by having fewer conflicts. So many are compared.
_AS_WIDE, _MOST_COMPARED = 0.9, 8
# A scan that is covered this far may be a whole part, whose principal planes are then nearly mirror planes.
_COVERED = 0.85
# In log odds: the weight of the log of the gain in fitness, and the prior against a mirrored scan.
_GAIN_WEIGHT, _PRIOR_AGAINST = 4.0, 2.0
# The confidence that a mirror image is assumed to reach until it is registered, and the highest that counts.
_HOPED_FOR, _SUREST = 0.999, 0.9999


@dataclass(frozen=True)
class MirrorImages:
    """H `poses` beside a `rigid` one, each with its overlap as a multiple of that one's. The first are the solver's.

    They spare most pairs a second registration.
    """

    source: Scan
    target: Scan
    rigid: Points
    poses: Points
    gains: Points
    proposed: int

    @classmethod
    def of(cls, source: Scan, target: Scan, rigid: Points, proposed: Points) -> "MirrorImages":
        before, poses = count_overlapping(source, target, rigid), proposed
        if before > _COVERED * probes(source, target):
            poses = np.concatenate([poses, _reflected(source, target, rigid)])
        poses = coarse_icp(source, target, poses, 300, 10).poses if len(poses) else poses
        gains = np.array([count_overlapping(source, target, pose) for pose in poses]) / (before + 1)
        return cls(source, target, rigid, poses, gains, len(proposed))

    def may_outweigh(self, confidence: float) -> bool:
        """Whether one of the solver's would win against a rigid pose of this confidence, were it sure."""
        return self.proposed > 0 and _outweighs(_HOPED_FOR, confidence, self.gains[: self.proposed].max())

    @cached_property
    def fit_better(self) -> bool:
        """Whether one overlaps about as much as the rigid pose, and has clearly fewer conflicts."""
        if not len(wide := self.poses[self.gains > _AS_WIDE][-_MOST_COMPARED:]):
            return False
        points = _conflicts(self.source, self.target, self.rigid, wide)
        return any(points.exceed(1 + row)[0] for row in range(len(wide)))


def mirror_wins(
    source: Scan, target: Scan, poses: tuple[Points, Points], confidences: tuple[float, float], gain: float, sure: bool
) -> bool | None:
    """Of the rigid pose and a registered mirror image that has this `gain` in fitness. None if only the gain can tell.

    `sure` is whether the scans surely fit rigidly, if not in one pose.
    """
    points, is_likely = _conflicts(source, target, poses[0], poses[1][None]), confidences[0] >= SUCCESS
    if is_likely and gain > _AS_WIDE and points.exceed(1)[0]:
        return True
    is_clean = points.counts[0] < _FEW_CONFLICTS * points.overlaps[0]
    if sure:
        stands = is_clean or ghosting_share(source, target, poses[0]) < _LITTLE_GHOSTING
    else:  # a bare corner is clean in either handedness
        stands = is_clean and points.exceed(0)[1]
    if stands and gain < _LEAST_GAIN:
        return False
    return _outweighs(confidences[1], confidences[0], gain) if is_likely else None


def _reflected(source: Scan, target: Scan, rigid: Points) -> Points:
    """(3, 4, 4): the pose, with the smaller scan reflected in each of its principal planes."""
    scan = min(source, target, key=lambda scan: len(coarse_surface(scan).points))
    along = coarse_surface(scan).points @ scan.axes
    # The side faces that a view shows would pull its centroid, and outliers its bounding box.
    middles = np.quantile(along, [0.05, 0.95], axis=0).mean(0)
    planes = zip(scan.axes.T, middles, strict=True)
    flips = np.array([make_pose(np.eye(3) - 2 * np.outer(n, n), 2 * middle * n) for n, middle in planes])
    return np.asarray(rigid @ flips if scan is source else flips @ rigid)


def _conflicts(source: Scan, target: Scan, rigid: Points, mirrored: Points) -> Conflicts:
    return Conflicts.under(source, target, np.concatenate([rigid[None], fine_icp(source, target, mirrored).poses]))


def _outweighs(mirrored: float, rigid: float, gain: float) -> bool:
    """Of two confidences, and the mirror image's fitness over the rigid pose's."""
    ours, theirs = logit(np.clip([mirrored, rigid], 0, _SUREST))
    return bool(ours - theirs + _GAIN_WEIGHT * math.log(gain + 1e-9) > _PRIOR_AGAINST)
