"""What real sensors do to a scan, and simulated ones do not. Each scan of a pair suffers on its own."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from desc3d.geometry import Cloud, Points, Scan, coarse_surface, pick_radius

# In support radii, the most that a scan drifts, and the most that its clutter is displaced.
_DRIFT, _DISTORTION = 0.06, 0.07
# From this surface variation, a place counts wholly as clutter.
_CLUTTER = 0.06
_MOST_OUTLIER_PATCHES = 12


def drifted(cloud: Cloud, rng: np.random.Generator) -> Cloud:
    """Bent smoothly, as a scan that is fused from a moving sensor."""
    radius = pick_radius([cloud])
    shifts = _waves(cloud.points / radius, 0.6, 3, rng)
    return replace(cloud, points=cloud.points + rng.uniform(0, _DRIFT) * radius * shifts)


def corrupted(cloud: Cloud, rng: np.random.Generator) -> Cloud:
    """With its clutter distorted and full of holes while its planes stay clean, and with patches that are not there.

    Those stand for multipath, for mixed pixels and for things that moved.
    """
    scan, severity = Scan(cloud, pick_radius([cloud]), 0), rng.uniform(0.3, 1)
    surface, points = coarse_surface(scan), scan.to_local(cloud.points)
    variation = surface.variation[KDTree(surface.points).query(points, k=2)[1].clip(max=len(surface.points) - 1)]
    clutter = np.minimum(variation.mean(1) / _CLUTTER, 1)
    points += severity * _DISTORTION * (0.1 + clutter[:, None]) * _waves(points, rng.uniform(2, 6), 3, rng)
    parts = [points[_waves(points, rng.uniform(1.5, 4), 1, rng)[:, 0] < 2.2 - 2 * severity * clutter]]
    for centre in rng.choice(points, rng.integers(_MOST_OUTLIER_PATCHES), p=(clutter + 0.01) / (clutter + 0.01).sum()):
        patch = points[np.square(points - centre).sum(1) < (severity * rng.uniform(0.1, 0.5)) ** 2]
        parts.append(patch + rng.normal(0, rng.choice([0.15, 0.6]), 3))
    return Cloud(scan.to_cloud(np.concatenate(parts)), cloud.name)


def _waves(points: Points, frequency: float, channels: int, rng: np.random.Generator) -> Points:
    """(N, channels) of smooth noise, of about unit deviation."""
    phases = points @ rng.normal(0, frequency, (3, 8)) + rng.uniform(0, 2 * np.pi, 8)
    return np.asarray(np.sin(phases.astype(np.float32)) @ rng.normal(0, 0.5, (8, channels)))
