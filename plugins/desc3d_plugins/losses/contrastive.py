"""A contrastive loss (InfoNCE) on matching pairs."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from desc3d.interfaces import Batch, Loss, Needs


class Contrastive(Loss):
    """Each descriptor must pick its partner out of the batch, by Euclidean distance, in both directions."""

    needs = Needs.PAIRS

    class Config(Loss.Config):
        temperature: float = Field(0.07, gt=0, description="for descriptors of unit length")

    config: Config

    def forward(self, batch: Batch) -> Tensor:
        assert batch.apart is not None
        anchors, partners = batch["descriptors"].chunk(2)
        # Half the squared distance, which for unit vectors is the usual cosine, up to a constant.
        closeness = anchors @ partners.T - (anchors.square().sum(1)[:, None] + partners.square().sum(1)) / 2
        own = torch.arange(len(anchors), device=anchors.device)
        logits = (closeness / self.config.temperature).where(batch.apart | (own == own[:, None]), -torch.inf)
        valid = torch.logical_and(*batch.valid.chunk(2))
        both = sum(functional.cross_entropy(side, own, reduction="none") for side in (logits, logits.T))
        return (both * valid).sum() / (2 * valid.sum().clamp(min=1))
