"""Salient-information distillation (You et al. 2022)."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from desc3d.interfaces import Layout, Pooler, Port, Wiring

_MOMENTUM = 0.05


class Distillation(Pooler):
    """One code for a shape: the extremes, over its points, of each unit embedding times its saliency."""

    brings = ("saliency", "topnet")
    removes = "keypoints"
    also = ("scores",)

    class Config(Pooler.Config):
        reduce: Literal["max", "mean"] = Field("max", description="mean is the paper's ablation")
        standardise: bool = Field(True, description="by running statistics, before the linear layer")

    config: Config
    mean: Tensor
    variance: Tensor

    @classmethod
    def gives(cls, config: Config, member: Port) -> Port:
        return Port(Layout.VECTOR, (2 * member.size,))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.linear = nn.Linear(2 * self.given.size, 2 * self.given.size)
        self.register_buffer("mean", torch.zeros(2 * self.given.size))
        self.register_buffer("variance", torch.full(self.mean.shape, 0.01))

    def forward(self, members: Tensor, scores: Tensor) -> Tensor:
        weighted = scores.sigmoid() * normalize(members.flatten(2), dim=2)
        both = torch.cat([weighted, -weighted], 2).relu()
        pooled = both.amax(1) if self.config.reduce == "max" else both.mean(1)
        summary: Tensor = self.linear(self._standardised(pooled) if self.config.standardise else pooled)
        return summary

    def _standardised(self, pooled: Tensor) -> Tensor:
        """Maxima differ so little between shapes that a decoder learns only their mean shape.

        Batch norm would need more shapes than a batch has.
        """
        centred = pooled - self.mean
        scaled = centred / (2 * (self.variance + 1e-4).sqrt())
        if self.training:
            self.mean += _MOMENTUM * centred.detach().mean(0)
            self.variance.lerp_(centred.detach().square().mean(0), _MOMENTUM)
        return scaled
