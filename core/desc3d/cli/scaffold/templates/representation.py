import torch
from pydantic import Field
from torch import Tensor

from desc3d.geometry import Patches
from desc3d.interfaces import Layout, Port, Representation


class Template(Representation):
    """(shells,): the share of the patch's points within each of several distances."""

    class Config(Representation.Config):
        shells: int = Field(8, ge=2)

    @classmethod
    def gives(cls, config: Config) -> Port:
        return Port(Layout.VECTOR, (config.shells,))

    def forward(self, patches: Patches) -> Tensor:
        """(K, shells), on the CPU. Lengths are in support radii."""
        radii = torch.linspace(0, 1, self.config.shells + 1)[1:].tolist()
        counts = torch.stack([torch.from_numpy(patches.within(radius).counts) for radius in radii], 1)
        return counts / counts[:, -1:].clamp(min=1)
