"""Procedural objects about one unit wide, as solids around the origin."""

import numpy as np

from desc3d.geometry import Points, random_rotation
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids, about

_HERE = np.eye(4)


def figure(rng: np.random.Generator, angular: bool, soft: float) -> tuple[Solids, Points]:
    """Each solid grows out of an earlier one. Also gives their middle."""
    solids, centres = Solids(), [np.zeros(3)]
    for part in range(rng.integers(6, 30)):
        size = rng.uniform(0.25, 1, 3) * 1.3 / (1 + part) ** 0.35
        kind = int(rng.choice([BOX, CYLINDER]) if angular or rng.random() < 0.1 else ELLIPSOID)
        turn = np.eye(3)[rng.permutation(3)] if angular and rng.random() < 0.8 else random_rotation(rng)
        centres.append(centres[rng.integers(len(centres))] + rng.normal(0, 0.17, 3))
        solids.add(kind, _HERE, centres[-1], size, turn, soft)
    return solids, np.mean(centres, 0)


def machined(rng: np.random.Generator) -> Solids:
    """A thin plate or frame, with flanges, ribs and bosses."""
    solids, (length, width, thickness) = Solids(), rng.uniform([0.8, 0.3, 0.02], [1.3, 0.9, 0.12])
    if rng.random() < 0.6:
        solids.add(BOX if rng.random() < 0.8 else CYLINDER, _HERE, (0, 0, 0), (length, width, thickness))
    else:
        for side in -1, 1:
            bar, end = rng.uniform(0.1, 0.35, 2)
            solids.add(BOX, _HERE, (0, side * width * (1 - bar) / 2, 0), (length, bar * width, thickness))
            solids.add(BOX, _HERE, (side * length * (1 - end) / 2, 0, 0), (end * length, width, thickness))
    for _ in range(rng.integers(2, 7)):
        (x, y), height = rng.uniform(-0.5, 0.5, 2) * [length, width], rng.uniform(0.06, 0.5)
        z, style = height / 2 * rng.choice([1, 1, -1]), rng.random()
        if style < 0.35:
            solids.add(
                BOX, _HERE, (np.sign(x) * length / 2, y / 2, z), (thickness, rng.uniform(0.3, 1) * width, height)
            )
        elif style < 0.6:
            solids.add(
                BOX, _HERE, (x / 2, y, z), (rng.uniform(0.2, 0.6), thickness, height), about(1, rng.normal(0, 0.3))
            )
        else:
            diameter = rng.uniform(0.08, 0.35)
            solids.add(CYLINDER, _HERE, (0.8 * x, 0.8 * y, z / 2), (diameter, diameter, height / 2))
    return solids


def household(rng: np.random.Generator) -> Solids:
    """A plain body with a few attachments, such as a bottle, a jug or a tool."""
    solids, body = Solids(), rng.uniform([0.3, 0.2, 0.6], [0.8, 0.6, 1.2])
    solids.add(int(rng.choice([BOX, CYLINDER, CYLINDER, ELLIPSOID])), _HERE, (0, 0, 0), body)
    shoulder = body * [rng.uniform(-0.1, 0.1), 0, 0.45]
    solids.add(ELLIPSOID, _HERE, shoulder, body * [1, 1, rng.uniform(0.1, 0.7)])
    for _ in range(rng.integers(2, 5)):
        place = body * rng.uniform([-0.55, -0.15, -0.3], [0.55, 0.15, 0.7])
        size, turn = (
            rng.uniform([0.1, 0.1, 0.2], [0.3, 0.3, 0.8]),
            about(1, float(rng.choice([0, 1.57, rng.uniform(0, 3)]))),
        )
        solids.add(int(rng.integers(3)), _HERE, place, size, turn)
    return solids


def any_model(rng: np.random.Generator) -> Solids:
    style = rng.random()
    if style < 0.35:
        return figure(rng, rng.random() < 0.2, 0)[0]
    return machined(rng) if style < 0.6 else household(rng)
