"""Where a pose makes two scans touch, and how firmly that holds them. Lengths are in support radii."""

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.icp import OUTLINE_VOXEL, outline
from desc3d.geometry.poses import move
from desc3d.geometry.scan import Scan
from desc3d.geometry.surface import Surface, nearest
from desc3d.geometry.vectors import placed, row_of

_PROBES = 1500
_CHANCE = 0.5


def touching(source: Scan, target: Scan, pose: Points) -> tuple[Points, Points, Points]:
    """(M, 3) each, in the target's frame: source points that land on the target, their normals, and the target's."""
    ours, theirs = outline(source), outline(target)
    rows, partners = _touching(ours, theirs, pose).T
    own, other = ours.normals[rows] @ pose[:3, :3].T, theirs.normals[partners]
    return move(ours.points[rows], pose), own, other * np.sign(np.sum(own * other, 1, keepdims=True))


def probes(source: Scan, target: Scan) -> float:
    """How many points `touching` gives if the smaller scan lies wholly on the other."""
    fewest = min(len(outline(scan).points) for scan in (source, target))
    return fewest / (fewest // _PROBES + 1)


def count_touching(source: Scan, target: Scan, pose: Points) -> int:
    return len(_touching(outline(source), outline(target), pose))


def resistance(levers: Points, own: Points, other: Points) -> Points:
    """(6, 6): the squared gaps that a small turn and shift open along the normals, summed over the points.

    It is the product of both scans' normals, so that their noise holds nothing.
    """
    one, two = (np.hstack([np.cross(levers, normals), normals]) for normals in (own, other))
    return np.asarray(one.T @ two + two.T @ one) / 2


def stiffness(source: Scan, target: Scan, pose: Points) -> float:
    """As ICP's least stiffness, but from the `resistance`."""
    levers, own, other = touching(source, target, pose)
    if len(levers) < 6:
        return 0.0
    levers -= levers.mean(0)
    levers /= np.sqrt(np.square(levers).sum(1).mean())
    # The fewer the points, the more of the product is chance.
    return (float(np.linalg.eigvalsh(resistance(levers, own, other))[0]) - _CHANCE) / len(levers)


@kernel
def _touching(ours: Surface, theirs: Surface, pose: Points) -> Indices:
    pairs, count = np.empty((len(ours.points), 2), np.int64), 0
    for row in range(0, len(ours.points), min(len(ours.points), len(theirs.points)) // _PROBES + 1):
        pairs[count, 0], pairs[count, 1] = row, nearest(theirs, placed(pose, row_of(ours.points, row)), OUTLINE_VOXEL)
        count += pairs[count, 1] >= 0
    return pairs[:count]
