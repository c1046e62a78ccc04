"""Rendering a posed model from a scene's sensor, and counting how each part of it meets the scene."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from desc3d.compute import allocation_free, kernel, launch
from desc3d.geometry.arrays import Floats, Indices, Mask, Points
from desc3d.geometry.depth_image import Axes, axes_along, seen_towards
from desc3d.geometry.icp import golden_stride
from desc3d.geometry.oriented import SceneSurface, background_of, model_surface, scene_surface
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import COARSE_VOXEL
from desc3d.geometry.surface import Surface, nearest
from desc3d.geometry.vectors import SYMMETRIC, Vector, add, dot, rotated, row_of, scaled, transformed


class ViewCounts(NamedTuple):
    """(H,) each, for H poses. The first are areas of the model as the sensor sees them, in squared voxels. Without a
    sensor, all of its surface is in view.
    """

    in_view: Points
    supported: Points  # the scene's surface is there, and faces the same way
    tight: Points  # and very much so
    ghosting: Points  # it runs alongside, a little further off
    background: Points  # supported, by a plane that is wider than the model
    missing: Points  # the sensor had no return there
    occluded: Points
    far_occluded: Points
    buried: Points  # behind a plane that is wider than the model
    violating: Points  # the sensor saw through it
    deeply_violating: Points  # and that away from its silhouette, which sensors draw badly
    # Sums over the supported area: of the squared distance, of 1 - the normals' cosine, and of the scene's variation.
    squares: Points
    misalignment: Points
    variation: Points
    # Lengths of the silhouette, in voxels: all of it; and where it is supported, by what was seen just outside.
    contour: Points
    step_down: Points
    crease: Points
    continuing: Points
    step_up: Points
    unseen: Points
    surrounded: Points  # the share of a ring around the model in which the sensor had returns
    scatter: Points  # (H, 3, 3), of the supported area's normals


IN_VIEW, SUPPORTED, TIGHT, GHOSTING, BACKGROUND, MISSING, OCCLUDED, FAR_OCCLUDED, BURIED, VIOLATING = range(10)
DEEPLY_VIOLATING, SQUARES, MISALIGNMENT, VARIATION, CONTOUR, STEP_DOWN, CREASE, CONTINUING, STEP_UP = range(10, 19)
UNSEEN, SURROUNDED, NORMALS, _KINDS = 19, 20, 21, 27

_V = COARSE_VOXEL
# The margin around a rendering, and how far to either side of a silhouette the scene is looked at, in voxels.
_MARGIN, _OUTSIDE, _INSIDE = 4, 2.5, (1.0, 2.0, 3.0)
_RING = 32


def count_in_view(model: Scan, scene: Scan, poses: Points, probes: int, exact: bool = True) -> ViewCounts:
    """From about so many of the model's points. Only if `exact` is it rendered, to find what it hides of
    itself and its silhouette.
    """
    counts, surface = np.zeros((len(poses), _KINDS)), model_surface(model)
    centre = surface.points.mean(0)
    radius = float(np.linalg.norm(surface.points - centre, axis=1).max())
    theirs = scene_surface(scene), background_of(scene, model)
    given = surface, tuple(centre), radius, *theirs, np.ascontiguousarray(poses), probes, exact
    launch(_count, len(poses), *given, counts, grain=2 if exact else 16)
    return ViewCounts._make([*counts.T[:NORMALS], counts[:, NORMALS + np.array(SYMMETRIC)]])


@kernel
def supporting_rows(model: Surface, scene: Surface, pose: Points) -> Indices:
    """(M,): for each of the model's points, the row of the scene's that supports it, or -1."""
    rows = np.empty(len(model.points), np.int64)
    for i in range(len(rows)):
        position, normal = transformed(pose, row_of(model.points, i)), rotated(pose, row_of(model.normals, i))
        j = nearest(scene, position, 1.5 * _V)
        offset, cosine = add(row_of(scene.points, j), position, -1.0), dot(row_of(scene.normals, j), normal)
        rows[i] = j if is_supported(offset, normal, cosine) else -1
    return rows


@kernel
def is_supported(offset: Vector, normal: Vector, cosine: float) -> bool:
    """Whether a scene's point, at an offset from a model's point with this normal, lies on the model's surface."""
    height = dot(offset, normal)
    return abs(height) < 0.8 * _V and dot(offset, offset) - height**2 < (1.2 * _V) ** 2 and cosine > 0.6


