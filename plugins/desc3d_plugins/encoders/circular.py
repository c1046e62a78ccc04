"""Convolutions around a ring."""

from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Encoder, Layout, Port, Wiring
from desc3d_plugins._shared.layers import Width, rectified

_TAPS = 3


class Circular(Encoder):
    """Residual convolutions of three taps over a set's members, taken as a ring. Rolling them rolls its code."""

    brings = ("cylinder", "axis", "maxmean")
    takes = (Layout.SET,)
    takes_bfloat16 = True
    tiny = {"width": 8, "dilations": [1, 2], "size": 8}

    class Config(Encoder.Config):
        width: Width = 128
        dilations: list[Annotated[int, Field(ge=1)]] = Field(
            [1, 1, 2, 4], min_length=1, max_length=64, description="between the taps of each layer, in members"
        )
        size: Width = Field(256, description="the channels of a last layer of one tap")

    config: Config

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.SET, (given.shape[0], config.size))

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        return 0, wiring.given.shape[0] * ((_TAPS + 2) * config.width * len(config.dilations) + 3 * config.size)

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        widths = [self.given.shape[1]] + [config.width] * len(config.dilations)
        self.layers = nn.ModuleList(nn.Linear(_TAPS * before, after) for before, after in pairwise(widths))
        self.last = nn.Linear(config.width, config.size)

    def forward(self, ring: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cuda" if ring.is_cuda else "cpu"):
            ring = ring.bfloat16()  # before it is copied three times
        members = torch.arange(ring.shape[1], device=ring.device)
        for depth, (layer, dilation) in enumerate(zip(self.layers, self.config.dilations, strict=True)):
            taps = (members[:, None] + dilation * (torch.arange(_TAPS, device=ring.device) - 1)) % len(members)
            change = rectified(layer, ring.index_select(1, taps.flatten()).view(*ring.shape[:2], -1))
            ring = ring + change if depth else change
        return rectified(self.last, ring)
