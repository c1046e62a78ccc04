"""Whole scenes of objects on a table or in a bin, with the models to find in them and some that are absent."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from desc3d.geometry import Cloud, Points, inverse, make_pose, move, random_rotation, voxel_centroids
from desc3d.interfaces import Dataset, Pair, Scene
from desc3d_plugins.datasets.simulated.depth_camera import look_at
from desc3d_plugins.datasets.simulated.models import any_model, curved, plain, vessel
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids, about
from desc3d_plugins.datasets.simulated.structured_light import StructuredLight
from desc3d_plugins.datasets.simulated.views import waves

_PRESENT, _ABSENT = 3, 2
# The shares of scenes that are bins, and that are fused from several views; and of models that are only one view.
_BINS, _FUSED, _PARTIAL = 0.35, 0.2, 0.1
# The shares of scenes that are not in their sensor's frame, are sparse, and lack a model that resembles one in them.
_MOVED, _SPARSE, _LOOK_ALIKES = 0.12, 0.15, 0.25
# The cell and the number of cells of the height field on which objects come to rest.
_CELL, _CELLS = 0.07, 160
_WORLD = np.eye(4)


@dataclass(frozen=True)
class _Thing:
    """Its solids, and (N, 6) points and normals on them."""

    solids: Solids
    surface: Points


class Clutter(Dataset):
    """Each scene is one depth frame, or a few fused, of objects on a table or heaped in a bin, before a background.

    Its first scan is that frame. The others are models, of which some are not in it.
    """

    generated = thread_safe = True

    class Config(Dataset.Config):
        scenes: int = Field(1_000_000, ge=1)
        seed: int = Field(0, ge=0)

    config: Config

    def __len__(self) -> int:
        return self.config.scenes

    def __getitem__(self, index: int) -> Scene:
        index = range(len(self))[index]
        rng = np.random.default_rng([self.config.seed, index, 4])
        is_bin, width = rng.random() < _BINS, rng.uniform(2.5, 4.5)
        things = [_thing(rng) for _ in range(_ABSENT + rng.integers(_PRESENT, 8))]
        if rng.random() < _LOOK_ALIKES:
            things[0] = _stretched(things[_ABSENT], rng)
        present = np.arange(_ABSENT, len(things))
        placed = np.r_[present, rng.choice(present[:2], rng.integers(6, 22) if is_bin else rng.integers(3))]
        poses = _settled([things[n] for n in placed], 0.8 * width if is_bin else width, is_bin, rng)
        world, firsts = _surroundings(width, is_bin, rng), []
        for number, pose in zip(placed, poses, strict=True):
            firsts.append(len(world.kinds))
            world.include(things[number].solids, pose)
        sensor, fused = StructuredLight.drawn(rng), rng.random() < _FUSED
        cameras = [_camera(is_bin, rng) for _ in range(rng.integers(2, 5) if fused else 1)]
        frames = [sensor.frame(world, camera, width + rng.uniform(1, 3), rng) for camera in cameras]
        points = np.concatenate([move(each, camera) for (each, _), camera in zip(frames, cameras, strict=True)])
        frame = make_pose(random_rotation(rng), rng.normal(0, 5, 3)) if rng.random() < _MOVED else inverse(cameras[0])
        points = move(voxel_centroids(points, sensor.pixel)[0] if fused else points, frame)
        points = points[rng.random(len(points)) < (rng.uniform(0.15, 0.6) if rng.random() < _SPARSE else 1)]
        seen = np.histogram(frames[0][1], np.array([*firsts, len(world.kinds)]) - 0.5)[0] * sensor.pixel**2
        name, models = f"{'bin' if is_bin else 'table'} {index}", range(1, 1 + _ABSENT + _PRESENT)
        scans = {0: Cloud(points, name)} | {n: _model(things[n - 1], f"{name}, model {n}", rng) for n in models}
        pairs = [
            Pair(0, n + 1, frame @ pose, None, min(area / _area(things[n], pose, cameras[0]), 1), True)
            for n, pose, area in zip(placed.tolist(), poses, seen, strict=True)
            if n + 1 in models
        ]
        return Scene(name, scans, pairs, models=models)


def _thing(rng: np.random.Generator) -> _Thing:
    solids = Solids()
    maker = (any_model, any_model, any_model, plain, plain, vessel, curved)[rng.integers(7)]
    solids.include(maker(rng), make_pose(rng.uniform(0.65, 1.25) * np.eye(3)))
    return _Thing(solids, solids.oriented_sample(5000, rng))


def _stretched(thing: _Thing, rng: np.random.Generator) -> _Thing:
    """Another thing that is the same across, but longer."""
    solids, stretch = Solids(), np.ones(3)
    stretch[rng.choice(3, p=[0.2, 0.2, 0.6])] = rng.uniform(1.4, 2)
    solids.include(thing.solids, make_pose(np.diag(stretch)))
    return _Thing(solids, solids.oriented_sample(len(thing.surface), rng))


def _model(thing: _Thing, name: str, rng: np.random.Generator) -> Cloud:
    """A model is never quite the thing that was made."""
    points, normals = np.hsplit(thing.surface, 2)
    error = 0.003 + 0.02 * rng.random() ** 2
    points = points * rng.normal(1, error, 3) + waves(rng, 0.3, 2, error)(points)
    kept = normals @ rng.normal(size=3) > 0 if rng.random() < _PARTIAL else slice(None)
    return Cloud(points[kept], name, normals=normals[kept] if rng.random() < 0.7 else None)


def _area(thing: _Thing, pose: Points, camera: Points) -> float:
    """Of its silhouette."""
    flat = move(thing.surface[:, :3], inverse(camera) @ pose) * [1, 1, 0]
    return len(voxel_centroids(flat, 0.03)[0]) * 0.03**2 * 0.9


def _settled(things: list[_Thing], width: float, heaped: bool, rng: np.random.Generator) -> list[Points]:
    """Each is dropped onto those before it, at the lowest of a few places."""
    heights, poses = np.zeros((_CELLS, _CELLS)), []
    for thing in things:
        lying = about(int(rng.integers(2)), float(rng.choice([0, 0, 0.5, 0.5, 1])) * np.pi)
        rotation = random_rotation(rng) if heaped and rng.random() < 0.7 else about(2, rng.uniform(0, 7)) @ lying
        points, tries = thing.surface[::3, :3] @ rotation.T, []
        low, high = -width / 2 - points[:, :2].min(0), width / 2 - points[:, :2].max(0)
        for place in (rng.uniform(-0.5, 0.5, (rng.integers(2, 12), 2)) * width).clip(low, high):
            cells = tuple(((points[:, :2] + place) / _CELL + _CELLS / 2).astype(int).T)
            tries.append((float((heights[cells] - points[:, 2]).max()), place, cells))
        height, place, cells = min(tries, key=lambda each: each[0])
        np.maximum.at(heights, cells, points[:, 2] + height)
        poses.append(make_pose(rotation, np.append(place, height)))
    return poses


def _surroundings(width: float, is_bin: bool, rng: np.random.Generator) -> Solids:
    """A table and the floor, any bin's walls, and furniture and odd things around it."""
    world = Solids()
    world.add(BOX, _WORLD, (0, 0, -0.1), (*rng.uniform(1.05, 3, 2) * width, 0.2), soft=float(rng.choice([0, 0, 1.0])))
    world.add(BOX, _WORLD, (0, 0, -rng.uniform(1, 5)), (60, 60, 0.2))
    depth = rng.uniform(0.2, 1.3)
    for side in range(4 * is_bin):
        world.add(
            BOX, make_pose(about(2, side * np.pi / 2)), (0.4 * width + 0.01, 0, depth / 2), (0.03, 0.8 * width, depth)
        )
    for _ in range(rng.integers(3, 25)):
        size = np.exp(rng.normal(0, 0.7, 3) + rng.normal(-0.1, 0.4)).clip(0.05, 4)
        where = make_pose(about(2, rng.uniform(0, 7))) @ make_pose(None, np.array([0.6 * width + size.max() / 2, 0, 0]))
        turn = about(2, rng.uniform(0, 7)) if rng.random() < 0.75 else random_rotation(rng)
        kind, soft = int(rng.choice([BOX, BOX, CYLINDER, ELLIPSOID])), float(rng.choice([0, 0, 2.0, 4.0]))
        world.add(kind, where, (rng.uniform(0, 2), 0, size[2] / 2), size, turn, soft)
    return world


def _camera(is_bin: bool, rng: np.random.Generator) -> Points:
    elevation, heading = np.radians(rng.uniform(25 if is_bin else 15, 88)), rng.uniform(0, 2 * np.pi)
    direction = about(2, heading) @ [np.cos(elevation), 0, np.sin(elevation)]
    return look_at(rng.uniform(5, 11) * direction, np.array([0, 0, 0.3]))
