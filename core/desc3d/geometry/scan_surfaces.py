"""A scan's searchable surface, at the two resolutions that ICP and verification use. Lengths are in support radii."""

import math

import numpy as np

from desc3d.geometry.arrays import Points
from desc3d.geometry.scan import Scan
from desc3d.geometry.surface import Surface, make_surface, with_halo_cells, with_normals

# The coarse surface's voxel, and the radius of its normals and searches.
COARSE_VOXEL, _COARSE_RADIUS = 0.125, 0.3
_LEAST_FINE_RADIUS = 0.14


def coarse_surface(scan: Scan) -> Surface:
    """The scan downsampled to a few thousand points, with all normals."""

    def make(scan: Scan) -> Surface:
        return with_halo_cells(with_normals(make_surface(scan.downsampled(COARSE_VOXEL), _COARSE_RADIUS)))

    return scan.derived(coarse_surface, make)


def fine_surface(scan: Scan) -> Surface:
    """All of the scan's points. Their normals are fitted as they are met."""

    return scan.derived(fine_surface, lambda _: make_surface(scan.points, fine_radius(scan)))


def fine_radius(scan: Scan) -> float:
    """That within which a point has as many neighbours as on the coarse surface."""
    return max(_COARSE_RADIUS * math.sqrt(len(coarse_surface(scan).points) / len(scan.points)), _LEAST_FINE_RADIUS)


def curvature_weighted(scan: Scan) -> Points:
    """The coarse surface with its highest-curvature quarter oversampled 4x, because planes leave ICP unconstrained."""

    def make(scan: Scan) -> Points:
        points, variation = coarse_surface(scan).points, coarse_surface(scan).variation
        return np.repeat(points, np.where(variation > np.sort(variation)[-len(variation) // 4], 4, 1), 0)

    return scan.derived(curvature_weighted, make)


def evenly_spaced(scan: Scan, most: int) -> Points:
    """Up to `most` of the scan's points, from all over it."""
    return np.ascontiguousarray(scan.points[:: -(-len(scan.points) // most)])
