"""Procedural objects about one unit wide, as solids around the origin."""

import numpy as np

from desc3d.geometry import Points, make_pose, random_rotation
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


def plain(rng: np.random.Generator) -> Solids:
    """A box, a can or a fruit."""
    solids, kind = Solids(), int(rng.choice([BOX, BOX, CYLINDER, CYLINDER, ELLIPSOID]))
    size = rng.uniform([0.4, 0.15, 0.25], [0.9, 0.7, 1.2])
    solids.add(kind, _HERE, (0, 0, 0), size if kind == BOX or rng.random() < 0.3 else size[[0, 0, 2]])
    return solids


def vessel(rng: np.random.Generator) -> Solids:
    """A cup, a bowl or a bucket, of staves. It may have a lid or a handle."""
    solids, staves = Solids(), 18
    radius, height, wall = rng.uniform([0.25, 0.3, 0.025], [0.55, 0.9, 0.06])
    foot = radius * rng.uniform(0.45, 1)
    flare, size = np.arctan2(radius - foot, height), (wall, 6.5 * radius / staves, np.hypot(radius - foot, height))
    for stave in range(staves):
        turn = make_pose(about(2, 2 * np.pi * stave / staves))
        solids.add(BOX, turn, ((radius + foot) / 2, 0, 0), size, about(1, flare))
    solids.add(CYLINDER, _HERE, (0, 0, -height / 2), (2 * foot + wall, 2 * foot + wall, wall))
    if rng.random() < 0.3:
        solids.add(CYLINDER, _HERE, (0, 0, height / 2), (2.15 * radius, 2.15 * radius, 0.08))
    elif rng.random() < 0.4:
        solids.add(BOX, _HERE, (radius + 0.1, 0, 0.1 * height), (0.3, 0.08, 0.5 * height))
    return solids


def curved(rng: np.random.Generator) -> Solids:
    """One or two long bent limbs, as of a tool or a vegetable."""
    solids, (thickness, width) = Solids(), np.sort(rng.uniform(0.07, 0.28, 2))
    for _ in range(rng.integers(1, 3)):
        pose = make_pose(about(2, rng.normal(0, 0.3))) @ make_pose(None, np.array([-0.55, 0, 0]))
        bend = make_pose(about(2, rng.normal(0, 0.13)), np.array([0.14, 0, 0]))
        for taper in np.linspace(1, rng.uniform(0.4, 1.2), 9):
            solids.add(ELLIPSOID, pose, (0, 0, 0), (0.45, taper * width, taper * thickness))
            pose = pose @ bend
    return solids
