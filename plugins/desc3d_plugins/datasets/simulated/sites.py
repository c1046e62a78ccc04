"""Pairs as surveys and robots make them: flight lines, tunnels, maps, and places in which things have moved."""

from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import Field

from desc3d.geometry import Points, inverse, move, voxel_centroids
from desc3d_plugins.datasets.simulated.airborne import Terrain, flight_line, ground_returns
from desc3d_plugins.datasets.simulated.depth_camera import Waves
from desc3d_plugins.datasets.simulated.lidar import Lidar, scans_from, spinning
from desc3d_plugins.datasets.simulated.outdoors import Outdoors
from desc3d_plugins.datasets.simulated.passages import aisle, tunnel
from desc3d_plugins.datasets.simulated.rooms import Room
from desc3d_plugins.datasets.simulated.views import SimulatedPairs, View, Views, waves

Kind = Literal["forest", "terrain", "map", "town", "tunnel", "plot", "aisle", "moved"]
# Aisles are left out. A wrong pose there fits as the right one does, and would teach a verifier to doubt every fit.
_KINDS: Any = ("forest", "terrain", "map", "town", "forest", "tunnel", "plot", "map", "moved", "terrain", "plot")


def _tile_centres(rng: np.random.Generator, side: float) -> Points:
    offset = np.append(rng.uniform(-0.3, 0.3, 2) * side, 0)
    return np.array([offset, -offset])


def _flights(rng: np.random.Generator, built: bool) -> Views:
    side = rng.uniform(90, 180) if built else rng.uniform(45, 130)
    solids = Outdoors(rng).town(1.8 * side) if built else Outdoors(rng).forest(1.8 * side)
    voxel = side / rng.uniform(60, 120)
    views = [flight_line(solids, centre, side, voxel, rng) for centre in _tile_centres(rng, side)]
    return Views(views, Terrain(rng, 2 * side, 0.25), from_one_place=False)


def _terrain(rng: np.random.Generator) -> Views:
    side, cover = 200.0, Waves(rng, 8, 100, count=16)
    voxel = side / rng.uniform(70, 160)
    views = [ground_returns(cover, centre, side, voxel, rng) for centre in _tile_centres(rng, side)]
    return Views(views, Terrain(rng, side * rng.uniform(0.7, 2)), from_one_place=False)


def _plot(rng: np.random.Generator) -> Views:
    """A round plot of one flight line, in a tile of another."""
    side = rng.uniform(25, 60)
    wide, voxel = side * rng.uniform(2, 4), side / rng.uniform(35, 70)
    solids, centre = Outdoors(rng).forest(1.2 * wide), np.append(rng.uniform(-0.5, 0.5, 2) * (wide - side), 0)
    points, camera = flight_line(solids, centre, 1.2 * side, voxel * rng.uniform(0.6, 1), rng)
    inside = np.linalg.norm((move(points, camera) - centre)[:, :2], axis=1) < side / 2
    views = flight_line(solids, np.zeros(3), wide, voxel, rng), (points[inside], camera)
    return Views(views, Terrain(rng, 2 * wide, 0.25), from_one_place=False)


def _merged(views: list[View], voxel: float, drift: float, rng: np.random.Generator) -> View:
    """In the first one's frame, each a little off its true place."""
    points = np.concatenate([move(*view) + rng.normal(0, drift, 3) for view in views])
    return move(voxel_centroids(points, voxel)[0], inverse(views[0][1])), views[0][1]


def _map(rng: np.random.Generator) -> Views:
    """A later sweep, or a few merged, in a map of a street or a wood."""
    is_street, crumple = rng.random() < 0.7, Waves(rng, 0.8, 5, count=12)
    solids, length = (Outdoors(rng).street(), rng.uniform(40, 100)) if is_street else (Outdoors(rng).wood(), 30)
    voxel = rng.uniform(0.15, 0.4) if is_street else rng.uniform(0.1, 0.2)
    lidar = spinning(rng, rng.uniform(30, 60) if is_street else rng.uniform(15, 30), voxel)
    path = np.c_[np.linspace(-length / 2, length / 2, 6), rng.normal(0, 1, 6), np.full(6, 1.8)]
    later = path[rng.integers(6)] + rng.normal(0, [6, 1, 0.2], (rng.choice([1, 1, 3]), 3))
    changed = solids.disturbed(rng.uniform([-50, -10, 0], [50, 10, 0], (rng.integers(12), 3)), 3, rng)
    sweeps = scans_from(solids, lidar, path, crumple, rng), scans_from(changed, lidar, later, crumple, rng)
    drift = rng.uniform(0, 0.3) * voxel
    views = [_merged(each, voxel, drift, rng) for each in sweeps]
    return Views(views, waves(rng, 40, 150, rng.uniform(0, [2, 2, 1])), from_one_place=False)


def _panorama(rng: np.random.Generator, reach: float, voxel: float) -> Lidar:
    return spinning(rng, reach, voxel) if rng.random() < 0.5 else Lidar(110, 420, -55, 72, reach, 0.005, voxel)


def _passage(rng: np.random.Generator, racks: bool) -> Views:
    solids, reach = aisle(rng) if racks else tunnel(rng), rng.uniform(8, 25)
    lidar, crumple = _panorama(rng, reach, reach / rng.uniform(120, 250)), Waves(rng, 0.5, 4, count=12)
    positions = rng.normal([0, 0, 1.4], [0.2 * reach, 0.25, 0.1], (2, 3))
    bend = waves(rng, 30, 100, np.array([0, 1.5, 0.4]) * (not racks and rng.random() < 0.6))
    return Views(scans_from(solids, lidar, positions, crumple, rng), bend)


def _moved(rng: np.random.Generator) -> Views:
    """A room before and after some of its furniture was moved."""
    room, crumple = Room(rng, larger=rng.uniform(1, 2)), Waves(rng, 0.15, 0.9, count=12)
    places = rng.permutation(np.array(room.sights))[: int(rng.uniform(0.1, 0.4) * len(room.sights)) + 1]
    lidar = _panorama(rng, 20, rng.uniform(0.04, 0.08))
    positions = np.c_[rng.uniform(-0.3, 0.3, (2, 2)) * room.size[:2], rng.uniform(0.8, 1.8, 2)]
    states = room.solids, room.solids.disturbed(places, 0.7, rng)
    return Views(
        [scans_from(state, lidar, at[None], crumple, rng)[0] for state, at in zip(states, positions, strict=True)]
    )


class Sites(SimulatedPairs):
    """Each scene is two scans of a large place.

    Flight lines cover forest, a town or bare terrain. A plot lies in a larger tile, and a sweep in a merged map.
    Tunnels and aisles repeat themselves, and in a room or a map some things have moved.
    """

    makers = {
        "forest": partial(_flights, built=False),
        "town": partial(_flights, built=True),
        "terrain": _terrain,
        "plot": _plot,
        "map": _map,
        "tunnel": partial(_passage, racks=False),
        "aisle": partial(_passage, racks=True),
        "moved": _moved,
    }
    stream, fewest_points = 2, 1000

    class Config(SimulatedPairs.Config):
        kinds: tuple[Kind, ...] = Field(_KINDS, min_length=1, description="taken in turn")
