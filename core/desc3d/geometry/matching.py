"""Nearest neighbours between two sets of descriptors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from desc3d.compute import argmin, exact_matmul
from desc3d.deadline import check_deadline
from desc3d.geometry.arrays import Floats, Indices
from desc3d.threads import parallel_map, thread_count

# The rows and columns of distances held at a time: on a CPU, what fits its cache.
_TILE, _GPU_TILE = (256, 2048), (8192, 8192)
# oneDNN takes 3 ms and a megabyte for each new size of product, so rows and columns are padded to multiples of these.
_STEPS, _FAR = (64, 256), 1e15


class Nearest(NamedTuple):
    """For K rows, the `partners` among L others at the least squared `distances`. For those L, the `closest` distance.

    `log_sums` is (K,): the log of the sum of exp(-squared distance) over all L.
    """

    partners: Tensor
    distances: Tensor
    closest: Tensor
    log_sums: Tensor


def squared_distances(ours: Tensor, theirs: Tensor) -> Tensor:
    """(K, L), from (K, D) and (L, D)."""
    left, right = _factors(ours, theirs)
    return left @ right.T


def _factors(ours: Tensor, theirs: Tensor, steps: tuple[int, int] = (1, 1)) -> tuple[Tensor, Tensor]:
    """With two more columns, so that one product gives the squared distances. Far rows pad them to the `steps`."""
    centre = theirs.mean(0)  # centring keeps the squares below from cancelling
    ours, theirs = (
        pad(side - centre, (0, 0, 0, -len(side) % step), value=_FAR)
        for side, step in zip((ours, theirs), steps, strict=True)
    )
    return (
        torch.cat([-2 * ours, ours.square().sum(1, keepdim=True), torch.ones_like(ours[:, :1])], 1),
        torch.cat([theirs, torch.ones_like(theirs[:, :1]), theirs.square().sum(1, keepdim=True)], 1),
    )


def nearest_rows(ours: Tensor, theirs: Tensor, log_sums: bool = False) -> Nearest:
    """In bounded memory. It fills in either `closest` or, if asked, `log_sums`. Of equals, the first is the nearest."""
    (left, right), (height, width) = _factors(ours, theirs, _STEPS), _TILE if ours.is_cpu else _GPU_TILE
    # Results go into place at once. Small tensors kept between the large ones would fragment the heap without bound.
    partners, sums = ours.new_zeros(len(left), dtype=torch.int64), ours.new_zeros(len(left))
    distances, starts = ours.new_full((len(left),), torch.inf), range(0, len(left), height)

    def sweep(own: range) -> Tensor:
        closest = ours.new_full((len(right),), torch.inf)
        for rows in (slice(start, start + height) for start in own):
            for columns in (slice(start, start + width) for start in range(0, len(right), width)):
                check_deadline()
                table = exact_matmul(left[rows], right[columns].T)
                found = argmin(table)
                least = table.gather(1, found[:, None])[:, 0]
                partners[rows] = torch.where(least < distances[rows], found + columns.start, partners[rows])
                distances[rows] = torch.minimum(least, distances[rows])
                if log_sums:  # the ceiling keeps exp from numbers so small that they are slow
                    sums[rows] += table.clamp_(max=60).neg_().exp_().sum(1)
                else:
                    closest[columns] = torch.minimum(closest[columns], table.amin(0))
        return closest

    shares = max(min(thread_count() if ours.is_cpu else 1, len(starts) // 2), 1)
    closest = torch.stack(parallel_map(sweep, [starts[share::shares] for share in range(shares)])).amin(0)
    return Nearest(partners[: len(ours)], distances[: len(ours)], closest[: len(theirs)], sums[: len(ours)].log())


def mutual_rows(ours: Floats, theirs: Floats, device: torch.device) -> Indices:
    """(M, 2) rows that are each other's nearest, the closest first."""
    if not len(ours) or not len(theirs):
        return np.empty((0, 2), np.int64)
    partner, distances, closest, _ = nearest_rows(
        torch.from_numpy(ours).to(device), torch.from_numpy(theirs).to(device)
    )
    rows = (distances <= closest[partner]).nonzero()[:, 0]
    # Equal descriptors, as on a perfect plane, tie for one partner. The first keeps it.
    first = torch.full_like(closest, len(ours), dtype=torch.int64).scatter_reduce(0, partner[rows], rows, "amin")
    rows = rows[first[partner[rows]] == rows]
    mutual: Indices = torch.stack([rows, partner[rows]], 1).cpu().numpy()
    return mutual.take(np.argsort(np.linalg.norm(ours[mutual[:, 0]] - theirs[mutual[:, 1]], axis=1), kind="stable"), 0)
