"""Exact signed distances from points to a triangle mesh, through a bounding volume hierarchy."""

import math

import numpy as np
from scipy.spatial import KDTree

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.vectors import Vector, add, cross, dot, row_of

_LEAF = 4
# Faces that share the nearest edge or vertex are equally near, to within this share of the squared distance.
_TIE = 1 + 1e-9


def mesh_distances(points: Points, vertices: Points, faces: Indices) -> Points:
    """(N,): positive on the side from which a face's corners run anticlockwise. NaN if no face has an area."""
    centre = vertices.mean(0)
    corners = (vertices - centre)[faces]
    corners = corners[np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).any(1)]
    distances = np.full(len(points), np.nan)
    if len(corners):
        # A balanced k-d tree orders them so that each half of any range is compact.
        corners = np.ascontiguousarray(corners[KDTree(corners.mean(1), _LEAF).indices])
        depth = max(math.ceil(math.log2(len(corners) / _LEAF)), 0)
        firsts = np.array([0, len(corners)])
        for _ in range(depth):
            firsts = np.sort(np.r_[firsts, (firsts[:-1] + firsts[1:]) // 2])
        low, high = np.minimum.reduceat(corners.min(1), firsts[:-1]), np.maximum.reduceat(corners.max(1), firsts[:-1])
        boxes = [np.c_[low, high]]
        while len(both := boxes[0]) > 1:
            boxes.insert(0, np.c_[np.minimum(both[::2], both[1::2])[:, :3], np.maximum(both[::2], both[1::2])[:, 3:]])
        launch(
            _nearest_faces, len(points), points - centre, corners, np.concatenate(boxes), firsts, distances, grain=512
        )
    return distances


@kernel
def _nearest_faces(
    first: int, last: int, points: Points, corners: Points, boxes: Points, firsts: Indices, distances: Points
) -> None:
    """Node i has the children 2i + 1 and 2i + 2, and the last nodes are the leaves."""
    stack, inner = np.empty(128, np.int64), len(boxes) // 2
    for i in range(first, last):
        point, least, height, size = row_of(points, i), 1e300, 0.0, 1
        stack[0] = 0
        while size:
            size -= 1
            node = stack[size]
            if _to_box(boxes, node, point) > _TIE * least:
                continue
            if node < inner:
                nearer = 2 * node + 1 + (_to_box(boxes, 2 * node + 2, point) < _to_box(boxes, 2 * node + 1, point))
                stack[size], stack[size + 1], size = 4 * node + 3 - nearer, nearer, size + 2
                continue
            for face in range(firsts[node - inner], firsts[node - inner + 1]):
                square, own = _to_triangle(corners[face], point)
                # At an edge, the face that the point stands most squarely over tells its side.
                if _TIE * square < least or (square < _TIE * least and abs(own) > abs(height)):
                    least, height = square, own
        distances[i] = math.copysign(math.sqrt(least), height)


@kernel
def _to_box(boxes: Points, node: int, point: Vector) -> float:
    square = 0.0
    for axis in range(3):
        square += max(boxes[node, axis] - point[axis], point[axis] - boxes[node, 3 + axis], 0.0) ** 2
    return square


@kernel
def _to_triangle(corners: Points, point: Vector) -> tuple[float, float]:
    """The squared distance, and the signed height over its plane."""
    a, b, c = row_of(corners, 0), row_of(corners, 1), row_of(corners, 2)
    normal = cross(add(b, a, -1.0), add(c, a, -1.0))
    height, square = dot(add(point, a, -1.0), normal) / math.sqrt(dot(normal, normal)), 1e300
    for start, end in ((a, b), (b, c), (c, a)):
        edge, offset = add(end, start, -1.0), add(point, start, -1.0)
        if dot(cross(edge, offset), normal) < 0:
            gap = add(offset, edge, -min(max(dot(offset, edge) / dot(edge, edge), 0.0), 1.0))
            square = min(square, dot(gap, gap))
    return (height * height if square == 1e300 else square), height
