"""The keypoints of a pass."""

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry import COARSE_VOXEL, Indices, Points, Scan, coarse_surface, sorted_cells


def keypoints(scan: Scan, voxel: float, share: float) -> Points:
    """(K, 3): the most bent point of the outline in each voxel, and of those the most bent `share`."""
    surface = coarse_surface(scan)
    if voxel < COARSE_VOXEL:
        return scan.downsampled(voxel)
    rows = np.arange(len(surface.points))
    if voxel > COARSE_VOXEL:
        distinct, cells = sorted_cells(scan.voxel_keys(surface.points, voxel))
        rows = _most_bent(cells, len(distinct), surface.variation)
    return surface.points[
        np.sort(rows[np.argsort(-surface.variation[rows], kind="stable")[: int(share * len(rows)) + 1]])
    ]


@kernel
def _most_bent(cells: Indices, count: int, variation: Points) -> Indices:
    rows = np.full(count, -1, np.int64)
    for row in range(len(cells)):
        if rows[cells[row]] < 0 or variation[row] > variation[rows[cells[row]]]:
            rows[cells[row]] = row
    return rows
