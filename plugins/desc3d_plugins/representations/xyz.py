"""A keypoint's own coordinates."""

import torch
from torch import Tensor

from desc3d.geometry import Patches
from desc3d.interfaces import Layout, Port, Representation


class Xyz(Representation):
    """(3,): where the keypoint is, from the cloud's centre. It sees no patch, and changes with the pose."""

    brings = ("mlp",)

    @classmethod
    def gives(cls, config: Representation.Config) -> Port:
        return Port(Layout.VECTOR, (3,))

    @classmethod
    def follows_frames(cls, config: Representation.Config) -> bool:
        return False

    def forward(self, patches: Patches) -> Tensor:
        return torch.from_numpy(patches.centres)
