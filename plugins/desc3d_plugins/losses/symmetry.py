"""UKPGAN's symmetry loss (You et al. 2022)."""

import numpy as np
import torch
from pydantic import Field
from scipy.spatial import KDTree
from torch import Tensor

from desc3d.interfaces import Batch, Loss, Needs


class Symmetry(Loss):
    """The L1 distance between the raw outputs at each point and at its mirror image in the plane x = 0.

    A scan, which is a cloud with a viewpoint, has no such plane and adds nothing.
    """

    brings = ("saliency",)
    needs = Needs.SHAPES
    reads = ("descriptors", "scores")

    class Config(Loss.Config):
        weight: float = Field(0.1, ge=0, description="its factor in the sum of losses")

    def forward(self, batch: Batch) -> Tensor:
        twins, start = [], 0
        for patches in batch.patches:
            points = patches.scan.to_cloud(patches.centres.astype(np.float64))
            is_scan = patches.scan.cloud.viewpoint is not None
            own = np.arange(len(points)) if is_scan else KDTree(points).query(points * [-1, 1, 1])[1]
            twins.append(start + torch.from_numpy(own))
            start += len(points)
        raw = torch.cat([batch[name].flatten(1) for name in self.reads], 1)
        return (raw - raw.index_select(0, batch.join(twins))).abs().sum(1).mean()