@kernel
def _count(
    first: int,
    last: int,
    model: Surface,
    centre: Vector,
    radius: float,
    scene: SceneSurface,
    background: Mask,
    poses: Points,
    probes: int,
    exact: bool,
    counts: Points,
) -> None:
    size, count = 2 * int(1.15 * radius / _V + _MARGIN), len(model.points)
    depths, owners = np.empty((size, size), np.float32), np.empty((size, size), np.int32)
    has_sensor, sensor, stride = scene.image.rows.size > 0, scene.image.projection.sensor, golden_stride(count)
    for h in range(first, last):
        pose, tally, is_rendered = poses[h], counts[h], exact and has_sensor
        ahead = add(transformed(pose, centre), sensor, -1.0)
        axes, distance = axes_along(ahead), math.sqrt(dot(ahead, ahead))
        if is_rendered:
            _render(model, pose, sensor, axes, distance, depths, owners)
            _count_contour(model, pose, scene, axes, owners, tally)
            for turn in np.arange(_RING) * (2 * math.pi / _RING):
                outwards = add(scaled(axes[0], math.cos(turn)), axes[1], math.sin(turn))
                seen = seen_towards(scene.image, add(transformed(pose, centre), outwards, 1.1 * radius))
                tally[SURROUNDED] += (seen >= 0) / _RING
        for step in range(min(probes, count)):
            i = step * stride % count
            position, normal = transformed(pose, row_of(model.points, i)), rotated(pose, row_of(model.normals, i))
            ray, area, is_interior = add(position, sensor, -1.0), count / min(probes, count), True
            length = math.sqrt(dot(ray, ray))
            if has_sensor:
                area *= -dot(ray, normal) / length
            if is_rendered and area > 0:
                row, column = _pixel(ray, axes, distance, size)
                y, x = int(row), int(column)
                is_interior = min(owners[y - 2, x], owners[y + 2, x], owners[y, x - 2], owners[y, x + 2]) >= 0
                area *= length < depths[y, x] + 2.5 * _V
            if area > 0:
                _count_point(scene, position, normal, length, area, is_interior, background, tally)


@kernel
def _pixel(ray: Vector, axes: Axes, distance: float, size: int) -> tuple[float, float]:
    factor, limit = distance / (_V * max(dot(ray, axes[2]), 1e-9)), size / 2 - _MARGIN + 1
    row, column = factor * dot(ray, axes[0]), factor * dot(ray, axes[1])
    return size / 2 + min(max(row, -limit), limit), size / 2 + min(max(column, -limit), limit)


@kernel
def _render(
    model: Surface, pose: Points, sensor: Vector, axes: Axes, distance: float, depths: Floats, owners: NDArray[np.int32]
) -> None:
    """Each pixel, a voxel wide, gets the range and the row of the nearest point that covers it."""
    depths[:], owners[:] = np.inf, -1
    for i in range(len(model.points)):
        ray = add(transformed(pose, row_of(model.points, i)), sensor, -1.0)
        length = math.sqrt(dot(ray, ray))
        if dot(ray, rotated(pose, row_of(model.normals, i))) < 0.2 * length:
            row, column = _pixel(ray, axes, distance, len(depths))
            for y in range(int(row - 0.3), int(row + 0.3) + 1):
                for x in range(int(column - 0.3), int(column + 0.3) + 1):
                    if length < depths[y, x]:
                        depths[y, x], owners[y, x] = length, i


