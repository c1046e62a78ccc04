"""Pairs of scans of many kinds of place, each seen from one position."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from desc3d.geometry import Points, Scan, inverse, move
from desc3d_plugins._shared.moments import moments
from desc3d_plugins.datasets.simulated.depth_camera import Waves, fragment, look_at
from desc3d_plugins.datasets.simulated.lidar import Lidar, scans_from, spinning
from desc3d_plugins.datasets.simulated.models import figure
from desc3d_plugins.datasets.simulated.outdoors import Outdoors
from desc3d_plugins.datasets.simulated.rooms import Room
from desc3d_plugins.datasets.simulated.solids import about
from desc3d_plugins.datasets.simulated.views import SimulatedPairs, Views, waves

Kind = Literal["room", "object", "street", "wood", "hall"]
_OTHERS = "object", "street", "wood", "object", "street", "hall"
_KINDS: Any = ("room", *(kind for other in _OTHERS for kind in (other, "room")))


def _fused(points: Points, rng: np.random.Generator) -> Points:
    """With the rounded edges of a surface that was fused in a volume."""
    scan = Scan(points, rng.uniform(0.04, 0.075), 0)
    return scan.to_cloud(scan.points + moments(scan, scan.points.astype(np.float32), 1.0)[0])


def _room(rng: np.random.Generator) -> Views:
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
    return Views(views, waves(rng, 0.8, 4, float(rng.choice([0, 0, 0.04]))))


def _object(rng: np.random.Generator) -> Views:
    crumple, angular = Waves(rng, 0.08, 0.6, count=16), rng.random() < 0.3
    soft = rng.uniform(0, 0.3 if angular else 1.3)
    solids, middle = figure(rng, angular, soft)
    rays, views = np.linspace(-0.24, 0.24, rng.integers(170, 260)), []
    for angle in 0, rng.uniform(0.3, 1.9):
        camera = look_at(middle + about(2, angle) @ [4, 0, rng.normal(0, 1)], middle)
        depth = np.minimum(solids.cast(camera, rays, rays)[0], 9)
        kept = (depth < 9) & (np.hypot(*np.gradient(depth, rays[1] - rays[0])) / depth < rng.uniform(2.5, 6))
        directions = np.stack(np.broadcast_arrays(rays, rays[:, None], 1.0), -1)[kept]
        points = move(directions * rng.normal(depth[kept], rng.uniform(0.0005, 0.004))[:, None], camera)
        views.append((move(points + 0.022 * soft * crumple(points), inverse(camera)), camera))
    return Views(views, waves(rng, 0.6, 2.5, 0 if angular else 0.07))


def _street(rng: np.random.Generator) -> Views:
    gap, height = rng.uniform(2, 32), rng.uniform(1.5, 2.1)
    positions = np.array([[side * gap / 2, rng.uniform(-2, 2), height] for side in (-1, 1)])
    lidar = spinning(rng, rng.uniform(50, 90), rng.uniform(0.1, 0.3))
    views = scans_from(Outdoors(rng).street(), lidar, positions, Waves(rng, 0.8, 5, count=12), rng)
    return Views(views, waves(rng, 40, 150, rng.uniform(0, [2, 2, 0.5])))


def _wood(rng: np.random.Generator) -> Views:
    positions = np.c_[rng.normal(0, 3, (2, 2)), np.full(2, rng.uniform(0.6, 1.8))]
    reach, voxel = rng.uniform([15, 0.05], [35, 0.15])
    lidar = spinning(rng, reach, voxel) if rng.random() < 0.3 else Lidar(130, 480, -45, 65, reach, 0.015, voxel)
    views = scans_from(Outdoors(rng).wood(), lidar, positions, Waves(rng, 0.5, 4, count=12), rng)
    return Views(views, waves(rng, 8, 50, rng.uniform(0, [0.3, 0.3, 0.8])))


def _hall(rng: np.random.Generator) -> Views:
    room, voxel = Room(rng, larger=rng.uniform(1, 3)), rng.uniform(0.04, 0.08)
    positions = np.c_[rng.uniform(-0.35, 0.35, (2, 2)) * room.size[:2], np.full(2, rng.uniform(0.8, 1.8))]
    lidar = spinning(rng, 20, voxel) if rng.random() < 0.4 else Lidar(130, 420, -55, 72, 20, 0.005, voxel)
    return Views(scans_from(room.solids, lidar, positions, Waves(rng, 0.15, 0.9, count=12), rng), waves(rng, 1, 4, 0))


class Worlds(SimulatedPairs):
    """Each scene is two scans of one place, with any overlap from about a tenth up.

    Rooms are seen by a hand-held depth camera and objects by a range scanner. Streets, woods and halls are seen by
    spinning LiDAR of 16 to 64 rings, or as dense panoramas.
    """

    makers = {"room": _room, "object": _object, "street": _street, "wood": _wood, "hall": _hall}
    stream, fewest_points = 1, 3000

    class Config(SimulatedPairs.Config):
        kinds: tuple[Kind, ...] = Field(_KINDS, min_length=1, description="taken in turn")
