import torch
from pydantic import Field
from torch import Tensor

from desc3d.geometry import Patches
from desc3d.interfaces import Orienter


class Template(Orienter):
    """z is the patch's thinnest direction, away from its mean; x points to the side on which it bulges most."""

    class Config(Orienter.Config):
        points: int = Field(512, ge=4, description="the neighbours that it looks at")

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        """(K, 3, 3) frames with the axes as columns, and (K,) flags for those that can be relied on."""
        offsets = torch.from_numpy(patches.within().sample(self.config.points))
        _, axes = torch.linalg.eigh(offsets.mT @ offsets)
        z, plane = axes[:, :, 0], axes[:, :, 1:]
        heights = offsets @ z[:, :, None]
        z = z.where(heights.sum(1) < 0, -z)
        across, along = (heights.square() * offsets @ plane).sum(1).unbind(1)
        angle = torch.atan2(along, across)[:, None]
        x = angle.cos() * plane[:, :, 0] + angle.sin() * plane[:, :, 1]
        return torch.stack([x, torch.linalg.cross(z, x), z], 2), torch.from_numpy(patches.within().counts >= 4)
