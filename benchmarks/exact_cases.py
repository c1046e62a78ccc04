"""Pairs whose true pose is exact: halves of real scans, and simulated views. The benchmarks measure on them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

import desc3d
from desc3d.datasets import open_dataset
from desc3d.geometry import inverse, make_pose, move, random_rotation
from desc3d_plugins.datasets.simulated.depth_camera import Waves
from desc3d_plugins.datasets.simulated.lidar import Lidar, scans_from
from desc3d_plugins.datasets.simulated.rooms import Room, at

REAL = "toy/toy-scene.ply", "carton/scene-without-carton.ply", "bottle/scan-whole.ply", "forest/line-b.ply"


@dataclass
class Exact:
    name: str
    source: np.ndarray
    target: np.ndarray
    truth: np.ndarray

    def error(self, pose):
        """The RMS over the source's points."""
        probes = self.source[:: len(self.source) // 5000 + 1]
        return float(np.sqrt(np.square(move(probes, pose) - move(probes, self.truth)).sum(1).mean()))


def spacing(points):
    probes = points[:: len(points) // 2000 + 1]
    return float(np.median(KDTree(points, balanced_tree=False).query(probes, [2])[0]))


def halves(name, points, noise, rng):
    """No point is in both. Each lacks a fifth on one side, and has noise of this many point spacings."""
    side, size = rng.random(len(points)) < 0.5, noise * spacing(points)
    heights = points @ rng.normal(size=3)
    low, high = np.quantile(heights, [0.2, 0.8])
    source, target = (points[own] for own in (side & (heights > low), ~side & (heights < high)))
    source, target = (own + rng.normal(0, size, own.shape) for own in (source, target))
    pose = make_pose(random_rotation(rng), rng.normal(size=3))
    return Exact(name, move(source, inverse(pose)), target, pose)


def stations(seed, count, noise):
    """Two panoramas of a room, of about this many points each, with their poses."""
    rng, rings = np.random.default_rng(seed), int(np.sqrt(count / 3))
    room, lidar = Room(rng), Lidar(rings, 3 * rings, -60, 60, 15, noise, 1e-4)
    positions = np.c_[rng.uniform(-0.2, 0.2, (2, 2)) * room.size[:2], [1.5, 1.6]]
    return scans_from(room.solids, lidar, positions, Waves(rng, 0.15, 0.9), rng)


def real_halves(data):
    for number, name in enumerate(REAL):
        points = desc3d.read(data / "cases" / name).points
        for noise in 0.2, 0.5:
            yield halves(f"{name}, noise {noise}", points, noise, np.random.default_rng([number, int(10 * noise)]))


def simulated_halves(first=0):
    for seed, count in enumerate((5e5, 1e6, 1e6, 2e6), first):
        points = stations(seed, count, 0.001)[0][0]
        yield halves(f"halves of room {seed}", points, 0.3, np.random.default_rng(seed))


def simulated_stations(first=0):
    for seed, (count, noise) in enumerate(((3e5, 0.003), (5e5, 0.002), (1e6, 0.002), (2e6, 0.001)), first + 10):
        (source, one), (target, other) = stations(seed, count, noise)
        yield Exact(f"stations in room {seed}", source, target, inverse(other) @ one)


def sparse_halves(data, every=4):
    for scene in open_dataset(data / "scans" / "validation"):
        for number in sorted({pair.source for pair in scene.pairs})[::every]:
            yield halves(f"{scene.name} {number}", scene.cloud(number).points, 0.2, np.random.default_rng(number))


def sparse_views(name, count, first=0):
    """Scenes whose number ends in 9, which nothing is trained on."""
    dataset = open_dataset(name)
    for scene in (dataset[9 + 10 * number] for number in range(first, first + count)):
        pair = scene.pairs[0]
        yield Exact(scene.name, scene.cloud(pair.source).points, scene.cloud(pair.target).points, pair.pose)


def planar_pairs(count, first=0):
    """2D laser scans of furnished rooms, of 270 or 360 degrees, that overlap by half. Each has 1 cm of noise."""
    rng = np.random.default_rng([7, first])
    while count:
        room, height = Room(rng), rng.uniform(0.25, 0.9)
        lidar, crumple = Lidar(1, int(rng.choice([360, 720, 1440])), 0, 0, 12, 0.01, 1e-3), Waves(rng, 0.15, 0.9)
        poses = [at(*rng.uniform(-0.35, 0.35, 2) * room.size[:2], height, rng.uniform(0, 2 * np.pi)) for _ in range(2)]
        source, target = (lidar.scan(room.solids, crumple, pose, rng) * [1, 1, 0] for pose in poses)
        if rng.random() < 0.5:
            source, target = (own[abs(np.arctan2(own[:, 1], own[:, 0])) < 0.75 * np.pi] for own in (source, target))
        truth = inverse(poses[1]) @ poses[0]
        if min(len(source), len(target)) > 200 and np.mean(KDTree(target).query(move(source, truth))[0] < 0.1) > 0.5:
            count -= 1
            yield Exact(f"plan {count}", source, target, truth)
