"""Pairs of scans of many kinds of place, by many kinds of sensor."""

from typing import Literal

import numpy as np
from pydantic import Field

from desc3d.geometry import Cloud, Points, Scan, inverse, make_pose, move, random_rotation, voxel_centroids
from desc3d.interfaces import Dataset, Pair, Scene
from desc3d_plugins._shared.moments import moments
from desc3d_plugins.datasets.simulated.depth_camera import Waves, fragment, look_at
from desc3d_plugins.datasets.simulated.lidar import Lidar
from desc3d_plugins.datasets.simulated.outdoors import Outdoors
from desc3d_plugins.datasets.simulated.rooms import Room, at
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids, about

Kind = Literal["room", "object", "street", "wood", "hall"]
# A scan in its sensor's frame, and that sensor's pose.
View = tuple[Points, Points]

_MIN_POINTS = 3000
# Pairs share at least this much of the smaller scan, in cells of this share of its extent.
_MIN_OVERLAP, _CELL = 0.1, 0.07


class Worlds(Dataset):
    """Each scene is two scans of one place, with any overlap from about a tenth up.

    Rooms are seen by a hand-held depth camera and objects by a range scanner. Streets, woods and halls are seen by
    spinning LiDAR of 16 to 64 rings, or as dense panoramas.
    """

    generated = thread_safe = True

    class Config(Dataset.Config):
        scenes: int = Field(1_000_000, ge=1)
        kinds: tuple[Kind, ...] = Field(
            (
                "room",
                "object",
                "room",
                "street",
                "room",
                "wood",
                "room",
                "object",
                "room",
                "street",
                "room",
                "hall",
                "room",
            ),
            min_length=1,
            description="taken in turn",
        )
        seed: int = Field(0, ge=0)

    config: Config

    def __len__(self) -> int:
        return self.config.scenes

    def __getitem__(self, index: int) -> Scene:
        index = range(len(self))[index]
        rng, kind = (
            np.random.default_rng([self.config.seed, index, 1]),
            self.config.kinds[index % len(self.config.kinds)],
        )
        while True:
            views, bend = _MAKERS[kind](rng)
            if min(len(points) for points, _ in views) >= _MIN_POINTS:
                placed = [move(*view) for view in views]
                if _overlap(*placed) >= _MIN_OVERLAP:
                    break
        name, poses = f"{kind} {index}", [pose for _, pose in views]
        # The same smooth bend in both scans makes hills of flat ground, and freer shapes of simple solids.
        bent = [move(points + bend(points), inverse(pose)) for points, pose in zip(placed, poses, strict=True)]
        scans = {
            n: Cloud(_degraded(points, rng), f"{name}, view {n}", viewpoint=np.zeros(3))
            for n, points in enumerate(bent)
        }
        return Scene(name, scans, [Pair(0, 1, inverse(poses[0]) @ poses[1], overlap=_overlap(*placed))])


def _degraded(points: Points, rng: np.random.Generator) -> Points:
    """Now and then sparser, noisier, or with the stray returns that edges and reflections leave."""
    extent = float(np.linalg.norm(points[::20].std(0)))
    if rng.random() < 0.15:
        points = points[rng.random(len(points)) < rng.uniform(0.2, 0.6)]
    if rng.random() < 0.15:
        points = points + rng.normal(0, rng.uniform(0.001, 0.006) * extent, points.shape)
    if rng.random() < 0.15:
        points = points * np.where(rng.random((len(points), 1)) < 0.01, rng.normal(1, 0.06, (len(points), 1)), 1)
    return points


def _fused(points: Points, rng: np.random.Generator) -> Points:
    """With the rounded edges of a surface that was fused in a volume."""
    scan = Scan(points, rng.uniform(0.04, 0.075), 0)
    return scan.to_cloud(scan.points + moments(scan, scan.points.astype(np.float32), 1.0)[0])


def _overlap(one: Points, other: Points) -> float:
    cell = _CELL * min(float(np.linalg.norm(points[::20].std(0))) for points in (one, other))
    own, theirs, either = (len(voxel_centroids(points, cell)[0]) for points in (one, other, np.vstack([one, other])))
    return (own + theirs - either) / min(own, theirs)


def _bend(rng: np.random.Generator, shortest: float, longest: float, size: Points | float) -> Waves:
    waves = Waves(rng, shortest, longest)
    waves.amplitudes *= size
    return waves


def _room(rng: np.random.Generator) -> tuple[list[View], Waves]:
    room, crumple, views = Room(rng), Waves(rng, 0.15, 0.9, count=12), []
    sight = room.sights[rng.integers(len(room.sights))] + [0, 0, rng.uniform(0.3, 1.3)]
    bearing, limit = np.arctan2(-sight[1], -sight[0]) + rng.normal(0, 0.5), room.size[:2] / 2 - 0.4
    for _ in range(2):
        angle = bearing + rng.normal(0, 0.45)
        standing = sight[:2] + rng.uniform(1.2, 3.0) * np.array([np.cos(angle), np.sin(angle)])
        eye = np.append(np.clip(standing, -limit, limit), rng.uniform(1.1, 1.8))
        camera = look_at(eye, sight + rng.normal(0, [0.6, 0.6, 0.35]))
        points = fragment(room.solids, crumple, camera, rng, int(rng.integers(2, 5)), rng.uniform(0.5, 1.5))
        views.append((_fused(points, rng) if len(points) and rng.random() < 0.5 else points, camera))
    return views, _bend(rng, 0.8, 4, float(rng.choice([0, 0, 0.04])))


