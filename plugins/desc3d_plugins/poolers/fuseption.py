"""Fuseption (Zhou et al. 2018)."""

import torch
from torch import Tensor, nn

from desc3d.interfaces import Layout, Pooler, Wiring


class Fuseption(Pooler):
    """The maximum over views, plus a learned residual from all of them stacked. It depends on their order."""

    takes = (Layout.IMAGES,)
    ordered = True

    def __init__(self, config: Pooler.Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        views, channels, *_ = self.given.shape
        width = max(channels // 2, 1)
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(views * channels, width, 1),
                nn.ReLU(),
                nn.Conv2d(width, width, size, padding="same"),
                nn.ReLU(),
            )
            for size in ((1, 1), (1, 3), (3, 1))
        )
        self.merge = nn.Conv2d(3 * width, channels, 1)

    def forward(self, members: Tensor) -> Tensor:
        stacked = members.flatten(1, 3)
        residual: Tensor = self.merge(torch.cat([branch(stacked) for branch in self.branches], 1))
        return members.amax(1) + residual[:, None]
