"""Sets of many scans with true poses, for `projects.py`."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from desc3d.datasets import open_dataset
from desc3d.geometry import inverse, make_pose, move, pose_error, random_rotation
from desc3d_plugins.datasets.simulated.depth_camera import Waves, fragment, look_at
from desc3d_plugins.datasets.simulated.lidar import Lidar, scans_from
from desc3d_plugins.datasets.simulated.models import figure
from desc3d_plugins.datasets.simulated.passages import tunnel
from desc3d_plugins.datasets.simulated.rooms import Room
from desc3d_plugins.datasets.simulated.solids import Solids


@dataclass
class Project:
    """Each scan's points, its pose into its place's frame, and that place. Scans of different places share nothing."""

    name: str
    scans: list
    poses: list
    places: list

    def __add__(self, other):
        places = self.places + [max(self.places) + 1 + place for place in other.places]
        return Project(f"{self.name} + {other.name}", self.scans + other.scans, self.poses + other.poses, places)

    def __getitem__(self, rows):
        return Project(self.name, self.scans[rows], self.poses[rows], self.places[rows])

    def rotated(self, rng):
        turns = [make_pose(random_rotation(rng)) for _ in self.scans]
        poses = [pose @ inverse(turn) for pose, turn in zip(self.poses, turns, strict=True)]
        return Project(self.name, list(map(move, self.scans, turns)), poses, self.places)

    def error(self, source, target, pose):
        """Of a pose between two scans: degrees, and the distance at the source's centroid."""
        if self.places[source] != self.places[target]:
            return 180.0, np.inf
        return pose_error(pose, inverse(self.poses[target]) @ self.poses[source], self.scans[source].mean(0))

    def misplaced(self, result):
        """The scans that are wrong beside their group's majority. Drift is allowed for: a scan is right if it is
        within 15 degrees and two radii of where some right scan that it shares an edge with puts it."""
        count = len(self.scans)
        right = np.zeros((count, count), bool)
        for edge in (edge for edge in result.connections if edge.used):
            pose = inverse(result.scans[edge.target].in_group) @ result.scans[edge.source].in_group
            degrees, distance = self.error(edge.source, edge.target, pose)
            right[edge.source, edge.target] = degrees < 15 and distance < 2 * result.radius
        wrong = 0
        for group in {scan.group for scan in result.scans} - {None}:
            rows = [row for row, scan in enumerate(result.scans) if scan.group == group]
            wrong += len(rows) - max(len(breadth_first_order(right, row, False)[0]) for row in rows)
        return wrong


def of_scene(folder):
    """A scene's poses are chained along its pairs, the largest overlaps first."""
    (scene,) = open_dataset(folder)
    pairs = sorted(scene.pairs, key=lambda pair: -(pair.overlap or 0))
    poses = {pairs[0].target: np.eye(4)}
    while pair := next((pair for pair in pairs if (pair.source in poses) != (pair.target in poses)), None):
        if pair.source in poses:
            poses[pair.target] = poses[pair.source] @ inverse(pair.pose)
        else:
            poses[pair.source] = poses[pair.target] @ pair.pose
    numbers = sorted(poses)
    return Project(scene.name, [scene.cloud(n).points for n in numbers], [poses[n] for n in numbers], [0] * len(poses))


def street(data):
    arrays = np.load(data / "cases" / "street" / "street.npz")
    scans = [arrays[name].astype(float) for name in sorted(arrays) if name != "poses"]
    return Project("street", scans, list(arrays["poses"]), [0] * len(scans))


def tour(seed, count, step):
    """A camera that turns round in a room, by about `step` radians a view."""
    rng = np.random.default_rng([seed, 19])
    room, crumple = Room(rng), Waves(rng, 0.15, 0.9)
    angles = rng.uniform(0, 7) + np.cumsum(rng.uniform(0.6, 1.4, count)) * step
    eyes = np.c_[rng.normal(0, 0.06, (count, 2)) * room.size[:2], rng.uniform(1.2, 1.7, count)]
    poses = [
        look_at(eye, np.array([2 * np.cos(angle), 2 * np.sin(angle), rng.uniform(0.4, 1.0)]))
        for eye, angle in zip(eyes, angles, strict=True)
    ]
    views = [(fragment(room.solids, crumple, pose, rng), pose) for pose in poses]
    scans, poses = map(list, zip(*(view for view in views if len(view[0]) > 2000), strict=True))
    return Project(f"room {seed}", scans, poses, [0] * len(scans))


def turntable(seed, thin):
    """Twelve views round a figure that is squashed to this share of its depth."""
    rng = np.random.default_rng([seed, 20])
    (shape, middle), solids = figure(rng, False, 0.0), Solids()
    solids.include(shape, np.diag([1, thin, 1, 1]) @ make_pose(None, -middle))
    angles, xs = 2 * np.pi * np.arange(12) / 12, np.linspace(-0.3, 0.3, 300)
    poses = [look_at(np.array([3.5 * np.cos(angle), 3.5 * np.sin(angle), 0.8]), np.zeros(3)) for angle in angles]
    rays, scans = np.stack(np.broadcast_arrays(xs, xs[:, None], 1.0), -1), []
    for pose in poses:
        seen = (depth := solids.cast(pose, xs, xs)[0]) < 6
        scans.append(rays[seen] * (depth[seen] + rng.normal(0, 0.002, seen.sum()))[:, None])
    return Project(f"turntable {seed}", scans, poses, [0] * 12)


def road(seed, count, step=6.0):
    """Views along a strip of hills, each 24 m long, with 2 cm of noise."""
    rng = np.random.default_rng([seed, 21])
    frequencies, phases, scans = rng.normal(0, 0.5, (2, 40)), rng.uniform(0, 7, 40), []
    for number in range(count):
        ground = rng.uniform(-1, 1, (4000, 2)) * [12, 6]
        heights = 0.25 * np.sin((ground + np.array([step * number, 0])) @ frequencies + phases).sum(1)
        scans.append(np.c_[ground, heights] + rng.normal(0, 0.02, (4000, 3)))
    return Project(
        f"road {seed}", scans, [make_pose(None, np.array([step * n, 0, 0])) for n in range(count)], [0] * count
    )


def corridor(seed, count):
    """Stations 4 m apart along a tunnel, each a panorama that reaches 15 m."""
    rng = np.random.default_rng([seed, 22])
    positions = np.c_[4.0 * (np.arange(count) - count / 2), rng.normal(0, 0.2, count), np.full(count, 1.5)]
    lidar = Lidar(130, 420, -55, 72, 15, 0.005, 0.05)
    scans, poses = zip(*scans_from(tunnel(rng), lidar, positions, Waves(rng, 0.5, 4, count=12), rng), strict=True)
    return Project(f"corridor {seed}", list(scans), list(poses), [0] * count)


def lion(data):
    """Files that lie roughly aligned, and the poses that ICP gave for some (source, target) of them."""
    folder = data / "cases" / "lion"
    poses = {(int(own.name[0]) - 1, int(own.name[2]) - 1): np.loadtxt(own) for own in folder.glob("*.truth.txt")}
    return sorted(folder.glob("*.ply")), poses


def simulated(number):
    """In turn: one room all round, and folders of two and of three rooms, which are built from the same few parts."""
    rooms, (count, step) = 1 + number % 3, ((12, 0.5), (6, 0.45), (4, 0.45))[number % 3]
    first, *others = (tour(3 * number + n, count, step) for n in range(rooms))
    return sum(others, first).rotated(np.random.default_rng(number))