@allocation_free
def _count_point(
    scene: SceneSurface,
    position: Vector,
    normal: Vector,
    length: float,
    area: float,
    is_interior: bool,
    background: Mask,
    tally: Points,
) -> None:
    surface = scene.surface
    tally[IN_VIEW] += area
    j = nearest(surface, position, surface.radius)
    if j >= 0:
        offset, cosine = add(row_of(surface.points, j), position, -1.0), dot(row_of(surface.normals, j), normal)
        height = dot(offset, normal)
        if is_supported(offset, normal, cosine):
            tally[SUPPORTED] += area
            tally[TIGHT] += area * (abs(height) < 0.3 * _V) * (cosine > 0.95)
            tally[BACKGROUND] += area * background[j]
            tally[SQUARES] += area * (height / _V) ** 2
            tally[MISALIGNMENT] += area * (1 - cosine)
            tally[VARIATION] += area * surface.variation[j]
            x, y, z = normal
            for place, product in enumerate((x * x, x * y, x * z, y * y, y * z, z * z)):
                tally[NORMALS + place] += area * product
            return
        tally[GHOSTING] += area * (cosine > 0.6) * (dot(offset, offset) - height**2 < _V**2)
    if scene.image.rows.size:
        seen = seen_towards(scene.image, position)
        beyond = (_range_of(scene, seen) - length) / _V if seen >= 0 else math.nan
        tally[MISSING] += area * (seen < 0)
        tally[OCCLUDED] += area * (beyond < -1.2)
        tally[FAR_OCCLUDED] += area * (beyond < -4)
        tally[BURIED] += area * (beyond < -1.2) * background[seen]
        tally[VIOLATING] += area * (beyond > 1.2)
        tally[DEEPLY_VIOLATING] += area * (beyond > 1.5) * is_interior


@kernel
def _range_of(scene: SceneSurface, row: int) -> float:
    ray = add(row_of(scene.surface.points, row), scene.image.projection.sensor, -1.0)
    return math.sqrt(dot(ray, ray))


@kernel
def _count_contour(
    model: Surface, pose: Points, scene: SceneSurface, axes: Axes, owners: NDArray[np.int32], tally: Points
) -> None:
    """Where an object ends, so does the scene's surface. Where a model only fits a part of something, it goes on."""
    points, normals = scene.surface.points, scene.surface.normals
    for y in range(2, len(owners) - 2):
        for x in range(2, len(owners) - 2):
            if owners[y, x] < 0 or min(owners[y - 1, x], owners[y + 1, x], owners[y, x - 1], owners[y, x + 1]) >= 0:
                continue
            down, across = 0.0, 0.0
            for step in range(25):
                is_empty = owners[y + step // 5 - 2, x + step % 5 - 2] < 0
                down, across = down + is_empty * (step // 5 - 2), across + is_empty * (step % 5 - 2)
            spread = math.sqrt(down**2 + across**2)
            if spread < 4:  # a hole between points, or a thin strand
                continue
            outwards = scaled(add(scaled(axes[0], down), axes[1], across), _V / spread)
            position = transformed(pose, row_of(model.points, owners[y, x]))
            inner, outer = -1, seen_towards(scene.image, add(position, outwards, _OUTSIDE))
            for depth in _INSIDE:
                seen = seen_towards(scene.image, add(position, outwards, -depth))
                gap = add(row_of(points, max(seen, 0)), position, -1.0)
                if seen >= 0 and dot(gap, gap) < ((2.5 + 1.5 * depth) * _V) ** 2:
                    inner = seen
                    break
            tally[CONTOUR] += 1
            if inner < 0:
                continue
            if outer < 0:
                tally[UNSEEN] += 1
                continue
            normal, beyond = row_of(normals, inner), (_range_of(scene, outer) - _range_of(scene, inner)) / _V
            height = dot(add(row_of(points, outer), row_of(points, inner), -1.0), normal)
            if abs(height) < 0.9 * _V and dot(normal, row_of(normals, outer)) > 0.88 and abs(beyond) < 8:
                tally[CONTINUING] += 1
            else:
                tally[STEP_DOWN] += beyond > 3
                tally[STEP_UP] += beyond < -3
                tally[CREASE] += abs(beyond) <= 3
