"""Scenes made of boxes, ellipsoids and cylinders, their surfaces, and the depth images that a camera takes."""

import math
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from desc3d.compute import kernel
from desc3d.geometry import Indices, Points, Vector, dot, make_pose, move

BOX, ELLIPSOID, CYLINDER = range(3)
_CORNERS = np.array([(*corner, 1.0) for corner in product((-1, 1), repeat=3)]).T
_NEAR = 0.05
_AREAS = (24, 4 * math.pi, 6 * math.pi)


def about(axis: int, angle: float) -> Points:
    """A (3, 3) rotation about a coordinate axis."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    turn = np.eye(3)
    turn[i, i] = turn[j, j] = math.cos(angle)
    turn[j, i], turn[i, j] = math.sin(angle), -math.sin(angle)
    return turn


@dataclass
class Solids:
    """Unit solids (a cylinder's axis is z), each with its map into the world and how much it is crumpled.

    Rays get into a porous one, such as foliage, by a random depth whose mean is its `porosity`.
    """

    kinds: list[int] = field(default_factory=list)
    maps: list[Points] = field(default_factory=list)
    softness: list[float] = field(default_factory=list)
    porosity: list[float] = field(default_factory=list)

    def add(
        self,
        kind: int,
        pose: Points,
        centre: ArrayLike,
        size: ArrayLike,
        turn: Points | None = None,
        soft: float = 0.0,
        porous: float = 0.0,
    ) -> None:
        """A solid of the full `size`, rotated about its `centre`, in the frame of `pose`."""
        linear = (np.eye(3) if turn is None else turn) * (np.asarray(size) / 2)
        self.kinds.append(kind)
        self.maps.append(pose @ make_pose(linear, np.asarray(centre)))
        self.softness.append(soft)
        self.porosity.append(porous)

    def include(self, other: "Solids", pose: Points) -> None:
        """A copy of the other's solids, under a pose."""
        self.kinds += other.kinds
        self.maps += [pose @ each for each in other.maps]
        self.softness += other.softness
        self.porosity += other.porosity

    def disturbed(self, places: Points, reach: float, rng: np.random.Generator) -> "Solids":
        """A copy in which what is small and stands within `reach` of each of the (P, 3) places is pushed aside."""
        maps = np.array(self.maps)
        small = np.linalg.norm(maps[:, :3, :3], axis=1).max(1) < 1.5 * reach
        for place in places:
            near = small & (np.linalg.norm((maps[:, :3, 3] - place)[:, :2], axis=1) < reach)
            turn, shift = about(2, rng.normal(0, 0.5)), rng.normal(0, [reach / 2, reach / 2, 0])
            maps[near] = make_pose(turn, place + shift - turn @ place) @ maps[near]
        return replace(self, maps=list(maps))

    def cast(self, camera: Points, xs: Points, ys: Points, bend: Points | None = None) -> tuple[Points, Indices]:
        """Depth (inf for a miss) and solid at each pixel, whose ray is (xs[column], ys[row] * bend[column], 1).

        `camera` is its pose in the world. `xs` and `ys` ascend. `bend` is at least 1, which is its default.
        """
        bend = np.ones(len(xs)) if bend is None else bend
        maps = np.linalg.inv(camera) @ np.array(self.maps)
        corners = (maps @ _CORNERS)[:, :3]
        # Clipping corners to the near plane moves them outwards, and a solid that crosses it may fill the image.
        projected = corners[:, :2] / np.maximum(corners[:, 2:], _NEAR)
        crosses = (corners[:, 2].min(1) < _NEAR)[:, None]
        low = np.where(crosses & (corners[:, :2].min(2) < 0), -np.inf, projected.min(2))
        high = np.where(crosses & (corners[:, :2].max(2) > 0), np.inf, projected.max(2))
        low[:, 1], high[:, 1] = (
            np.minimum(low[:, 1], low[:, 1] / bend.max()),
            np.maximum(high[:, 1], high[:, 1] / bend.max()),
        )
        windows = np.stack(
            [np.searchsorted(rays, end[:, axis]) for axis, rays in enumerate((xs, ys)) for end in (low, high)],
            1,
        )
        windows[corners[:, 2].max(1) < _NEAR] = 0
        depth, solid = np.full((len(ys), len(xs)), np.inf), np.zeros((len(ys), len(xs)), np.int64)
        _cast(np.array(self.kinds), np.array(self.porosity), np.linalg.inv(maps), windows, xs, ys, bend, depth, solid)
        return depth, solid

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        """(count, 3) points spread evenly over the surface of the solids' union."""
        return np.ascontiguousarray(self.oriented_sample(count, rng)[:, :3])

    def oriented_sample(self, count: int, rng: np.random.Generator) -> Points:
        """(count, 6): as `sample`, and then their outward normals."""
        maps = np.array(self.maps)
        inverses = np.linalg.inv(maps)
        # A map stretches the area at a unit normal by the length of that normal times its cofactors.
        cofactors = inverses[:, :3, :3] * abs(np.linalg.det(maps))[:, None, None]
        stretches = np.linalg.norm(cofactors, 2, axis=(1, 2))
        shares = stretches * np.take(_AREAS, self.kinds)
        found = np.empty((0, 6))
        while len(found) < count:
            parts = []
            for solid, draws in enumerate(rng.multinomial(4 * count, shares / shares.sum())):
                points, normals = _unit_surface(self.kinds[solid], draws, rng)
                outwards = normals * np.sign(np.sum(normals * points, 1, keepdims=True)) @ cofactors[solid]
                lengths = np.linalg.norm(outwards, axis=1)
                kept = stretches[solid] * rng.random(draws) < lengths
                parts.append(np.c_[move(points[kept], maps[solid]), outwards[kept] / lengths[kept, None]])
            points = np.concatenate(parts)
            for kind, inverse in zip(self.kinds, inverses, strict=True):
                points = points[_gauge(kind, move(points[:, :3], inverse)) > 1 - 1e-6]
            found = np.concatenate([found, points])
        return rng.permutation(found)[:count]


def _gauge(kind: int, points: Points) -> Points:
    """Below 1 inside a unit solid, and 1 on its surface."""
    x, y, z = abs(points.T)
    across = np.maximum(x, y) if kind == BOX else np.hypot(x, y)
    return np.asarray(np.hypot(across, z) if kind == ELLIPSOID else np.maximum(across, z))


def _unit_surface(kind: int, count: int, rng: np.random.Generator) -> tuple[Points, Points]:
    """Uniform points on a unit solid, and their normals up to sign.

    Every face is at distance 1 from the centre, so uniform points of the volume project to uniform ones.
    """
    points = rng.uniform(-1, 1, (3 * count + 100, 3))
    points = points[_gauge(kind, points) < 1][:count]
    points /= _gauge(kind, points)[:, None]
    if kind == BOX:
        return points, np.eye(3)[abs(points).argmax(1)]
    return points, points if kind == ELLIPSOID else np.where(abs(points[:, 2:]) == 1, [0, 0, 1], points * [1, 1, 0])


@kernel
def _cast(
    kinds: Indices,
    porosity: Points,
    inverses: Points,
    windows: Indices,
    xs: Points,
    ys: Points,
    bend: Points,
    depth: Points,
    solid: Indices,
) -> None:
    for s in range(len(kinds)):
        m = inverses[s]
        origin = m[0, 3], m[1, 3], m[2, 3]
        for row in range(windows[s, 2], windows[s, 3]):
            for column in range(windows[s, 0], windows[s, 1]):
                x, y = xs[column], ys[row] * bend[column]
                ray = (
                    m[0, 0] * x + m[0, 1] * y + m[0, 2],
                    m[1, 0] * x + m[1, 1] * y + m[1, 2],
                    m[2, 0] * x + m[2, 1] * y + m[2, 2],
                )
                enters, leaves = _span(kinds[s], origin, ray)
                if porosity[s] and enters <= leaves:  # the entry's last digits serve as a random number
                    enters -= porosity[s] * math.log(1 - enters * 1e6 % 1)
                if _NEAR < enters <= leaves and enters < depth[row, column]:
                    depth[row, column], solid[row, column] = enters, s


@kernel
def _span(kind: int, origin: Vector, ray: Vector) -> tuple[float, float]:
    """Where a ray enters and leaves a unit solid. It misses if it leaves first."""
    enters, leaves = -1e30, 1e30
    if kind != BOX:
        height = 1.0 if kind == ELLIPSOID else 0.0
        o, d = (origin[0], origin[1], origin[2] * height), (ray[0], ray[1], ray[2] * height)
        discriminant = dot(o, d) ** 2 - dot(d, d) * (dot(o, o) - 1)
        if discriminant <= 0:
            return 1.0, 0.0
        root = math.sqrt(discriminant)
        enters, leaves = (-dot(o, d) - root) / dot(d, d), (-dot(o, d) + root) / dot(d, d)
    for axis in range(0 if kind == BOX else 2, 3):
        one, other = (-1 - origin[axis]) / ray[axis], (1 - origin[axis]) / ray[axis]
        enters, leaves = max(enters, min(one, other)), min(leaves, max(one, other))
    return enters, leaves
