"""A contrastive loss (InfoNCE) on matching pairs."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from desc3d.interfaces import Batch, Loss, Needs

# A mutual match is a hard choice, so its stand-in runs at this share of the temperature.
_SHARPER = 0.5


class Contrastive(Loss):
    """Each descriptor must pick its partner out of the batch, by Euclidean distance, in both directions."""

    needs = Needs.PAIRS

    class Config(Loss.Config):
        temperature: float = Field(0.07, gt=0, description="for descriptors of unit length")
        precision: float = Field(
            0.0,
            ge=0,
            description="the weight of a second term: minus the log of the share of mutual matches that are right",
        )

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
        loss = (both * valid).sum() / (2 * valid.sum().clamp(min=1))
        if not self.config.precision:
            return loss
        # Places that look alike cannot all be told apart. This term prefers that they match nothing.
        sharp = closeness / (_SHARPER * self.config.temperature)
        mutual = sharp.log_softmax(0) + sharp.log_softmax(1)
        right = mutual.where(~batch.apart, -torch.inf)
        return loss + self.config.precision * (mutual.logsumexp((0, 1)) - right.logsumexp((0, 1)))
