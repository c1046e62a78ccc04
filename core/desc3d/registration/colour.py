"""Colour or intensity, where the geometry leaves a pose free or offers several."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from desc3d.geometry import (
    Attribute,
    Floats,
    Motions,
    Points,
    Scan,
    coarse_surface,
    count_voxels,
    distinct_poses,
    mutual_rows,
    sorted_cells,
)
from desc3d.geometry.overlap import weak_motions
from desc3d.geometry.photometric import Comparison, compare, photometric_icp, texture
from desc3d.interfaces import SAME_POSE, Matches, Problem

_COARSE, _MIDDLE, _FINE = range(3)
# Brightness agrees from this correlation, on at least so many voxels of this size that have a gradient.
_LEAST_CORRELATION, _FEWEST_VOXELS, _VOXEL = 0.6, 40, 0.35
# Gradients constrain a motion if they correlate this well along it. Gradients under the root of the second are noise.
_LEAST_AGREEMENT, _FLOOR = 0.4, 0.01
# A pose wins if what its brightness leaves unexplained is this many times less than the next one's.
_LEAD = 2.0
# For matching brightness: the voxel that has one keypoint, the most keypoints, and the rings that describe one.
_SPACING, _MOST_KEYPOINTS, _RINGS, _AZIMUTHS = 0.3, 3000, (0.35, 0.7, 1.05), 8


@dataclass(frozen=True)
class ColourFit:
    """A pose, and how the brightness compares there."""

    pose: Points
    comparison: Comparison

    @property
    def agrees(self) -> bool:
        products = np.einsum("ij,ij->i", self.comparison.own, self.comparison.other)
        textured = self.comparison.points[products > 0.3 * abs(products).sum() / max(len(products), 1)]
        return self.comparison.correlation > _LEAST_CORRELATION and count_voxels(textured, _VOXEL) >= _FEWEST_VOXELS

    def constrained(self, free: Motions) -> Motions:
        """Those of the motions that the brightness resists. Stripes leave one free."""
        if not self.agrees:
            return free.without(free)
        own = self.comparison
        steps, correlations, _ = free.agreement(own.positions, own.own, own.other, _FLOOR)
        return free.without(free.span(steps[:, correlations < _LEAST_AGREEMENT]))


def colour_fit(
    source: Scan, target: Scan, channel: Attribute, pose: Points, free: Motions, levels: tuple[int, ...] = (_FINE,)
) -> ColourFit:
    """The pose after photometric ICP among the `free` motions, at each of the levels in turn."""
    for level in levels if len(free) else ():
        pose = photometric_icp(source, target, channel, level, pose, free, 8)
    return ColourFit(pose, compare(source, target, channel, levels[-1], pose))


def winner(fits: list[ColourFit], source: Scan) -> ColourFit | None:
    """The one whose brightness agrees, and clearly better than that of any different pose."""
    fits = sorted((fit for fit in fits if fit.agrees), key=lambda fit: -fit.comparison.correlation)
    if not fits:
        return None
    rows = distinct_poses(np.array([fit.pose for fit in fits]), coarse_surface(source).points, SAME_POSE)
    unexplained = [1.01 - fits[row].comparison.correlation for row in rows[:2]]
    return fits[0] if len(rows) == 1 or unexplained[1] > _LEAD * unexplained[0] else None


def compared_at(problem: Problem, channel: Attribute, poses: list[Points]) -> list[ColourFit]:
    return [ColourFit(pose, compare(problem.source, problem.target, channel, _MIDDLE, pose)) for pose in poses]


def colour_candidates(problem: Problem, channel: Attribute, pose: Points) -> Iterator[list[ColourFit]]:
    """Poses whose brightness may agree: from a degenerate one if there is a guess, and then from a wider search."""
    source, target, prior = problem.source, problem.target, problem.prior

    def fitted(poses: list[Points], levels: tuple[int, ...]) -> list[ColourFit]:
        fits = [colour_fit(source, target, channel, own, weak_motions(source, target, own), levels) for own in poses]
        return [fit for fit in fits if prior.allows(fit.pose[None])[0]]

    near = fitted([pose], (_MIDDLE,))
    if prior.guess and not (prior.guess.stated and prior.guess.distance > 2 * SAME_POSE):
        yield near
    near += fitted([pose], (_COARSE, _MIDDLE))
    matches, found = prior.filtered(_matches(source, target, channel)), []
    for _ in range(2):  # without the first poses' inliers, a pattern that repeats shows its next place
        found += list(poses := problem.search(matches).poses)
        matches = matches[np.all([matches.residuals(own) > 1 for own in poses], 0)] if len(poses) else matches
    yield near + fitted(found, (_MIDDLE,))


def _matches(source: Scan, target: Scan, channel: Attribute) -> Matches:
    """Each way round, since a normal's sign is unknown."""
    (here, ours), (there, theirs) = (
        scan.derived((_described, channel), partial(_described, channel=channel)) for scan in (source, target)
    )
    both = np.concatenate([theirs, np.roll(theirs[:, :, ::-1], 1, 2)])
    size = len(_RINGS) * _AZIMUTHS
    rows = mutual_rows(ours.reshape(-1, size), both.reshape(-1, size), torch.device("cpu"))
    return Matches.between(here[rows[:, 0]], there[rows[:, 1] % max(len(there), 1)])


def _described(scan: Scan, channel: Attribute) -> tuple[Points, Floats]:
    """(K, 3) places of steep gradient, and the (K, rings, azimuths) brightness around each, from the gradient on."""
    own = texture(scan, channel, _MIDDLE)
    points = own.surface.points
    sampled = own.sample(points)
    slopes = np.nan_to_num(np.linalg.norm(sampled[:, 1:4], axis=1))
    order = np.argsort(-slopes, kind="stable")[: np.count_nonzero(slopes)]
    firsts = np.unique(sorted_cells(scan.voxel_keys(points[order], _SPACING))[1], return_index=True)[1]
    rows = order[np.sort(firsts)[:_MOST_KEYPOINTS]]
    along = sampled[rows, 1:4] / slopes[rows, None]
    across, angles = np.cross(sampled[rows, 4:], along), 2 * np.pi * np.arange(_AZIMUTHS)[:, None] / _AZIMUTHS
    ring = along[:, None] * np.cos(angles) + across[:, None] * np.sin(angles)
    places = points[rows, None, None] + np.array(_RINGS)[:, None, None] * ring[:, None]
    values = own.sample(places.reshape(-1, 3))[:, 0].reshape(places.shape[:3]) - sampled[rows, :1, None]
    values = np.nan_to_num(values)
    return points[rows], (values / (np.linalg.norm(values, axis=(1, 2), keepdims=True) + 1e-9)).astype(np.float32)
