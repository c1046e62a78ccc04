"""Spin images (Johnson and Hebert 1999)."""

import torch
from pydantic import Field
from torch import Tensor

from desc3d.geometry import Patches
from desc3d.interfaces import Flow, Layout, Port, Representation, Wiring


class Spin(Representation):
    """(1, 1, side, side), of unit length: the patch spun about its frame's z. Rows are heights."""

    brings = ("normal", "mlp")

    class Config(Representation.Config):
        side: int = Field(12, ge=2, le=256, description="in pixels")
        points: int = Field(512, ge=1, le=2**16, description="the neighbours that are counted")

    @classmethod
    def gives(cls, config: Config) -> Port:
        return Port(Layout.IMAGES, (1, 1, config.side, config.side))

    @classmethod
    def wire(cls, config: Config, flow: Flow) -> Wiring:
        flow.port("frames")  # refuses a pipeline that has no orienter before it
        return super().wire(config, flow)

    def forward(self, patches: Patches) -> Tensor:
        offsets, side = torch.from_numpy(patches.within().sample(self.config.points)), self.config.side
        # Each point is shared between the two nearest rows, and the two nearest columns.
        rows, columns = (
            (1 - ((side - 1) * place[..., None] - torch.arange(side)).abs()).relu()
            for place in ((offsets[..., 2] + 1) / 2, offsets[..., :2].norm(dim=2))
        )
        return (rows.mT @ columns / self.config.points).sqrt()[:, None, None]
