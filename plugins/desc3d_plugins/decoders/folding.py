"""The folding decoder (Yang et al. 2018; Groueix et al. 2018), with one fold."""

import math
from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Decoder, Wiring
from desc3d_plugins._shared.layers import Width


class Folding(Decoder):
    """One MLP takes the code and a point of the unit square to a point of the patch."""

    brings = ("chamfer",)
    any_channels = True
    tiny = {"points": 16, "widths": [16]}

    class Config(Decoder.Config):
        widths: list[Width] = Field([128, 64, 64], min_length=1, max_length=64)

    config: Config

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        return 0, 3 * config.points * sum(config.widths)

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        # The first layer in two parts, since the code's share is the same for every point.
        self.from_code = nn.Linear(self.given.size, config.widths[0])
        self.from_square = nn.Linear(2, config.widths[0], bias=False)
        layers: list[nn.Module] = []
        for before, after in pairwise([*config.widths, self.channels]):
            layers += [nn.ReLU(inplace=True), nn.Linear(before, after)]
        self.fold = nn.Sequential(*layers, nn.Tanh())

    def forward(self, code: Tensor) -> Tensor:
        """Fresh uniform points while training, and otherwise a regular grid."""
        count = self.config.points
        if self.training:
            square = torch.rand(count, 2, device=code.device)
        else:
            steps = torch.linspace(0, 1, math.isqrt(count - 1) + 1, device=code.device)
            square = torch.cartesian_prod(steps, steps)[:count]
        first = self.from_code(code.flatten(1))[:, None] + self.from_square(square)
        points: Tensor = self.fold(first)
        return points
