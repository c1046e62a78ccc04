"""The chamfer distance."""

import torch
from torch import Tensor

from desc3d.interfaces import Batch, Loss, Wiring


class Chamfer(Loss):
    """The mean distance from each point to the nearest of the other set, both ways. Not squared."""

    brings = ("folding",)
    reads = ("decoded", "target")

    @classmethod
    def footprint(cls, config: Loss.Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        return 0, wiring.given.shape[0] ** 2

    def forward(self, batch: Batch) -> Tensor:
        decoded, target = batch["decoded"], batch["target"]
        return _one_way(decoded, target) + _one_way(target, decoded)


def _one_way(points: Tensor, others: Tensor) -> Tensor:
    # Finding the partners needs no gradient, which keeps the table of all distances out of the graph.
    with torch.no_grad():
        farness = torch.baddbmm(others.square().sum(2)[:, None], points, others.mT, alpha=-2)
        nearest = farness.min(2, keepdim=True).indices
    distances: Tensor = torch.linalg.vector_norm(points - others.take_along_dim(nearest, 1), dim=2)
    return distances.mean()
