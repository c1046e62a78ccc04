"""No orientation, for ablations and for scans that already share their axes."""

import torch
from torch import Tensor

from desc3d.geometry import Patches
from desc3d.interfaces import Orienter


class Identity(Orienter):
    """Every frame is the cloud's own."""

    axes = ""

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        return torch.eye(3).repeat(len(patches), 1, 1), torch.ones(len(patches), dtype=torch.bool)
