"""Finding the points in a camera's view, in time that does not grow with the rest of the scan.

A camera is (4, 3): its right, up and backward axes, then its eye. It looks through a 60 degree square.
"""

import math
from typing import NamedTuple

import numpy as np

from desc3d.compute import Resident, kernel, lanes
from desc3d.geometry import Floats, Indices, Scan

TAN_HALF_VIEW = math.tan(math.radians(30))
LEAF = 32


class Discs(NamedTuple):
    """A scan's points as (4, N) x, y, z and disc radius, in leaves of neighbours.

    `boxes` is a binary tree over the leaves, root at 1: (nodes, 6) centres and half sizes, negative if empty.
    """

    points: Floats
    boxes: Floats
    resident: Resident  # both, for a launch


def make_discs(scan: Scan, radii: Floats) -> Discs:
    order = scan.tree.indices  # points that are near in a k-d tree's order are near in space
    leaves = 1 << ((len(order) - 1) // LEAF).bit_length()  # a power of two
    points = np.zeros((4, leaves * LEAF), np.float32)  # the padding has radius 0, and is never drawn
    points[:3, : len(order)], points[3, : len(order)] = scan.points[order].T, radii[order]
    drawn = (points[3] > 0).reshape(leaves, LEAF)
    by_leaf = points[:3].reshape(3, leaves, LEAF)
    lows, highs = [np.where(drawn, by_leaf, 1e30).min(2).T], [np.where(drawn, by_leaf, -1e30).max(2).T]
    while len(lows[0]) > 1:
        lows.insert(0, np.minimum(lows[0][::2], lows[0][1::2]))
        highs.insert(0, np.maximum(highs[0][::2], highs[0][1::2]))
    low, high = (np.concatenate([levels[0], *levels]) for levels in (lows, highs))
    boxes = np.hstack([(high + low) / 2, (high - low) / 2]).astype(np.float32)
    return Discs(points, boxes, Resident(points, boxes))


@kernel
def leaves_in_view(boxes: Floats, camera: Floats, near: float, far: float, planes: Floats, found: Indices) -> int:
    """Fill `found` with the leaves whose boxes may reach into the view, and return how many there are.

    `planes` is (6, 4) room for the view's sides, each of which is positive inside.
    """
    for axis in range(3):
        right, up, back = camera[0, axis], camera[1, axis], camera[2, axis]
        ahead = -TAN_HALF_VIEW * back
        for row, value in enumerate((ahead - right, ahead + right, ahead - up, ahead + up, -1.0 * back, 1.0 * back)):
            planes[row, axis] = value
    planes[:4, 3], planes[4, 3], planes[5, 3] = 0, -near, far

    first_leaf, count, node = len(boxes) // 2, 0, 1
    while node:
        seen = boxes[node, 3] >= 0
        for row in range(6):
            distance = planes[row, 3] + np.float32(1e-4)
            for axis in range(3):
                distance += planes[row, axis] * (boxes[node, axis] - camera[3, axis])
                distance += abs(planes[row, axis]) * boxes[node, 3 + axis]
            seen &= distance >= 0
        if seen and node < first_leaf:
            node *= 2
            continue
        if seen:
            found[count] = node - first_leaf
            count += 1
        while node & 1:  # up to the next node that has a sibling on its right
            node >>= 1
        node += node > 0
    return count


@kernel
def project(points: Floats, leaf: int, camera: Floats, near: float, far: float, side: int, out: Floats) -> None:
    """A leaf's (4, LEAF) columns, rows, depths and radii in pixels. A point out of view gets radius 0."""
    half, focal = np.float32((side - 1) / 2), np.float32((side - 1) / (2 * TAN_HALF_VIEW))
    nearest, furthest, start = np.float32(near), np.float32(far), np.uint64(leaf * LEAF)
    (rx, ry, rz), (ux, uy, uz), (bx, by, bz), (ex, ey, ez) = (
        (camera[0, 0], camera[0, 1], camera[0, 2]),
        (camera[1, 0], camera[1, 1], camera[1, 2]),
        (camera[2, 0], camera[2, 1], camera[2, 2]),
        (camera[3, 0], camera[3, 1], camera[3, 2]),
    )
    for i in lanes(np.uint64(out.shape[1])):
        x, y, z = points[0, start + i] - ex, points[1, start + i] - ey, points[2, start + i] - ez
        depth = -(x * bx + y * by + z * bz)
        scale = focal / max(depth, nearest)
        across, above = (x * rx + y * ry + z * rz) * scale, (x * ux + y * uy + z * uz) * scale
        inside = (depth >= nearest) & (depth <= furthest) & (abs(across) <= half) & (abs(above) <= half)
        out[0, i], out[1, i], out[2, i] = half + across, half - above, depth
        out[3, i] = points[3, start + i] * scale * np.float32(inside)