def _object(rng: np.random.Generator) -> tuple[list[View], Waves]:
    """About a metre wide. Each solid grows out of an earlier one."""
    solids, crumple, centres, angular = Solids(), Waves(rng, 0.08, 0.6, count=16), [np.zeros(3)], rng.random() < 0.3
    soft = rng.uniform(0, 0.3 if angular else 1.3)
    for part in range(rng.integers(6, 30)):
        size = rng.uniform(0.25, 1, 3) * 1.3 / (1 + part) ** 0.35
        kind = int(rng.choice([BOX, CYLINDER]) if angular or rng.random() < 0.1 else ELLIPSOID)
        turn = np.eye(3)[rng.permutation(3)] if angular and rng.random() < 0.8 else random_rotation(rng)
        centres.append(centres[rng.integers(len(centres))] + rng.normal(0, 0.17, 3))
        solids.add(kind, np.eye(4), centres[-1], size, turn, soft)
    rays, views, middle = np.linspace(-0.24, 0.24, rng.integers(170, 260)), [], np.mean(centres, 0)
    for angle in 0, rng.uniform(0.3, 1.9):
        camera = look_at(middle + about(2, angle) @ [4, 0, rng.normal(0, 1)], middle)
        depth = np.minimum(solids.cast(camera, rays, rays)[0], 9)
        kept = (depth < 9) & (np.hypot(*np.gradient(depth, rays[1] - rays[0])) / depth < rng.uniform(2.5, 6))
        directions = np.stack(np.broadcast_arrays(rays, rays[:, None], 1.0), -1)[kept]
        points = move(directions * rng.normal(depth[kept], rng.uniform(0.0005, 0.004))[:, None], camera)
        views.append((move(points + 0.022 * soft * crumple(points), inverse(camera)), camera))
    return views, _bend(rng, 0.6, 2.5, 0 if angular else 0.07)


def _scanned(solids: Solids, lidar: Lidar, positions: Points, crumple: Waves, rng: np.random.Generator) -> list[View]:
    poses = [at(x, y, z, rng.uniform(0, 2 * np.pi)) @ make_pose(about(0, rng.normal(0, 0.02))) for x, y, z in positions]
    return [(lidar.scan(solids, crumple, pose, rng), pose) for pose in poses]


def _spinning(rng: np.random.Generator, reach: float, voxel: float) -> Lidar:
    rings, lowest, highest = int(rng.choice([16, 32, 32, 64, 64, 64])), rng.uniform(-30, -15), rng.uniform(2, 22)
    return Lidar(rings, 1200, lowest, highest, reach, rng.uniform(0.005, 0.03), voxel)


def _street(rng: np.random.Generator) -> tuple[list[View], Waves]:
    gap, height = rng.uniform(2, 32), rng.uniform(1.5, 2.1)
    positions = np.array([[side * gap / 2, rng.uniform(-2, 2), height] for side in (-1, 1)])
    lidar = _spinning(rng, rng.uniform(50, 90), rng.uniform(0.1, 0.3))
    views = _scanned(Outdoors(rng).street(), lidar, positions, Waves(rng, 0.8, 5, count=12), rng)
    return views, _bend(rng, 40, 150, rng.uniform(0, [2, 2, 0.5]))


def _wood(rng: np.random.Generator) -> tuple[list[View], Waves]:
    positions = np.c_[rng.normal(0, 3, (2, 2)), np.full(2, rng.uniform(0.6, 1.8))]
    reach, voxel = rng.uniform([15, 0.05], [35, 0.15])
    lidar = _spinning(rng, reach, voxel) if rng.random() < 0.3 else Lidar(130, 480, -45, 65, reach, 0.015, voxel)
    views = _scanned(Outdoors(rng).wood(), lidar, positions, Waves(rng, 0.5, 4, count=12), rng)
    return views, _bend(rng, 8, 50, rng.uniform(0, [0.3, 0.3, 0.8]))


def _hall(rng: np.random.Generator) -> tuple[list[View], Waves]:
    room, voxel = Room(rng, larger=rng.uniform(1, 3)), rng.uniform(0.04, 0.08)
    positions = np.c_[rng.uniform(-0.35, 0.35, (2, 2)) * room.size[:2], np.full(2, rng.uniform(0.8, 1.8))]
    lidar = _spinning(rng, 20, voxel) if rng.random() < 0.4 else Lidar(130, 420, -55, 72, 20, 0.005, voxel)
    return _scanned(room.solids, lidar, positions, Waves(rng, 0.15, 0.9, count=12), rng), _bend(rng, 1, 4, 0)


_MAKERS = {"room": _room, "object": _object, "street": _street, "wood": _wood, "hall": _hall}
