"""Where a pose makes two scans touch, and how firmly that holds them. Lengths are in support radii."""

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.icp import COARSE_VOXEL, coarse_surface
from desc3d.geometry.poses import move
from desc3d.geometry.scan import Scan
from desc3d.geometry.surface import Surface, nearest
from desc3d.geometry.vectors import row_of, transformed

_PROBES = 1500
_CHANCE = 0.5


def overlapping(source: Scan, target: Scan, pose: Points) -> tuple[Points, Points, Points]:
    """(M, 3) each, in the target's frame: source points that land on the target, their normals, and the target's."""
    ours, theirs = coarse_surface(source), coarse_surface(target)
    rows, partners = _overlapping(ours, theirs, pose).T
    own, other = ours.normals[rows] @ pose[:3, :3].T, theirs.normals[partners]
    return move(ours.points[rows], pose), own, other * np.sign(np.sum(own * other, 1, keepdims=True))


def probes(source: Scan, target: Scan) -> float:
    """How many points `overlapping` gives if the smaller scan lies wholly on the other."""
    fewest = min(len(coarse_surface(scan).points) for scan in (source, target))
    return fewest / (fewest // _PROBES + 1)


def count_overlapping(source: Scan, target: Scan, pose: Points) -> int:
    return len(_overlapping(coarse_surface(source), coarse_surface(target), pose))


def information_matrix(levers: Points, own: Points, other: Points) -> Points:
    """(6, 6): the squared gaps that a small turn and shift open along the normals, summed over the points.

    It is the product of both scans' normals, so that their noise holds nothing.
    """
    one, two = (np.hstack([np.cross(levers, normals), normals]) for normals in (own, other))
    return np.asarray(one.T @ two + two.T @ one) / 2


def stiffness(source: Scan, target: Scan, pose: Points) -> float:
    """As ICP's least stiffness, but from the `information_matrix`."""
    levers, own, other = overlapping(source, target, pose)
    if len(levers) < 6:
        return 0.0
    levers -= levers.mean(0)
    levers /= np.sqrt(np.square(levers).sum(1).mean())
    # The fewer the points, the more of the product is chance.
    return (float(np.linalg.eigvalsh(information_matrix(levers, own, other))[0]) - _CHANCE) / len(levers)


@kernel
def _overlapping(ours: Surface, theirs: Surface, pose: Points) -> Indices:
    pairs, count = np.empty((len(ours.points), 2), np.int64), 0
    for row in range(0, len(ours.points), min(len(ours.points), len(theirs.points)) // _PROBES + 1):
        pairs[count, 0], pairs[count, 1] = (
            row,
            nearest(theirs, transformed(pose, row_of(ours.points, row)), COARSE_VOXEL),
        )
        count += pairs[count, 1] >= 0
    return pairs[:count]
