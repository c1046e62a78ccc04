"""Whether the surfaces that a pose brings together can slide along each other."""

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry import OUTLINE_VOXEL, Indices, Points, Scan, Surface, move, nearest, outline, placed, row_of

_PROBES = 1500
_CHANCE = 0.5


def stiffness(source: Scan, target: Scan, pose: Points) -> float:
    """As ICP's least stiffness, but from the product of both scans' normals, so that their noise holds nothing."""
    ours, theirs = outline(source), outline(target)
    rows, partners = _touching(ours, theirs, pose).T
    if len(rows) < 6:
        return 0.0
    levers = move(ours.points[rows], pose)
    levers -= levers.mean(0)
    levers /= np.sqrt(np.square(levers).sum(1).mean())
    own, other = ours.normals[rows] @ pose[:3, :3].T, theirs.normals[partners]
    other *= np.sign(np.sum(own * other, 1, keepdims=True))
    one, two = (np.hstack([np.cross(levers, normals), normals]) for normals in (own, other))
    # The fewer the points, the more of the product is chance.
    return float(np.linalg.eigvalsh(one.T @ two + two.T @ one)[0]) / (2 * len(rows)) - _CHANCE / len(rows)


@kernel
def _touching(ours: Surface, theirs: Surface, pose: Points) -> Indices:
    pairs, count = np.empty((len(ours.points), 2), np.int64), 0
    for row in range(0, len(ours.points), min(len(ours.points), len(theirs.points)) // _PROBES + 1):
        pairs[count, 0], pairs[count, 1] = row, nearest(theirs, placed(pose, row_of(ours.points, row)), OUTLINE_VOXEL)
        count += pairs[count, 1] >= 0
    return pairs[:count]
