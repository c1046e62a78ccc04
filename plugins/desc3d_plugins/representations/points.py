"""The patch as a set of points."""

import torch
from pydantic import Field
from torch import Tensor

from desc3d.geometry import Patches
from desc3d.interfaces import Layout, Port, Representation


class PointSet(Representation):
    """(points, 3): offsets from the keypoint, in support radii."""

    brings = ("pointnet", "flare")
    radius = 0.3

    class Config(Representation.Config):
        points: int = Field(128, ge=1, le=2**20)

    config: Config

    @classmethod
    def gives(cls, config: Config) -> Port:
        return Port(Layout.SET, (config.points, 3), turns=True)

    def forward(self, patches: Patches) -> Tensor:
        return torch.as_tensor(patches.within(device=patches.device).sample(self.config.points))
