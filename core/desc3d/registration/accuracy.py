"""The figures that say how well a pose fits, and how far it may be off, in the clouds' own frames."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from desc3d.geometry import Points, Scan, coarse_surface, move
from desc3d.geometry.distances import plane_distances, points_near
from desc3d.geometry.overlap import distances_to
from desc3d.geometry.poses import adjoint

_PROBES = 1000
# With fewer points to a voxel than this, the downsampled target is about as fine as the cloud.
_DENSE = 3
# In point spacings, how far from a probe the target's points are gathered.
_GATHERED = 4
_MOST_CONDITION = 1e13


@dataclass(frozen=True)
class Uncertainty:
    """As in `Registration`."""

    uncertainty: float
    covariance: Points
    information: Points


def residual_figures(source: Scan, target: Scan, pose: Points) -> tuple[float, float] | tuple[None, None]:
    """The RMS and the 95th percentile of the distance from the source's points in the overlap to the target's surface.

    Both clouds count as they were given, since downsampling would hide their noise.
    """
    rows = np.random.default_rng(0).integers(len(source.cloud), size=_PROBES)
    probes = source.to_local(source.cloud.points[rows])
    distances = distances_to(target, probes, pose)
    if not (shared := np.isfinite(distances)).any():
        return None, None
    distances = distances[shared]
    if len(target.cloud) > _DENSE * len(target.points):
        places, spacing = move(probes[shared], pose), target.voxel * math.sqrt(len(target.points) / len(target.cloud))
        # Where the cloud is sparse, its downsampled points are its own.
        near = np.concatenate([points_near(target, places, _GATHERED * spacing), target.points])
        distances = plane_distances(places, KDTree(near, balanced_tree=False, compact_nodes=False))[0]
    return target.radius * math.sqrt(np.square(distances).mean()), target.radius * float(np.quantile(distances, 0.95))


def expected_error(points: Points, covariance: Points) -> float:
    """The RMS displacement of (N, 3) points under a (6, 6) or (7, 7) covariance about their frame's origin."""
    own, spread = _about(points.mean(0), covariance), np.cov(points.T, bias=True).reshape(3, 3)
    turned = np.trace(spread) * (np.trace(own[:3, :3]) + own[6, 6]) - np.trace(own[:3, :3] @ spread)
    return math.sqrt(max(np.trace(own[3:6, 3:6]) + turned, 0))


def conditioned(covariance: Points) -> Points:
    """With its smallest variances raised until it can be inverted, which that of a line or a point cannot."""
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes * variances.clip(variances[-1] / _MOST_CONDITION) @ axes.T)


def _about(centre: Points, covariance: Points) -> Points:
    """(7, 7), with rotation and scale about the centre."""
    shift = np.eye(7)
    shift[3:6, :3], shift[3:6, 6] = np.cross(centre, np.eye(3)), centre
    return np.asarray(shift @ np.pad(covariance, (0, 7 - len(covariance))) @ shift.T)


def uncertainty_of(source: Scan, target: Scan, pose: Points, covariance: Points, scale: float) -> Uncertainty:
    """From an `Estimate`'s covariance. The pose's linear part is a rotation times `scale`."""
    points = move(coarse_surface(source).points[::4], pose)
    centre = points.mean(0)
    own = conditioned(_about(centre, covariance)[:6, :6])
    lengths = np.repeat([1, target.radius], 3)
    centred = own * np.outer(lengths, lengths)
    # From there to the source's origin and axes. Far from the origin, inverting the result would lose its digits.
    frame = np.eye(4)
    frame[:3, :3], frame[:3, 3] = (
        pose[:3, :3] / scale,
        target.radius * (move(source.to_local(np.zeros(3)), pose) - centre),
    )
    forth, back = adjoint(frame), adjoint(np.asarray(np.linalg.inv(frame), np.float64))
    matrices = back @ centred @ back.T, forth.T @ np.linalg.inv(centred) @ forth
    return Uncertainty(target.radius * expected_error(points, covariance), *((each + each.T) / 2 for each in matrices))
