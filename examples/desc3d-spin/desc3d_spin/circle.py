"""The circle loss (Sun et al. 2020), on Euclidean distances."""

import torch
from pydantic import Field
from torch import Tensor

from desc3d.interfaces import Batch, Loss, Needs


class Circle(Loss):
    """Partners should be within `near`, and other places beyond `far`. The worst offenders weigh most."""

    brings = ("embedding",)  # its margins are for descriptors of unit length
    needs = Needs.PAIRS

    class Config(Loss.Config):
        near: float = Field(0.1, ge=0)
        far: float = Field(1.4, gt=0)
        scale: float = Field(10.0, gt=0)

    def forward(self, batch: Batch) -> Tensor:
        config, distances = self.config, torch.cdist(*batch["descriptors"].chunk(2))
        pull = config.scale * (distances.diagonal() - config.near).relu().square()
        push = (config.scale * (config.far - distances).relu().square()).where(batch.apart, -1e4).logsumexp(1)
        return torch.nn.functional.softplus(pull + push).mean() / config.scale
