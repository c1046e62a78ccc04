"""Signed distances from points to the surface that a cloud samples."""

from typing import Any

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Indices, Mask, Points
from desc3d.geometry.poses import move
from desc3d.geometry.scan import Scan
from desc3d.geometry.surface import Surface, make_surface, nearest
from desc3d.geometry.vectors import add, add_products, central_moments, dot, extreme_axis, row_of, scaled, transformed
from desc3d.threads import thread_count

_NEAREST, _BLOCK = 10, 2**17


def plane_distances(points: Points, tree: Any, is_2d: bool = False) -> tuple[Points, Points]:
    """The (N,) distance of each of the (N, 3) points from the cloud in a `KDTree`, and the (N, 3) way to it from there.

    That is from the plane through its 10 nearest points or, beyond their rim, from the nearest one. For a 2D scan, the
    plane is upright.
    """
    distances, directions, size = np.empty(len(points)), np.empty((len(points), 3)), min(_NEAREST, tree.n)
    for start in range(0, len(points), _BLOCK):
        block = slice(start, start + _BLOCK)
        rows = tree.query(points[block], size, workers=thread_count())[1].reshape(-1, size)
        found = distances[block], directions[block]
        launch(_to_planes, len(rows), points[block], tree.data, rows, is_2d, *found, grain=2048)
    return distances, directions


def points_near(scan: Scan, places: Points, radius: float) -> Points:
    """Those of the cloud's own points that lie within `radius` of any of the (P, 3) places, in the scan's units."""
    points = np.require(scan.cloud.points, np.float64, ("C", "W"))
    near = np.empty(len(points), np.bool_)
    launch(_near, len(points), points, scan.from_cloud, make_surface(places, radius), near, grain=2**15)
    return move(points[near], scan.from_cloud)


@kernel
def _near(first: int, last: int, points: Points, pose: Points, places: Surface, near: Mask) -> None:
    for i in range(first, last):
        near[i] = nearest(places, transformed(pose, row_of(points, i)), places.radius) >= 0


@kernel
def _to_planes(
    first: int,
    last: int,
    points: Points,
    cloud: Points,
    rows: Indices,
    is_2d: bool,
    distances: Points,
    directions: Points,
) -> None:
    for i in range(first, last):
        sums, products, count = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0), rows.shape[1]
        closest = row_of(cloud, rows[i, 0])
        for row in rows[i]:
            offset = add(row_of(cloud, row), closest, -1.0)
            sums, products = add(sums, offset, 1.0), add_products(products, offset, 1.0)
        scatter, away = central_moments(float(count), sums, products), add(row_of(points, i), closest, -1.0)
        upright = add_products(scatter, (0.0, 0.0, 1.0), is_2d * (scatter[0] + scatter[3]))
        normal, offset = extreme_axis(upright, False), add(away, sums, -1 / count)
        height, spread = dot(offset, normal), (scatter[0] + scatter[3] + scatter[5]) / count
        way = scaled(normal, height) if dot(offset, offset) - height**2 < 4 * spread else away
        distances[i] = dot(way, way) ** 0.5
        directions[i, 0], directions[i, 1], directions[i, 2] = scaled(way, 1 / (distances[i] + 1e-300))
