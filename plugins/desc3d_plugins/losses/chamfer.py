"""The chamfer distance."""

import torch
from torch import Tensor

from desc3d.compute import argmin
from desc3d.interfaces import Batch, Loss

# Distances held at a time. On a CPU they stay in the cache.
_TILE, _CPU_TILE = 2**26, 2**17


class Chamfer(Loss):
    """The mean distance from each point to the nearest of the other set, both ways. Not squared."""

    brings = ("folding",)
    reads = ("decoded", "target")

    def forward(self, batch: Batch) -> Tensor:
        decoded, target = batch["decoded"], batch["target"]
        return _one_way(decoded, target) + _one_way(target, decoded)


def _one_way(points: Tensor, others: Tensor) -> Tensor:
    nearest = _nearest(points, others)[..., None]
    distances: Tensor = torch.linalg.vector_norm(points - others.take_along_dim(nearest, 1), dim=2)
    return distances.mean()


@torch.no_grad()
def _nearest(points: Tensor, others: Tensor) -> Tensor:
    """(rows, points) indices. They need no gradient, which keeps the table of all distances out of the graph."""
    # One more coordinate makes one product give the squared distance, less what is the same for all partners.
    points = torch.cat([points, torch.ones_like(points[..., :1])], 2)
    others = torch.cat([-2 * others.mT, others.square().sum(2)[:, None]], 1)
    lines = max(1, (_CPU_TILE if points.is_cpu else _TILE) // others.shape[2])
    rows = max(1, lines // points.shape[1])
    return torch.cat(
        [
            torch.cat([argmin(tile @ theirs) for tile in ours.split(lines, 1)], 1)
            for ours, theirs in zip(points.split(rows), others.split(rows), strict=True)
        ]
    )
