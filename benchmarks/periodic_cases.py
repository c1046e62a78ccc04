"""Generated pairs for `breadth.py` whose structure repeats: gears, impellers, spiral stairs, tunnels and facades."""

from functools import partial
from itertools import product

import numpy as np

import desc3d

TAU = 2 * np.pi
# As shares of the shape's size.
NOISES = 0.0003, 0.001, 0.002


def sampled(surface, rng, noise, count=30_000):
    """Evenly over a surface that maps (N,) u and v in [0, 1] to (N, 3)."""
    u, v = rng.random((2, 8 * count))
    points = surface(u, v)
    areas = np.linalg.norm(np.cross(surface(u + 1e-5, v) - points, surface(u, v + 1e-5) - points), axis=1)
    areas = areas.clip(max=np.quantile(areas, 0.995))
    points = points[rng.choice(len(points), count, replace=False, p=areas / areas.sum())]
    return desc3d.Cloud(rng.normal(points, noise * np.ptp(points, axis=0).max()))


def polar(radii, angles, heights):
    return np.c_[radii * np.cos(angles), radii * np.sin(angles), heights]


def with_boss(points, height):
    points[:, 2] += height * np.exp(-np.square(points[:, :2] - [0.6, 0]).sum(1) / 0.01)
    return points


def gear(teeth, boss, u, v):
    rim = 1 + 0.1 * np.tanh(3 * np.cos(teeth * TAU * u))
    return with_boss(polar(0.3 + (rim - 0.3) * (1.5 * v).clip(0, 1), TAU * u, -0.6 * (1.5 * v - 1).clip(0)), boss)


def impeller(blades, boss, u, v):
    """Its blades are swept, so it is not its own mirror image."""
    heights = 0.5 * (1 - v) ** 2 + 0.15 * v * np.cos(blades * TAU * u + 4 * v)
    return with_boss(polar(0.2 + 0.8 * v, TAU * u, heights), boss)


def stairs(first, last, u, v):
    step, part = np.divmod(first + (last - first) * u, 1)
    return polar(0.3 + v, 0.35 * (step + (1.5 * part).clip(0, 1)), 0.18 * (step + (3 * part - 2).clip(0)))


def tunnel(first, last, u, v):
    along = first + (last - first) * u
    radii = 3 - 0.25 * (np.cos(TAU * along) > 0.8)
    return np.c_[1.5 * along, radii * np.cos(TAU * v), np.maximum(radii * np.sin(TAU * v), -1.8)]


def facade(first, last, u, v):
    along, up = first + (last - first) * u, 12 * v
    windows = (5 * np.minimum(np.cos(TAU * along), np.cos(TAU * up / 3.2)) - 1).clip(0, 1)
    return np.c_[3 * along, 0.35 * windows - 2 * (2 - up).clip(0), up.clip(2)]


def with_bump(shape, height, first, last, u, v):
    """A stretch with one bump, whose height is a share of its size, 6.3 periods along."""
    points = shape(first, last, u, v)
    centre, beside, above = shape(6.3, 7.3, np.array([0, 1e-3, 0]), np.array([0.3, 0.3, 0.301]))
    normal, size = np.cross(beside - centre, above - centre), np.linalg.norm(np.ptp(shape(0, 10, u, v), axis=0))
    weights = np.exp(-np.square(points - centre).sum(1) / (0.04 * size) ** 2)
    return points + height * size * weights[:, None] * normal / np.linalg.norm(normal)


def _pairs(surfaces):
    """For each name and its two surfaces, at each noise: a name, a source and a target. The truth is the identity."""
    for seed, ((name, pair), noise) in enumerate(product(surfaces.items(), NOISES)):
        rng = np.random.default_rng(seed)
        yield f"{name}, noise {noise}", *(sampled(surface, rng, noise) for surface in pair)


def wheels(bosses):
    shapes = [(gear, teeth) for teeth in (8, 20, 31, 48)] + [(impeller, blades) for blades in (5, 7, 13)]
    return _pairs(
        {
            f"{shape.__name__} of {count}, boss {boss}": [partial(shape, count, boss)] * 2
            for (shape, count), boss in product(shapes, bosses)
        }
    )


def stretches(bump):
    """Two overlapping stretches of one structure, in periods. Those that are cut alike can be laid on each other."""
    cuts = ((0, 10), (4, 14)), ((0, 10), (3.4, 12.7)), ((0.3, 8.3), (2.3, 10.3))
    return _pairs(
        {
            f"{shape.__name__} {one} {other}": [partial(with_bump, shape, bump, *cut) for cut in (one, other)]
            for shape, (one, other) in product((stairs, tunnel, facade), cuts)
        }
    )
