"""The batch-hard triplet loss (Hermans et al. 2017)."""

import torch
from pydantic import Field
from torch import Tensor

from desc3d.interfaces import Batch, Loss, Needs


class Triplet(Loss):
    """Each descriptor must be nearer to its partner, by a margin, than to the nearest of the other partners."""

    needs = Needs.PAIRS

    class Config(Loss.Config):
        margin: float = Field(1.0, gt=0)
        near_negatives: bool = Field(False, description="count neighbouring places as negatives too, as Li et al. do")

    config: Config

    def forward(self, batch: Batch) -> Tensor:
        assert batch.apart is not None
        anchors, partners = batch["descriptors"].chunk(2)
        squares = anchors.square().sum(1)[:, None] + partners.square().sum(1) - 2 * anchors @ partners.T
        distances = squares.clamp(min=1e-6).sqrt()
        others = ~torch.eye(len(anchors), dtype=torch.bool, device=anchors.device)
        hardest = distances.where(others if self.config.near_negatives else batch.apart, torch.inf).amin(1)
        return (self.config.margin + distances.diagonal() - hardest).relu().mean()
