"""Where a pose makes two scans overlap, and how well that constrains it. Lengths are in support radii."""

import numpy as np

from desc3d.compute import allocation_free, kernel
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.motions import Motions
from desc3d.geometry.poses import inverse, move
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import COARSE_VOXEL, coarse_surface, evenly_spaced, fine_surface
from desc3d.geometry.surface import Surface, fit_normal, nearest
from desc3d.geometry.vectors import add, dot, row_of, transformed

_PROBES = 1500
_CHANCE = 0.5
# Slopes of less than the root of this are no relief, even if two scans agree on them.
_LEAST_RELIEF = 2e-4
# A motion with a smaller Hessian eigenvalue is weakly constrained.
_WEAK = 0.004
# How near a point must be to lie on a scan's fine surface.
_ON_SURFACE = 0.1
# The cosine of 15 degrees, and how many normals are tried as the commonest direction.
_PARALLEL, _DIRECTIONS = 0.966, 64


def overlap_of(source: Scan, target: Scan, pose: Points) -> float:
    """The share of the source that the pose puts on the target."""
    return float(np.isfinite(distances_to(target, evenly_spaced(source, 1000), pose)).mean())


def distances_to(target: Scan, points: Points, pose: Points) -> Points:
    """(N,): how far the pose puts each point off the target's surface. NaN if it does not lie on the target."""
    return surface_gaps(points, fine_surface(target), pose, _ON_SURFACE)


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


def ghosting_share(source: Scan, target: Scan, pose: Points) -> float:
    """For each point that overlaps the other scan, how many are ghost points: near its surface yet off it."""
    ghosting, overlapping = count_ghosting(source, target, pose)
    return ghosting / (overlapping + 1)


def count_ghosting(source: Scan, target: Scan, pose: Points) -> tuple[int, int]:
    """Of both coarse surfaces, the ghost points, and those that overlap the other."""
    ours, theirs = coarse_surface(source), coarse_surface(target)
    ghosting, overlapping = np.add(_ghosting(ours, theirs, pose), _ghosting(theirs, ours, inverse(pose)))
    return int(ghosting), int(overlapping)


def information_matrix(levers: Points, own: Points, other: Points) -> Points:
    """(6, 6): the squared gaps that a small rotation and translation open along the normals, summed over the points.

    It is the product of both scans' normals, so that their noise cancels.
    """
    one, two = (np.hstack([np.cross(levers, normals), normals]) for normals in (own, other))
    return np.asarray(one.T @ two + two.T @ one) / 2


