"""Generated pairs for `breadth.py`: machined parts, as closed models and as views.

A shape is a signed distance field: a function from (N, 3) points to (N,) distances.
"""

from itertools import product

import numpy as np

import desc3d

ORIGIN = 0, 0, 0
# As shares of the part's size.
NOISES = 0.0003, 0.0015
# The directions that the source and the target are seen from. None is the closed model.
VIEWS = {
    "model on model": (None, None),
    "view on model": ((0.5, 0.3, 1), None),
    "view on view": ((0.5, 0.3, 1), (0.7, -0.2, 0.8)),
}


def distance_beyond(excess):
    return np.linalg.norm(excess.clip(0), axis=1) + excess.max(1).clip(max=0)


def box(centre, size):
    return lambda points: distance_beyond(abs(points - centre) - np.array(size) / 2)


def cylinder(centre, radius, height, axis=2):
    def distances(points):
        radial = np.linalg.norm(np.delete(points - centre, axis, 1), axis=1)
        return distance_beyond(np.c_[radial - radius, abs(points - centre)[:, axis] - height / 2])

    return distances


def union(*shapes):
    return lambda points: np.min([shape(points) for shape in shapes], 0)


def cut(shape, *tools):
    return lambda points: np.maximum(shape(points), -union(*tools)(points))


def surface_of(shape, rng):
    """(N, 3) points all over a shape within 1.1 of the origin, and their normals."""
    points = rng.uniform(-1.1, 1.1, (100_000, 3))
    inside = points[shape(points) < 0.05]
    points = rng.uniform(inside.min(0), inside.max(0), (1_500_000, 3))
    points = points[abs(shape(points)) < 0.02][:150_000]
    for _ in range(2):
        normals = np.stack([shape(points + step) - shape(points - step) for step in 1e-5 * np.eye(3)], 1)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20
        points = points - shape(points)[:, None] * normals
    kept = abs(shape(points)) < 1e-3
    return points[kept], normals[kept]


def scanned(shape, surface, direction, rng, noise):
    rows = rng.choice(len(surface[0]), 25_000 if direction is None else 50_000, replace=False)
    points, normals = (each[rows] for each in surface)
    if direction is not None:
        ray = np.array(direction) / np.linalg.norm(direction)
        points = points[rng.random(len(points)) < normals @ ray]
        ranges, seen = np.full(len(points), 0.01), np.ones(len(points), bool)
        for _ in range(30):  # sphere tracing, towards the sensor
            clearances = shape(points + ranges[:, None] * ray)
            ranges, seen = ranges + clearances.clip(0.005), seen & (clearances > 0)
        points = points[seen]
    return desc3d.Cloud(rng.normal(points, noise * np.ptp(points, axis=0).max()))


def roughened(cloud, rng):
    """A third of the points, and 1% of outliers around them."""
    points = cloud.points[::3]
    return desc3d.Cloud(np.r_[points, rng.normal(points[::100], 0.03 * np.ptp(points, axis=0).max())])


def scans_of(shapes, rough=False):
    """For each shape, pair of views and noise: a name, a source and a target. The truth is the identity."""
    for seed, (name, shape) in enumerate(shapes.items()):
        rng = np.random.default_rng(seed)
        surface = surface_of(shape, rng)
        for (views, directions), noise in product(VIEWS.items(), NOISES):
            source, target = (scanned(shape, surface, each, rng, noise) for each in directions)
            yield f"{name}, {views}, noise {noise}", roughened(source, rng) if rough else source, target


def bolt_circle(count, radius, hole):
    angles = 2 * np.pi * np.arange(count) / count
    return [cylinder((radius * np.cos(angle), radius * np.sin(angle), 0), hole, 3) for angle in angles]


