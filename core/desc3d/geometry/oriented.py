"""A model's and a scene's surfaces with normals that point out of the material. Lengths are in support radii."""

import math
from typing import NamedTuple

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry.arrays import Indices, Mask, Points
from desc3d.geometry.cells import cell_keys, number_cells
from desc3d.geometry.depth_image import NO_DEPTH_IMAGE, DepthImage, depth_image
from desc3d.geometry.normals import signs_from
from desc3d.geometry.orientation import openness, outward_signs
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import COARSE_VOXEL, coarse_surface
from desc3d.geometry.segments import Planes, planar_segments, wide_planes
from desc3d.geometry.sensor import fibonacci_directions
from desc3d.geometry.surface import Surface, make_surface, rows_within
from desc3d.geometry.vectors import add, dot, row_of, scaled

# Rays stop at cells of this size, which leave no holes in a coarse surface, and go this far in a scene.
_CELL, _REACH = 1.3 * COARSE_VOXEL, 2.5
# A side of a model's point is outside if it is at least this share as open as the other: if a file says so, and if not.
_STATED, _UNSTATED = 0.25, 0.6
_NEIGHBOURS = 160
# In diameters of the model.
_BACKGROUND = 1.3


class SceneSurface(NamedTuple):
    """A scene's oriented `surface`; its points' (N,) planar `segments`, with their (S,) `sizes`; the wider
    `planes` that they lie on; and the `image` that its sensor saw, which is empty without one viewpoint.
    """

    surface: Surface
    segments: Indices
    sizes: Indices
    planes: Planes
    image: DepthImage


def model_surface(scan: Scan) -> Surface:
    """The coarse surface of an object, without what lies inside it. A thin wall or an open sheet has both faces."""
    return scan.derived(model_surface, _model_surface)


def diameter_of(scan: Scan) -> float:
    """Of a model, in support radii."""
    return scan.derived(diameter_of, lambda _: diameter(coarse_surface(scan).points))


def background_of(scene: Scan, model: Scan) -> Mask:
    """(N,): which points of the scene's surface lie on a plane that is too wide to be part of the model."""
    planes = scene_surface(scene).planes
    return np.asarray((planes.extents > _BACKGROUND * diameter_of(model))[planes.numbers])


def diameter(points: Points) -> float:
    """The greatest distance between two of the (N, 3) points, to about 1%."""
    along = np.einsum("ij,kj->ki", points, fibonacci_directions(128)[:64])
    ends = points[np.r_[along.argmin(1), along.argmax(1)]]
    return float(np.linalg.norm(ends[:, None] - ends, axis=2).max())


def scene_surface(scan: Scan) -> SceneSurface:
    """Facing the cloud's viewpoint. Without one, as its file's normals say, or else towards the more open side."""
    return scan.derived(scene_surface, _scene_surface)


def oriented_voxels(points: Points, normals: Points, size: float, least_cosine: float) -> tuple[Points, Points]:
    """The centroids and mean normals of the points in each voxel, kept apart where their normals differ."""
    cells, _, count = number_cells(cell_keys(points, size), len(points) // 4)
    return _clusters(points, normals, cells, count, least_cosine)


def _stated_signs(scan: Scan) -> Points | None:
    coarse, given = coarse_surface(scan), scan.cloud.normals
    if given is None:
        return None
    signs = signs_from(scan.to_local(scan.cloud.points), given, coarse.points, coarse.normals.astype(np.float32))
    return None if signs is None else signs.astype(np.float64)


def _model_surface(scan: Scan) -> Surface:
    coarse = coarse_surface(scan)
    points, normals = coarse.points, coarse.normals
    given, is_stated = scan.cloud.normals, _stated_signs(scan) is not None
    if is_stated and given is not None:
        given = np.nan_to_num(given) / np.linalg.norm(np.nan_to_num(given), axis=1, keepdims=True).clip(1e-300)
        points, normals = oriented_voxels(scan.to_local(scan.cloud.points), given, COARSE_VOXEL, -0.5)
        sharp = _as_surface(points, normals, coarse.radius)
        points, normals = sharp.points, _smoothed(sharp)
    ahead, behind = openness(points, normals, _CELL, 2 * np.linalg.norm(points.std(0))).T
    kept = (ahead > 0) & (ahead >= (_STATED if is_stated else _UNSTATED) * behind)
    flipped = (behind > 0) & (~kept if is_stated else behind >= _UNSTATED * ahead)
    kept, flipped = (each & normals.any(1) for each in (kept, flipped))
    return _as_surface(np.r_[points[kept], points[flipped]], np.r_[normals[kept], -normals[flipped]], coarse.radius)


def _as_surface(points: Points, normals: Points, radius: float) -> Surface:
    surface = make_surface(points, radius)
    return surface._replace(normals=normals[surface.rows], variation=np.zeros(len(points)))


def _scene_surface(scan: Scan) -> SceneSurface:
    coarse, image = coarse_surface(scan), NO_DEPTH_IMAGE
    if scan.cloud.viewpoint is not None:
        signs = np.where(np.einsum("ij,ij->i", coarse.normals, scan.origin - coarse.points) < 0, -1.0, 1.0)
        image = depth_image(coarse.points, tuple(scan.origin), COARSE_VOXEL)
    else:
        stated = _stated_signs(scan)
        signs = outward_signs(coarse, _CELL, _REACH) if stated is None else stated
    surface = coarse._replace(normals=coarse.normals * signs[:, None])
    segments = planar_segments(surface)
    return SceneSurface(surface, segments, np.bincount(segments), wide_planes(surface), image)


@kernel
def _clusters(points: Points, normals: Points, cells: Indices, count: int, least: float) -> tuple[Points, Points]:
    """Each cell has a linked list of its clusters."""
    heads, following, size = np.full(count, -1), np.empty(len(points), np.int64), 0
    sums, directions, counts = np.zeros_like(points), np.zeros_like(points), np.zeros(len(points))
    for i in range(len(points)):
        normal, own = row_of(normals, i), heads[cells[i]]
        if not dot(normal, normal):
            continue
        while own >= 0 and dot(normal, row_of(directions, own)) < least * counts[own]:
            own = following[own]
        if own < 0:
            own, following[size], heads[cells[i]] = size, heads[cells[i]], size
            size += 1
        counts[own] += 1
        for axis in range(3):
            sums[own, axis] += points[i, axis]
            directions[own, axis] += normal[axis]
    for own in range(size):
        length = math.sqrt(dot(row_of(directions, own), row_of(directions, own))) + 1e-12
        for axis in range(3):
            sums[own, axis] /= counts[own]
            directions[own, axis] /= length
    return sums[:size].copy(), directions[:size].copy()


@kernel
def _smoothed(surface: Surface) -> Points:
    """Its normals, rounded off at edges as those that are fitted to a scan are."""
    normals, rows = np.empty_like(surface.normals), np.empty(_NEIGHBOURS, np.int64)
    for i in range(len(normals)):
        point, normal, total = row_of(surface.points, i), row_of(surface.normals, i), (0.0, 0.0, 0.0)
        for j in rows[: rows_within(surface, point, surface.radius, rows)]:
            offset, other = add(row_of(surface.points, j), point, -1.0), row_of(surface.normals, j)
            total = add(total, other, (dot(normal, other) > -0.1) * (1 - dot(offset, offset) / surface.radius**2))
        normals[i, 0], normals[i, 1], normals[i, 2] = scaled(total, 1 / math.sqrt(dot(total, total) + 1e-24))
    return normals
