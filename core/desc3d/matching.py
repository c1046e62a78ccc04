"""Nearest neighbours between two sets of descriptors."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from desc3d.compute import argmin, matmul
from desc3d.geometry import Floats, Indices

# The distances held at a time.
_DISTANCES = 2**19


def distance_tables(ours: Tensor, theirs: Tensor) -> Iterator[Tensor]:
    """The squared distances from (K, D) to (L, D) descriptors, a block of rows at a time."""
    centre = theirs.mean(0)  # centring keeps the squares below from cancelling
    ours, theirs = ours - centre, theirs - centre
    # Two more columns make one product give the squared distances.
    ours = torch.cat([-2 * ours, ours.square().sum(1, keepdim=True), torch.ones_like(ours[:, :1])], 1)
    theirs = torch.cat([theirs, torch.ones_like(theirs[:, :1]), theirs.square().sum(1, keepdim=True)], 1)
    return (matmul(block, theirs.T) for block in ours.split(max(32, _DISTANCES // len(theirs))))


def mutual_rows(ours: Floats, theirs: Floats, device: torch.device) -> Indices:
    """(M, 2) rows that are each other's nearest, the closest first."""
    if not len(ours) or not len(theirs):
        return np.empty((0, 2), np.int64)
    nearest, distances, closest = [], [], torch.full((len(theirs),), torch.inf, device=device)
    for table in distance_tables(*(torch.from_numpy(x).to(device) for x in (ours, theirs))):
        found = argmin(table)
        nearest.append(found)
        distances.append(table.gather(1, found[:, None])[:, 0])
        closest = torch.minimum(closest, table.amin(0))
    partner = torch.cat(nearest)
    rows = (torch.cat(distances) <= closest[partner]).nonzero()[:, 0]
    # Equal descriptors, as on a perfect plane, tie for one partner. The first keeps it.
    first = torch.full_like(closest, len(ours), dtype=torch.int64).scatter_reduce(0, partner[rows], rows, "amin")
    rows = rows[first[partner[rows]] == rows]
    mutual = torch.stack([rows, partner[rows]], 1).cpu().numpy()
    return mutual[np.argsort(np.linalg.norm(ours[mutual[:, 0]] - theirs[mutual[:, 1]], axis=1), kind="stable")]
