"""Where a scan was taken from, for files that do not say."""

import math

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Floats, Points
from desc3d.geometry.vectors import Vector, dot, row_of

_SAMPLE = 3000
_PIXELS = 96  # along each face of a cube map
# Candidates lie on spheres about the centroid: each one's radius, in extents of the cloud, and their number.
_SHELLS = ((0.0, 1), (0.5, 20), (1.0, 50), (1.7, 80), (2.6, 80), (4.0, 60))
# The origin is believed unless it lies further away than this, or another place fits better by the margin.
_FURTHEST = 6.0
_FURTHEST_STATED = 100.0
_MARGIN = 0.3
# A scanner that stands inside its cloud, as a LiDAR does, sees the ground edge-on.
_MARGIN_INSIDE = 0.4
# Most scans are hollow towards their sensor. The cost of bulging is capped, so that an object keeps its true origin.
_BULGE_COST, _MOST_BULGE = 0.2, 0.5
# Logs are slow, so one is taken of the product of this many ranges.
_RANGES_A_LOG = 8


def locate_sensor(points: Points, normals: Floats, origin: Points | None, stated: bool) -> Points:
    """`origin`, if given and the (N, 3) points could have been seen from there, and otherwise the likeliest place.

    An origin that the file `stated` is doubted less, but still checked: tools move clouds and leave it behind.
    From the true place, few points hide behind others, few surfaces are seen edge-on, and the scan is usually
    hollow. A nearly flat scan looks the same from behind, so for one of those the estimate may be on the wrong side.
    """
    rows = np.random.default_rng(0).permutation(len(points))[:_SAMPLE]
    points, normals = points[rows], normals[rows]
    centroid = np.median(points, axis=0)
    distances = np.linalg.norm(points - centroid, axis=1)
    # Strays must not set the extent.
    extent = float(np.sqrt(np.mean(np.minimum(distances, 5 * np.median(distances)) ** 2))) or 1.0
    points = (points - centroid) / extent
    outwards = np.sign(np.sum(normals * (points - points.mean(0)), 1))  # for each normal, 1 if it points out

    def cost(positions: Points) -> Points:
        scores = np.empty(len(positions))
        launch(_viewpoint_cost, len(positions), points, normals, outwards, positions, scores, grain=16)
        return scores

    positions = np.concatenate([radius * fibonacci_directions(count) for radius, count in _SHELLS])
    if origin is None:
        return np.asarray(centroid + extent * positions[cost(positions).argmin()])
    away = (origin - centroid) / extent
    distance = np.linalg.norm(away)
    margin = _MARGIN_INSIDE if stated or distance < 0.5 else _MARGIN
    excess = cost(away[None])[0] - margin if distance < (_FURTHEST_STATED if stated else _FURTHEST) else math.inf
    if excess <= -_BULGE_COST * _MOST_BULGE:
        return origin
    scores = cost(positions)
    return origin if excess <= scores.min() else centroid + extent * positions[scores.argmin()]


def fibonacci_directions(count: int) -> Points:
    """Evenly spread unit vectors, on a Fibonacci spiral from +z down."""
    steps = np.arange(count) + 0.5
    z, angle = 1 - 2 * steps / count, np.pi * (3 - math.sqrt(5)) * steps
    return np.stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], 1)


@kernel
def cube_pixel(ray: Vector, pixels: int) -> tuple[int, int, int]:
    """The face, row and column at which a ray leaves a cube map."""
    x, y, z = ray
    if abs(x) >= max(abs(y), abs(z)):
        axis, ahead, across, up = 0, x, y, z
    else:
        axis, ahead, across, up = (2, z, x, y) if abs(z) > abs(y) else (1, y, z, x)
    scale = 1 / (abs(ahead) + 1e-9)
    row, column = int((across * scale + 1) * pixels / 2), int((up * scale + 1) * pixels / 2)
    return 2 * axis + int(ahead < 0), min(row, pixels - 1), min(column, pixels - 1)


@kernel
def _viewpoint_cost(
    first: int, last: int, points: Points, normals: Floats, outwards: Points, positions: Points, scores: Points
) -> None:
    """The share of points hidden plus the share seen edge-on, and a little for being far or seeing a bulge."""
    nearest = np.full(6 * _PIXELS**2, np.inf, np.float32)
    pixels, ranges = np.empty(len(points), np.uint32), np.empty(len(points), np.float32)
    xs, ys, zs = np.ascontiguousarray(points.T)
    us, vs, ws = np.ascontiguousarray(normals.T)
    for k in range(first, last):
        total, bulge, (x, y, z) = 0.0, 0.0, row_of(positions, k)
        for i in range(len(points)):  # apart from the range image, so that it vectorises
            ray = xs[i] - x, ys[i] - y, zs[i] - z
            ranges[i], away = math.sqrt(dot(ray, ray)) + 1e-9, dot(ray, (us[i], vs[i], ws[i]))
            total, bulge = total + (abs(away) < 0.2 * ranges[i]), bulge + outwards[i] * (int(away < 0) - int(away > 0))
            face, row, column = cube_pixel(ray, _PIXELS)
            pixels[i] = (face * _PIXELS + row) * _PIXELS + column
        for i in range(len(points)):
            nearest[pixels[i]] = min(nearest[pixels[i]], ranges[i])
        for i in range(len(points)):
            total += ranges[i] * (1 - 6 / _PIXELS) - nearest[pixels[i]] > 0.08
        for start in range(0, len(points), _RANGES_A_LOG):
            product = 1.0
            for i in range(start, min(start + _RANGES_A_LOG, len(points))):
                product, nearest[pixels[i]] = product * ranges[i], np.inf
            total += 0.03 * math.log(product)
        scores[k] = total / len(points) + _BULGE_COST * min(max(bulge / len(points), -_MOST_BULGE), _MOST_BULGE)
