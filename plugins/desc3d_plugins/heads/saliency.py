"""UKPGAN's head (You et al. 2022)."""

import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Head, Layout, Port, Wiring
from desc3d_plugins._shared.layers import Width, perceptron

# The scale has far to go: the prior is nearly all at 0 and 1.
_SCALE_RATE = 4


class Saliency(Head):
    """One MLP from any code to an embedding and to the logit of being a keypoint."""

    brings = ("conv3d", "distillation", "wgan", "salient")
    scores = True
    tiny = {"widths": [16], "size": 8}

    class Config(Head.Config):
        widths: list[Width] = Field([128, 64], max_length=64, description="of the hidden layers")
        size: int = Field(32, ge=1, le=2**20, description="of the embedding")
        steady: bool = Field(
            True, description="standardise the logit, then shift and scale it by two parameters of its own"
        )

    config: Config

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.VECTOR, (config.size,))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        # Left to all the weights, the share that is on swings between 0 and 1 faster than a critic can follow.
        if config.steady:
            self.standardise = nn.BatchNorm1d(1, affine=False)
            self.shift, self.log_scale = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))
        self.layers = perceptron([self.given.size, *config.widths, config.size + 1])

    def forward(self, code: Tensor) -> tuple[Tensor, Tensor]:
        raw = self.layers(code.flatten(1))
        embedding, logit = raw[:, :-1], raw[:, -1:]
        if self.config.steady:
            logit = (self.standardise(logit) - self.shift) * (_SCALE_RATE * self.log_scale).exp()
        return embedding, logit
