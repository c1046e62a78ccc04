"""Three-dimensional vectors and closed-form eigenvectors, callable from kernels.

A vector is a tuple (x, y, z) and a matrix a tuple (xx, xy, xz, yy, yz, zz), so that nothing is allocated.
"""

import math
from typing import Any

import numpy as np

from desc3d.compute import kernel, lane_sum
from desc3d.geometry.arrays import Floats, Points

Vector = tuple[float, float, float]
Symmetric = tuple[float, float, float, float, float, float]
# Where each entry of the (3, 3) matrix is in that tuple.
SYMMETRIC = ((0, 1, 2), (1, 3, 4), (2, 4, 5))


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def scaled(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@kernel
def tangent(axis: Vector, towards: Vector) -> Vector:
    """The unit vector across the unit `axis` that is nearest to `towards`; any one, if that is parallel."""
    side = cross(axis, towards)
    if dot(side, side) <= 1e-20 * dot(towards, towards):
        side = cross(axis, (1.0, 0.0, 0.0) if abs(axis[0]) < 0.7 else (0.0, 1.0, 0.0))
    return scaled(cross(side, axis), 1 / math.sqrt(dot(side, side)))


@kernel
def extreme_axis(matrix: Symmetric, largest: bool) -> Vector:
    """The unit eigenvector of the smallest or largest eigenvalue. Finite even for a line or a point."""
    xx, xy, xz, yy, yz, zz = matrix
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    if spread < 1e-30:
        return 0.0, 0.0, 1.0
    half_determinant = dot((xx, xy, xz), cross((xy, yy, yz), (xz, yz, zz))) / (2 * spread**3)
    angle = math.acos(min(max(half_determinant, -1.0), 1.0)) / 3
    value = 2 * spread * math.cos(angle if largest else angle + 2 * math.pi / 3)
    rows = (xx - value, xy, xz), (xy, yy - value, yz), (xz, yz, zz - value)
    axis, longest = (0.0, 0.0, 0.0), rows[0]
    for i in range(3):
        candidate = cross(rows[i], rows[(i + 1) % 3])
        if dot(candidate, candidate) > dot(axis, axis):
            axis = candidate
        if dot(rows[i], rows[i]) > dot(longest, longest):
            longest = rows[i]
    if dot(axis, axis) < 1e-20 * spread**4:  # a repeated eigenvalue: any vector across the third axis
        return tangent(scaled(longest, 1 / math.sqrt(dot(longest, longest))), (0.0, 0.0, 0.0))
    return scaled(axis, 1 / math.sqrt(dot(axis, axis)))


@kernel
def central_moments(count: float, sums: Vector, products: Symmetric) -> Symmetric:
    """The scatter about the centroid, from the sums of the coordinates and of their products."""
    x, y, z = scaled(sums, 1.0)  # in float64, where the differences cancel less
    xx, xy, xz, yy, yz, zz = products
    n = max(count, 1.0)
    return xx - x * x / n, xy - x * y / n, xz - x * z / n, yy - y * y / n, yz - y * z / n, zz - z * z / n


@kernel
def add_products(matrix: Symmetric, a: Vector, weight: float) -> Symmetric:
    """`matrix + weight a a^T`."""
    xx, xy, xz, yy, yz, zz = matrix
    x, y, z = scaled(a, weight)
    return xx + x * a[0], xy + x * a[1], xz + x * a[2], yy + y * a[1], yz + y * a[2], zz + z * a[2]


@kernel
def add(a: Vector, b: Vector, weight: float) -> Vector:
    """`a + weight b`."""
    return a[0] + weight * b[0], a[1] + weight * b[1], a[2] + weight * b[2]


@kernel
def sum_vectors(a: Vector) -> Vector:
    """Over the lanes that share an item."""
    return lane_sum(a[0]), lane_sum(a[1]), lane_sum(a[2])


@kernel
def sum_products(matrix: Symmetric) -> Symmetric:
    """Over the lanes that share an item."""
    return sum_vectors(matrix[:3]) + sum_vectors(matrix[3:])


@kernel
def row_of(vectors: Points | Floats, row: int) -> Vector:
    return vectors[row, 0], vectors[row, 1], vectors[row, 2]


@kernel
def rotated(pose: Points, v: Vector) -> Vector:
    return dot(row_of(pose, 0), v), dot(row_of(pose, 1), v), dot(row_of(pose, 2), v)


@kernel
def transformed(pose: Points, point: Vector) -> Vector:
    return add(rotated(pose, point), (pose[0, 3], pose[1, 3], pose[2, 3]), 1.0)


@kernel
def write_frame(frame: Floats, z: Vector, towards: Vector) -> None:
    """Fill a (3, 3) frame's columns: right-handed, with the unit `z` and with x as near `towards` as it can be."""
    x = tangent(z, towards)
    y = cross(z, x)
    for row in range(3):
        frame[row, 0], frame[row, 1], frame[row, 2] = x[row], y[row], z[row]


@kernel
def azimuth_of(y: Any, x: Any) -> Any:
    """The angle of (x, y) as a share of a turn in [0, 1], to 0.3 degrees. The library's atan2 does not vectorise."""
    t = (abs(y) - abs(x)) / (abs(y) + abs(x) + np.float32(1e-20))
    angle = np.float32(0.125) + t * (np.float32(0.125) + np.float32(0.0435) * (np.float32(1) - abs(t)))
    angle = np.float32(0.5) - angle if x < 0 else angle
    return np.float32(1) - angle if y < 0 else angle
