"""The surface normal as a frame."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from desc3d.geometry import Patches
from desc3d.interfaces import Orienter
from desc3d_plugins._shared.moments import moments


class Normal(Orienter):
    """z is the surface normal, facing the sensor. x and y are arbitrary."""

    axes = "z"

    class Config(Orienter.Config):
        reach: float = Field(
            0.0, ge=0, le=4, description="normals within this many radii are averaged; 0 takes the nearest"
        )

    config: Config

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        scan = patches.scan
        z = scan.normals[scan.tree.query(patches.centres)[1]]
        if self.config.reach:
            # A trace of the nearest normal decides where there are no others, or where they cancel.
            mean = moments(scan, patches.centres, self.config.reach, scan.normals, patches.device)[0] + 1e-3 * z
            z = (mean / np.linalg.norm(mean, axis=1, keepdims=True)).astype(np.float32)
        x = np.cross(np.eye(3, dtype=np.float32)[abs(z).argmin(1)], z)
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        return torch.from_numpy(np.stack([x, np.cross(z, x), z], 2)), torch.ones(len(patches), dtype=torch.bool)
