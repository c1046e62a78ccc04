"""Convolutions around a ring."""

from functools import cache
from itertools import pairwise
from typing import Annotated, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.compute import takes_cpu_path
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
        if ring.dtype == torch.float32 and takes_cpu_path(ring):
            return self._by_frequency(ring)
        members = torch.arange(ring.shape[1], device=ring.device)
        for depth, (layer, dilation) in enumerate(zip(self.layers, self.config.dilations, strict=True)):
            taps = (members[:, None] + dilation * (torch.arange(_TAPS, device=ring.device) - 1)) % len(members)
            change = rectified(layer, ring.index_select(1, taps.flatten()).view(*ring.shape[:2], -1))
            ring = ring + change if depth else change
        return rectified(self.last, ring)

    def _by_frequency(self, ring: Tensor) -> Tensor:
        """The same through the discrete Fourier transform, in under half the products."""
        count, members = ring.shape[:2]
        ring = ring.transpose(0, 1).contiguous()
        for depth, (layer, dilation) in enumerate(zip(self.layers, self.config.dilations, strict=True)):
            forth, mixing, back = _fourier_factors(members, dilation)
            taps = cast(Tensor, layer.weight).unflatten(1, (_TAPS, -1)).transpose(0, 1)
            products = torch.tensordot(forth, ring, 1) @ torch.tensordot(mixing, taps, 1).mT
            change = torch.tensordot(back, products, 1).add_(layer.bias).relu_()
            ring = change + ring if depth else change
        return rectified(self.last, ring).view(members, count, self.config.size).transpose(0, 1)


@cache
@torch.inference_mode(False)  # training uses them too
def _fourier_factors(members: int, dilation: int) -> tuple[Tensor, Tensor, Tensor]:
    """(P, members), (P, taps) and (members, P): a convolution as P real products. A complex one takes three (Gauss)."""
    rows = []
    for frequency in range(members // 2 + 1):
        step = 2 * np.pi * frequency / members
        cos, sin = np.cos(step * np.arange(members)), np.sin(step * np.arange(members))
        shifts = np.exp(1j * step * dilation * (np.arange(_TAPS) - 1))
        real, imaginary, share = shifts.real, shifts.imag, 2 / members
        if 2 * frequency % members == 0:
            rows += [(cos, real, cos / members)]
        else:
            rows += [(cos - sin, real, share * (cos - sin))]
            rows += [(cos, imaginary - real, -share * sin), (-sin, real + imaginary, -share * cos)]
    forth, mixing, back = (torch.from_numpy(np.array(each, np.float32)) for each in zip(*rows, strict=True))
    return forth, mixing, back.T
