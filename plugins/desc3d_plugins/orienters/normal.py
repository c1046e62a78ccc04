"""The surface normal as a frame."""

import numpy as np
import torch
from torch import Tensor

from desc3d.geometry import Patches
from desc3d.interfaces import Orienter


class Normal(Orienter):
    """z is the normal of the nearest point, facing the sensor. x and y are arbitrary."""

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        scan = patches.scan
        z = scan.normals[scan.tree.query(patches.centres)[1]]
        x = np.cross(np.eye(3, dtype=np.float32)[abs(z).argmin(1)], z)
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        return torch.from_numpy(np.stack([x, np.cross(z, x), z], 2)), torch.ones(len(patches), dtype=torch.bool)
