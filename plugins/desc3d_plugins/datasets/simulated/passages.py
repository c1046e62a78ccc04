"""Tunnels and aisles, whose structure repeats. They run along x, in metres, with the floor at z = 0."""

import numpy as np

from desc3d.geometry import make_pose, random_rotation
from desc3d_plugins.datasets.simulated.rooms import at
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids, about

_LENGTH, _FACETS = 70.0, 10
_WORLD = np.eye(4)


def tunnel(rng: np.random.Generator) -> Solids:
    """Lined, with ribs at even steps and a few fittings; or blasted out of rock."""
    solids, (radius, step), rock = Solids(), rng.uniform([1.8, 1.5], [5, 6]), rng.random() < 0.5
    solids.add(BOX, _WORLD, (0, 0, -0.5), (_LENGTH, 3 * radius, 1), soft=2.0 * rock)
    for facet in range(_FACETS):
        wall = make_pose(about(0, 2 * np.pi * facet / _FACETS), np.array([0, 0, radius / 2]))
        solids.add(BOX, wall, (0, 0, radius + 0.5), (_LENGTH, radius, 1), soft=6.0 * rock)
        for x in () if rock else np.arange(-_LENGTH / 2, _LENGTH / 2, step):
            solids.add(BOX, wall, (x, 0, radius), (0.25, radius, 0.3))
        for x in rng.uniform(-_LENGTH / 2, _LENGTH / 2, rng.integers(25 if rock else 4)):
            size, turn = rng.uniform(0.1, 0.55, 3) * radius, random_rotation(rng) if rock else None
            kind = int(rng.choice([BOX, ELLIPSOID if rock else CYLINDER]))
            solids.add(kind, wall, (x, rng.normal(0, 0.2 * radius), radius), size, turn, soft=4.0 * rock)
    return solids


def aisle(rng: np.random.Generator) -> Solids:
    """Equal bays of racks or columns on both sides, from empty to well stocked."""
    solids, (bay, half_width, height, depth) = Solids(), rng.uniform([1, 1, 2, 0.4], [3.5, 3, 5, 1.2])
    levels, stocked, shelved = np.arange(0.15, height, rng.uniform(0.5, 1.3)), rng.random() ** 2, rng.random() < 0.7
    solids.add(BOX, _WORLD, (0, 0, -0.5), (_LENGTH, 20, 1))
    post, kind = (0.1, BOX) if shelved else (rng.uniform(0.3, 0.6), int(rng.choice([BOX, CYLINDER])))
    for heading in 0, np.pi:
        side = at(0, 0, 0, heading) @ at(rng.uniform(0, bay), half_width + depth / 2)
        solids.add(BOX, side, (0, rng.uniform(0.6, 2) * depth, height / 2), (_LENGTH, 0.1, height))
        for z in levels if shelved else ():
            solids.add(BOX, side, (0, 0, z), (_LENGTH, depth, 0.06))
        for x in np.arange(-_LENGTH / 2, _LENGTH / 2, bay):
            solids.add(kind, side, (x, 0, height / 2), (post, depth if shelved else post, height))
            for z in levels if shelved else levels[:1]:
                if rng.random() < stocked:
                    size = rng.uniform([0.2 * bay, 0.5 * depth, 0.2], [0.7 * bay, 1.1 * depth, 0.5])
                    solids.add(BOX, side, (x + bay * rng.uniform(0.3, 0.7), 0, z + size[2] / 2), size)
    return solids