PLATE = box(ORIGIN, (2, 1.2, 0.2))
DRILLED = cut(PLATE, *(cylinder((x, y, 0), 0.08, 1) for x, y in product((-0.8, 0.8), (-0.4, 0.4))))
RECESSED = cut(DRILLED, box((0, 0, 0.1), (0.5, 0.3, 0.1)))
DISC = cylinder(ORIGIN, 1, 0.2)
FLANGE = cut(union(DISC, cylinder((0, 0, 0.25), 0.45, 0.5)), cylinder(ORIGIN, 0.28, 3), *bolt_circle(6, 0.75, 0.09))
SHAFT = union(cylinder(ORIGIN, 0.25, 2, axis=0), cylinder((0.5, 0, 0), 0.35, 0.4, axis=0))
BRACKET = union(box(ORIGIN, (1.5, 1, 0.1)), box((-0.7, 0, 0.7), (0.1, 1, 1.5)))

SYMMETRIC = {"drilled plate": DRILLED, "flange": FLANGE, "box": box(ORIGIN, (1.6, 1, 0.7))}
# One feature breaks every symmetry of these, so each differs from its mirror image.
CHIRAL = {
    "plate with a hole": cut(RECESSED, cylinder((0.4, 0.2, 0), 0.1, 1)),
    "plate with a small hole": cut(RECESSED, cylinder((0.4, 0.2, 0), 0.05, 1)),
    "plate with a blind hole": cut(DRILLED, cylinder((0.4, 0.2, 0.1), 0.12, 0.2)),
    "plate with a pocket": cut(PLATE, box((0.4, 0.2, 0.1), (0.25, 0.2, 0.1))),
    "plate with a boss": union(PLATE, cylinder((0.4, 0.2, 0.1), 0.08, 0.16)),
    "plate with a low boss": union(PLATE, cylinder((0.4, 0.2, 0.1), 0.1, 0.06)),
    "square with a notch": cut(
        box(ORIGIN, (1.6, 1.6, 0.15)), box((0.8, 0.3, 0), (0.3, 0.2, 1)), cylinder((0, 0, 0.1), 0.4, 0.15)
    ),
    "bracket with a hole": cut(BRACKET, cylinder((0.3, 0.2, 0), 0.12, 1)),
}
# These have one pose too, but keep a mirror plane.
KEYED = {
    "flange with a keyway": cut(FLANGE, box((0.28, 0, 0), (0.16, 0.14, 3))),
    "flange with a dowel hole": cut(FLANGE, cylinder((0.62, 0.36, 0), 0.06, 1)),
    "shaft with a keyway": cut(SHAFT, box((-0.5, 0, 0.25), (0.5, 0.14, 0.16))),
    "disc with a flat": cut(union(DISC, cylinder((0, 0, 0.2), 0.5, 0.3)), box((1, 0, 0), (0.2, 2, 1))),
}

# These are scanned with outliers. The least cluster of conflicts was chosen on them, so they are not held out.
TRAY = cut(box(ORIGIN, (1.8, 1.2, 0.5)), box((0, 0, 0.1), (1.6, 1, 0.5)))
CHANNEL = cut(box(ORIGIN, (2, 0.8, 0.5)), box((0, 0, 0.1), (3, 0.6, 0.5)))
CROSS = union(box(ORIGIN, (2, 0.5, 0.25)), box(ORIGIN, (0.5, 2, 0.25)), cylinder((0, 0, 0.1), 0.4, 0.5))
WHEEL = cut(union(cylinder(ORIGIN, 1, 0.25), cylinder((0, 0, 0.1), 0.3, 0.5)), *bolt_circle(5, 0.65, 0.2))
OTHER_SYMMETRIC = {"tray": TRAY, "cross": CROSS, "wheel": WHEEL}
OTHER_CHIRAL = {
    "tray with a post": union(TRAY, cylinder((-0.3, 0.15, -0.1), 0.08, 0.3)),
    "channel with a slot": cut(CHANNEL, box((0.5, -0.1, -0.2), (0.4, 0.12, 0.3))),
    "cross with a step": cut(CROSS, box((0.85, 0.2, 0.125), (0.3, 0.3, 0.16))),
    "wheel with a pin": union(WHEEL, cylinder((0.8, 0.36, 0.15), 0.07, 0.2)),
}
