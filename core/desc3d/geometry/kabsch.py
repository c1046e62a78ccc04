"""The rotations nearest to many small matrices. A solver needs thousands, on which LAPACK's SVD is slow."""

import math

import numpy as np

from desc3d.compute import allocation_free, kernel
from desc3d.geometry.arrays import Points
from desc3d.geometry.vectors import add, cross, dot, row_of, scaled, tangent

_SWEEPS = 6


@kernel
def write_nearest_rotations(matrices: Points, poses: Points) -> None:
    """Kabsch's rotation of each of the (H, 3, 3) matrices, by one-sided Jacobi, into the (H, 4, 4) poses."""
    rows = np.empty((3, 6))  # of the matrix, beside the rotation that has made them orthogonal
    for h in range(len(matrices)):
        for row in range(3):
            for column in range(3):
                rows[row, column], rows[row, 3 + column] = matrices[h, row, column], row == column
        for step in range(3 * _SWEEPS):
            i, j = step % 3, (step + 1) % 3
            a, b = row_of(rows, i), row_of(rows, j)
            if abs(dot(a, b)) > 1e-15 * math.sqrt(dot(a, a) * dot(b, b)):
                ratio = (dot(a, a) - dot(b, b)) / (2 * dot(a, b))
                slope = math.copysign(1.0, ratio) / (abs(ratio) + math.hypot(1.0, ratio))
                cosine = 1 / math.sqrt(1 + slope**2)
                for column in range(6):
                    x, y = rows[i, column], rows[j, column]
                    rows[i, column], rows[j, column] = cosine * (x + slope * y), cosine * (y - slope * x)
        _write_rotation(rows, poses[h])


@allocation_free
def _write_rotation(rows: Points, pose: Points) -> None:
    """From the two longest rows. The third follows from them, which rules out a reflection."""
    x, y, z = row_of(rows, 0), row_of(rows, 1), row_of(rows, 2)
    squares = dot(x, x), dot(y, y), dot(z, z)
    i = 0 if squares[0] >= max(squares[1], squares[2]) else 1 if squares[1] >= squares[2] else 2
    j = (i + 1) % 3 if squares[(i + 1) % 3] >= squares[(i + 2) % 3] else (i + 2) % 3
    first = scaled(row_of(rows, i), squares[i] ** -0.5) if squares[i] > 0 else (1.0, 0.0, 0.0)
    second = tangent(first, row_of(rows, j))
    one, two = row_of(rows[:, 3:], i), row_of(rows[:, 3:], j)
    third, three = cross(first, second), cross(one, two)
    for row in range(3):
        pose[row, 0], pose[row, 1], pose[row, 2] = add(
            add(scaled(first, one[row]), second, two[row]), third, three[row]
        )
