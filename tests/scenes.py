"""Small scenes whose true pose is the identity, and ways to compare poses."""

import numpy as np
from scipy.spatial.transform import Rotation

from desc3d import Cloud
from desc3d.geometry import make_pose, move
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, Solids
from desc3d_plugins.datasets.simulated.structured_light import StructuredLight


def pose_of(degrees=(0, 0, 0), shift=(0, 0, 0)):
    return make_pose(Rotation.from_rotvec(degrees, degrees=True).as_matrix(), np.array(shift, float))


def error(pose, truth, points):
    """The RMS over the points."""
    return np.sqrt(np.square(move(points[::7], pose) - move(points[::7], truth)).sum(1).mean())


def terrain(seed, count=15_000, noise=0.003):
    """3 by 3 m of hills."""
    rng, hills = np.random.default_rng(seed), np.random.default_rng(99)
    flat = rng.uniform(-1.5, 1.5, (count, 2))
    heights = 0.05 * np.sin(flat @ hills.normal(0, 3.5, (2, 14)) + hills.uniform(0, 7, 14)).sum(1)
    return np.c_[flat, heights] + rng.normal(0, noise, (count, 3))


def corridor(seed, count=15_000):
    """8 m along x, with nothing on its walls."""
    rng = np.random.default_rng(seed)
    along, across, face = rng.uniform(-4, 4, count), rng.random(count), rng.integers(3, size=count)
    section = np.choose(
        face[:, None],
        [np.c_[2 * across, 0 * across], np.c_[0 * across, 2.5 * across], np.c_[2 + 0 * across, 1.2 * across]],
    )
    return np.c_[along, section] + rng.normal(0, 0.003, (count, 3))


def mural(seed, pattern=0, light=lambda shade, x: shade, stripes=False, field=None):
    """A flat wall of 2 by 2 m with a smooth random pattern, as colour or as another field."""
    rng, paint = np.random.default_rng(seed), np.random.default_rng([pattern, 1])
    flat = rng.uniform(-1, 1, (15_000, 2))
    waves = paint.normal(0, 11, (2, 30)) * [[1], [not stripes]]
    shade = light(1 / (1 + np.exp(-0.4 * np.sin(flat @ waves + paint.uniform(0, 7, 30)).sum(1))), flat[:, 0])
    fields = {field: shade} if field else dict.fromkeys(("red", "green", "blue"), (255 * shade).astype(np.uint8))
    return Cloud(np.c_[flat, rng.normal(0, 0.001, len(flat))], fields=fields)


def solid(kind, size):
    solids = Solids()
    solids.add(kind, np.eye(4), (0, 0, 0), size)
    return solids


def bracket():
    """About one unit long, and without symmetry."""
    solids = solid(BOX, (1.0, 0.6, 0.2))
    solids.add(BOX, np.eye(4), (0.4, 0.1, 0.3), (0.2, 0.4, 0.5))
    solids.add(CYLINDER, np.eye(4), (-0.25, -0.1, 0.15), (0.3, 0.3, 0.35))
    return solids


def on_a_table(placed, camera, sensor=None):
    """A depth frame of solids under their poses, on the plane z = 0."""
    world = Solids()
    world.add(BOX, np.eye(4), (0, 0, -0.1), (12, 12, 0.2))
    for solids, pose in placed:
        world.include(solids, pose)
    return (sensor or StructuredLight(0.022, 0.3)).frame(world, camera, 3.6, np.random.default_rng(3))[0]


def floor_plan(sensor, beams=720):
    """(beams, 2): a 2D laser's view of an L-shaped room with a pillar, in the room's frame."""
    room, pillar = [(0, 0), (7, 0), (7, 3), (4.5, 3), (4.5, 5), (0.6, 5)], [(2, 3.4), (2.5, 3.4), (2.5, 3.9), (2, 3.9)]
    starts = np.array(room + pillar) - sensor
    walls = np.r_[np.roll(room, -1, 0), np.roll(pillar, -1, 0)] - sensor - starts
    angles = np.linspace(0, 2 * np.pi, beams, endpoint=False)[:, None] + 0.001
    x, y = np.cos(angles), np.sin(angles)
    crossing = x * walls[:, 1] - y * walls[:, 0]
    ranges, along = (
        (starts[:, 0] * walls[:, 1] - starts[:, 1] * walls[:, 0]) / crossing,
        (starts[:, 0] * y - starts[:, 1] * x) / crossing,
    )
    ranges = np.where((ranges > 0) & (along >= 0) & (along <= 1), ranges, np.inf).min(1, keepdims=True)
    return sensor + np.c_[x, y] * (ranges + np.random.default_rng(beams).normal(0, 0.005, ranges.shape))
