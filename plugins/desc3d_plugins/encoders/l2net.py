"""L2-Net (Tian et al. 2017), as Li et al. 2020 apply it to each view."""

from contextlib import nullcontext
from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.compute import takes_cpu_path
from desc3d.interfaces import Encoder, Layout, MismatchError, Port, Wiring
from desc3d_plugins._shared.layers import Width
from desc3d_plugins.encoders.instance_norm import normalise_and_rectify

# Activations held at a time on a CPU, so that each layer finds its input in the cache.
_TILE = 2**19


class L2Net(Encoder):
    """3x3 convolutions with normalisation and ReLU. Every other one, from the first, halves the image."""

    brings = ("renders", "softview", "embedding", "triplet")
    takes = (Layout.IMAGES,)
    takes_bfloat16 = True
    tiny = {"widths": [4, 8]}

    class Config(Encoder.Config):
        widths: list[Width] = Field([16, 16, 32, 32], min_length=1, max_length=24)
        norm: Literal["instance", "batch"] = Field(
            "instance", description="batch, as in L2-Net itself, keeps the depths' scale"
        )

    config: Config

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        views, _, *sides = given.shape
        rows, columns = (-(-side // 2 ** ((len(config.widths) + 1) // 2)) for side in sides)
        if rows * columns < 2:
            raise MismatchError(f"its {len(config.widths)} layers leave a single pixel of {given}")
        return Port(Layout.IMAGES, (views, config.widths[-1], rows, columns))

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        pixels = wiring.given.size // wiring.given.shape[1]
        return 0, sum(3 * width * pixels // 4 ** (layer // 2 + 1) for layer, width in enumerate(config.widths))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        _, channels, rows, columns = self.given.shape
        # Normalisation cancels a bias, so there is none.
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, after, 3, stride=2 - layer % 2, padding=1, bias=False)
            for layer, (before, after) in enumerate(pairwise([channels, *config.widths]))
        )
        for weight in self.parameters():  # or each call would reorder them
            weight.data = weight.data.to(memory_format=torch.channels_last)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for width in config.widths if config.norm == "batch")
        self.tile = max(1, 4 * _TILE // (config.widths[0] * rows * columns))

    def forward(self, views: Tensor) -> Tensor:
        images = views.flatten(0, 1)
        tiles = images.split(self.tile) if takes_cpu_path(images) and not (self.norms and self.training) else [images]
        return torch.unflatten(torch.cat([self._encode(tile) for tile in tiles]), 0, views.shape[:2])

    def _encode(self, images: Tensor) -> Tensor:
        kind = images.device.type
        lowered = torch.bfloat16 if kind != "meta" and torch.is_autocast_enabled(kind) else images.dtype
        for layer, convolution in enumerate(self.convolutions):
            # bfloat16 would round depths to millimetres, so the first layer stays in float32.
            with torch.autocast(kind, enabled=False) if layer == 0 and lowered != images.dtype else nullcontext():
                # Restating the strides makes even one channel count as last, and so every result too.
                images = convolution(images.to(memory_format=torch.channels_last))
            images = self.norms[layer](images.to(lowered)).relu_() if self.norms else normalise_and_rectify(images)
        return images