def count_curved(own: Points, other: Points) -> int:
    """Of (M, 3) pairs of normals, those that agree and lie along none of their three commonest directions.

    Walls and floors fit those of any other room, while curved surfaces seldom coincide by chance.
    """
    left = own[np.einsum("ij,ij->i", own, other) > _PARALLEL]
    for _ in range(3):
        if len(left):
            parallel = abs(left[:: len(left) // _DIRECTIONS + 1] @ left.T) > _PARALLEL
            left = left[~parallel[parallel.sum(1).argmax()]]
    return len(left)


def denoised_eigenvalue(source: Scan, target: Scan, pose: Points) -> float:
    """As ICP's smallest Hessian eigenvalue, but from the `information_matrix`, which noise does not inflate."""
    levers, own, other = _normalised_overlap(source, target, pose)
    if len(levers) < 6:
        return 0.0
    # The fewer the points, the more of the product is chance.
    return (float(np.linalg.eigvalsh(information_matrix(levers, own, other))[0]) - _CHANCE) / len(levers)


def split_motions(
    source: Scan,
    target: Scan,
    pose: Points,
    axis: Points | None = None,
    scaling: bool = False,
    correlation: float = 0.2,
) -> tuple[Motions, Motions]:
    """The motions that the overlap constrains, and those that it leaves free, of those in any plane across `axis`.

    A motion is free if little resists it, and the scans' normals have less than this `correlation` on that little.
    Gentle terrain has
    small Hessian eigenvalues, as a noisy plane does, but a correlation near 1.
    """
    positions, own, other = overlapping(source, target, pose)
    motions = Motions.around(positions, scaling, axis)
    steps, correlations, products = motions.agreement(positions, own, other, _LEAST_RELIEF + _CHANCE / (len(own) + 1))
    free = motions.span(steps[:, (correlations < correlation) & (products < _WEAK)])
    return motions.without(free), free


def free_motions(source: Scan, target: Scan, pose: Points, axis: Points | None = None) -> Motions:
    return split_motions(source, target, pose, axis)[1]


def weak_motions(source: Scan, target: Scan, pose: Points) -> Motions:
    """The free motions, and those that only faint relief resists. Brightness fixes them better."""
    return split_motions(source, target, pose, correlation=0.8)[1]


def is_scale_free(source: Scan, target: Scan, pose: Points, axis: Points | None = None) -> bool:
    """Whether the overlap would fit as well at another scale, as a plane or a corner does."""
    with_scale, without = (split_motions(source, target, pose, axis, scaling)[1] for scaling in (True, False))
    return len(with_scale) > len(without)


def _normalised_overlap(source: Scan, target: Scan, pose: Points) -> tuple[Points, Points, Points]:
    """As `overlapping`, about the points' centroid and in units of their RMS radius."""
    levers, own, other = overlapping(source, target, pose)
    levers -= levers.sum(0) / max(len(levers), 1)
    return levers / np.sqrt(np.square(levers).sum() / max(len(levers), 1) + 1e-30), own, other


@kernel
def is_above(height: float, squared_distance: float) -> bool:
    """Whether a point lies over a coarse surface's nearest point, and not beyond that surface's edge."""
    return squared_distance - height**2 < (0.8 * COARSE_VOXEL) ** 2


@kernel
def is_ghost(height: float, squared_distance: float) -> bool:
    return height > 0.7 * COARSE_VOXEL and is_above(height, squared_distance)


@allocation_free
def _ghosting(ours: Surface, theirs: Surface, pose: Points) -> tuple[int, int]:
    ghosting, overlapping = 0, 0
    for row in range(len(ours.points)):
        position = transformed(pose, row_of(ours.points, row))
        partner = nearest(theirs, position, theirs.radius)
        if partner >= 0:
            offset = add(position, row_of(theirs.points, partner), -1.0)
            ghosting += is_ghost(abs(dot(offset, row_of(theirs.normals, partner))), dot(offset, offset))
            overlapping += dot(offset, offset) < COARSE_VOXEL**2
    return ghosting, overlapping


def _overlapping(ours: Surface, theirs: Surface, pose: Points) -> Indices:
    pairs = np.empty((len(ours.points), 2), np.int64)
    return pairs[: _write_pairs(ours, theirs, pose, pairs)]


@allocation_free
def _write_pairs(ours: Surface, theirs: Surface, pose: Points, pairs: Indices) -> int:
    count = 0
    for row in range(0, len(ours.points), min(len(ours.points), len(theirs.points)) // _PROBES + 1):
        partner = nearest(theirs, transformed(pose, row_of(ours.points, row)), COARSE_VOXEL)
        pairs[count, 0], pairs[count, 1] = row, partner
        count += partner >= 0
    return count


def surface_gaps(points: Points, surface: Surface, pose: Points, radius: float) -> Points:
    """(N,): how far the pose puts each point off a surface, or NaN if it has no point within the radius."""
    _write_gaps(points, surface, pose, radius, gaps := np.full(len(points), np.nan))
    return gaps


@allocation_free
def _write_gaps(points: Points, surface: Surface, pose: Points, radius: float, gaps: Points) -> None:
    for i in range(len(points)):
        position = transformed(pose, row_of(points, i))
        partner = nearest(surface, position, radius)
        if partner >= 0:
            if surface.variation[partner] < 0:
                fit_normal(surface, partner)
            gaps[i] = abs(dot(add(row_of(surface.points, partner), position, -1.0), row_of(surface.normals, partner)))
