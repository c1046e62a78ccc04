"""The 3D convolutions of 3DSmoothNet (Gojcic et al. 2019), as UKPGAN uses them."""

import math
from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from desc3d.compute import matmul
from desc3d.interfaces import Encoder, Layout, Port, Wiring
from desc3d_plugins._shared.layers import Width

_EPSILON = 1e-3
_GAIN = 0.6


class Conv3d(Encoder):
    """3x3x3 convolutions, then one across the whole volume, each normalised at every channel and cell.

    Outside training the normalisation uses running statistics, so a result never depends on its batch.
    """

    brings = ("sdv",)
    takes = (Layout.VOLUME,)
    takes_bfloat16 = True
    tiny = {"widths": [4], "size": 8}

    class Config(Encoder.Config):
        widths: list[Width] = Field([16, 32, 32], min_length=1, max_length=24)
        halve_at: int = Field(1, ge=0, description="the layer, counted from 1, whose stride is 2; 0 for none")
        size: int = Field(32, ge=1, le=2**20, description="of the code")
        dropout: float = Field(0.0, ge=0, lt=1, description="before the last layer")
        unit: bool = Field(True, description="scale the code to unit length")

    config: Config

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.VECTOR, (config.size,))

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        return 0, 3 * sum(_sizes(config, wiring.given))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        channels, sizes = [self.given.shape[0], *config.widths], _sizes(config, self.given)
        # Normalisation cancels a bias, so there is none.
        self.convolutions = nn.ModuleList(
            nn.Conv3d(before, after, 3, 1 + (layer == config.halve_at), int(layer != config.halve_at), bias=False)
            for layer, (before, after) in enumerate(pairwise(channels), 1)
        )
        self.whole = nn.Linear(sizes[-1], config.size, bias=False)
        for weight in self.parameters():
            nn.init.orthogonal_(weight, _GAIN)
        for weight in self.convolutions.parameters():  # or each call would reorder them
            weight.data = weight.data.to(memory_format=torch.channels_last_3d)
        self.norms = nn.ModuleList(nn.BatchNorm1d(size, _EPSILON, affine=False) for size in (*sizes, config.size))

    def forward(self, volumes: Tensor) -> Tensor:
        for layer, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=False), 1):
            if layer == self.config.halve_at:  # no cell before and one after, as TensorFlow pads
                volumes = functional.pad(volumes, [pad for side in volumes.shape[:1:-1] for pad in (side % 2, 1)])
            cells = convolution(volumes.to(memory_format=torch.channels_last_3d)).movedim(1, -1)
            flat = norm(cells.flatten(1)).relu_()
            volumes = flat.view(cells.shape).movedim(-1, 1)
        flat = functional.dropout(flat, self.config.dropout, self.training)
        code: Tensor = self.norms[-1](matmul(flat.float(), self.whole.weight.T).float())
        return functional.normalize(code) if self.config.unit else code


def _sizes(config: Conv3d.Config, given: Port) -> list[int]:
    """The numbers that each 3x3x3 layer gives for one volume."""
    whole, halved = (math.prod(-(-side // stride) for side in given.shape[1:]) for stride in (1, 2))
    return [width * (halved if 0 < config.halve_at <= layer else whole) for layer, width in enumerate(config.widths, 1)]
