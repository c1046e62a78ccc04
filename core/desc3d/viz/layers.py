"""The points of each scan that a report shows, and how far they end from the other scans."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from desc3d.files import as_cloud, in_unit, unit_scaling, usable
from desc3d.files.units import common_unit
from desc3d.geometry import Cloud, Points, Scan, inverse, move, pick_radius
from desc3d.geometry.overlap import distances_to
from desc3d.geometry.voxels import capped
from desc3d.registration import Registration
from desc3d.registration.maps.map import Map, is_map
from desc3d.registration.multiway import Assembly
from desc3d.registration.scale_search import scaled

_POINTS, _MOST_OF_ONE = 300_000, 60_000
_VOXEL = 1 / 15


@dataclass(frozen=True)
class Layer:
    """(N, 3) `points` in their own frame, the `pose` that aligns them, and (N,) `gaps`, NaN outside the overlap."""

    name: str
    points: Points
    centre: Points
    pose: Points | None
    gaps: Points
    scaling: Points  # (4, 4), from its file's coordinates to the result's unit

    @cached_property
    def width(self) -> float:
        return 2 * float(np.quantile(np.linalg.norm(self.points - self.centre, axis=1), 0.95)) or 1.0

    @property
    def placed(self) -> Points:
        return self.centre if self.pose is None else move(self.centre, self.pose)

    @property
    def overlap(self) -> float:
        return float(np.isfinite(self.gaps).mean())


def pair_layers(result: Registration, source: Any, target: Any) -> dict[int, Layer]:
    own = _cloud(source, "the source")
    clouds = {0: own, 1: _cloud(_part_of_map(target, own, result) if is_map(target) else target, "the target")}
    # Under a similarity, the source is shown at the target's scale throughout.
    clouds[0] = replace(scaled(clouds[0], result.scale), header=clouds[0].header)
    pose, radius = result.transform @ np.diag([1 / result.scale] * 3 + [1]), result.radius or pick_radius([clouds[1]])
    if result.success or result.matched is not None:
        layers = _shown(clouds, 1, radius, {0: pose, 1: np.eye(4)}, [(0, 1)])
    else:
        layers = _shown(clouds, 1, radius, {}, [])
    return layers | {0: replace(layers[0], scaling=layers[0].scaling @ np.diag([result.scale] * 3 + [1]))}


def _part_of_map(given: Any, source: Cloud, result: Registration) -> Cloud:
    """What lies around the source or, if it has no pose, all of it."""
    area = given if isinstance(given, Map) else Map.load(given)
    if result.matched is None:
        return area.cloud()
    placed = move(source.points, result.transform)
    centre = np.median(placed, axis=0)
    return area.cloud(centre, 1.3 * float(np.quantile(np.linalg.norm(placed - centre, axis=1), 0.98)))


def instance_layers(instances: Sequence[Registration], models: Sequence[Any], scene: Any) -> dict[int, Layer]:
    """The scene, and then each instance. There is one model for all, or one for each."""
    read = {id(model): _cloud(model, "the model") for model in models}
    clouds = {0: _cloud(scene, "the scene")} | {n + 1: read[id(models[n % len(models)])] for n in range(len(instances))}
    poses = dict(enumerate([np.eye(4), *(each.transform for each in instances)]))
    radius = min((each.radius for each in instances), default=None) or pick_radius([clouds[0]]) / 4
    return _shown(clouds, 0, radius, poses, [(0, number) for number in clouds if number])


def multiway_layers(result: Assembly) -> dict[int, Layer]:
    clouds = {number: _cloud(cloud, result.scans[number].name) for number, cloud in result.clouds()}
    poses = {number: pose for number, pose in enumerate(result.transforms) if pose is not None}
    pairs = [(own.source, own.target) for own in result.connections if own.used and own.source in poses]
    return _shown(clouds, result.reference, result.radius, poses, pairs)


def _cloud(given: Any, name: str) -> Cloud:
    return capped(usable(as_cloud(given, name)))


def _shown(
    clouds: dict[int, Cloud], reference: int, radius: float, poses: dict[int, Points], pairs: list[tuple[int, int]]
) -> dict[int, Layer]:
    unit = common_unit(clouds[number].header for number in (reference, *clouds))
    scalings = {number: unit_scaling(cloud.header, unit) for number, cloud in clouds.items()}
    scans = {number: Scan(in_unit(cloud, unit), radius, _VOXEL) for number, cloud in clouds.items()}
    poses = {number: scalings[reference] @ pose / scalings[number].diagonal() for number, pose in poses.items()}
    partners, shown = defaultdict(list), {}
    for one, other in pairs:
        partners[one].append(other)
        partners[other].append(one)
    sizes = np.array([len(scan.points) for scan in scans.values()])
    small = sizes < _POINTS // len(scans)  # what these leave unused goes to the others
    most = min((_POINTS - sizes[small].sum()) // max(len(scans) - small.sum(), 1), _MOST_OF_ONE)
    most = _MOST_OF_ONE if small.all() else most
    for number, scan in scans.items():
        points = np.random.default_rng(0).permutation(scan.points)[:most]
        gaps = np.full(len(points), np.nan)
        # The median over its partners: the least would shrink with their number.
        each = [
            distances_to(
                scans[other], points, scan.pose_between_scans(scans[other], inverse(poses[other]) @ poses[number])
            )
            for other in partners[number]
        ]
        if each:
            overlapping = np.isfinite(each).any(0)
            gaps[overlapping] = np.nanmedian(np.array(each)[:, overlapping], 0) * scan.radius
        shown[number] = Layer(
            scan.cloud.name, scan.to_cloud(points), scan.centre, poses.get(number), gaps, scalings[number]
        )
    return shown


def principal_axes(points: Points) -> Points:
    """Right, up and towards the viewer as rows, for the view from which the points look largest."""
    offsets = points - np.median(points, axis=0)
    lengths = np.linalg.norm(offsets, axis=1)
    offsets = offsets[lengths <= np.quantile(lengths, 0.98)]
    towards, _, right = np.linalg.eigh(offsets.T @ offsets)[1].T
    towards = towards * (-1 if np.mean((offsets @ towards) ** 3) < 0 else 1)  # from the hollow side of a room
    if np.ptp(offsets[:, 2]) <= 1e-9 * lengths.max():  # from below, a 2D scan would look mirrored
        right, towards = (right, np.array([0, 0, 1.0])) if abs(right[2]) < 0.5 else np.eye(3)[::2]
    return np.stack([right, np.cross(towards, right), towards])
