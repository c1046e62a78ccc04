"""The tree decoder TopNet (Tchapmi et al. 2019)."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Decoder, Wiring
from desc3d_plugins._shared.layers import Width, perceptron

_NODE = 8
_CHILDREN = 4
# The leaves start spread over about a shape's extent. From one clump, the chamfer loss never parts them well.
_NODE_GAIN, _LEAF_GAIN = 0.5, 0.15


class TopNet(Decoder):
    """Each level's MLP splits every node into four, given the node and the code. The leaves are points in (-1, 1)."""

    brings = ("chamfer",)
    any_channels = True
    tiny = {"points": 32, "root": [16], "widths": [16]}

    class Config(Decoder.Config):
        root: list[Width] = Field([128, 64], max_length=64, description="the hidden widths of the first level")
        widths: list[Width] = Field([64, 32], min_length=1, max_length=64, description="those of the other levels")

    config: Config

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        return 0, config.points * (wiring.given.size + sum(config.widths))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        # The root has 2 to 7 children: 2048 points are 2 x 4^5.
        depth = max(1, int(math.log2(config.points / 2)) // 2)
        children = -(-config.points // _CHILDREN**depth)
        self.root = perceptron([self.given.size, *config.root, children * _NODE], _NODE_GAIN)
        widths = [_NODE + self.given.size, *config.widths]
        self.levels = nn.ModuleList(perceptron([*widths, _CHILDREN * _NODE], _NODE_GAIN) for _ in range(depth - 1))
        self.levels.append(perceptron([*widths, _CHILDREN * self.channels], _LEAF_GAIN))

    def forward(self, code: Tensor) -> Tensor:
        code = code.flatten(1)
        nodes: Tensor = self.root(code).tanh()
        for level in self.levels:
            nodes = nodes.view(len(code), -1, _NODE)
            nodes = level(torch.cat([nodes, code[:, None].expand(-1, nodes.shape[1], -1)], 2)).tanh()
        return nodes.view(len(code), -1, self.channels)[:, : self.config.points]
