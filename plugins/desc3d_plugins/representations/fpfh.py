"""Fast Point Feature Histograms (Rusu et al. 2009), computed by Open3D."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from scipy.spatial import KDTree
from torch import Tensor

from desc3d.geometry import Floats, Patches, Scan, representatives
from desc3d.interfaces import InputError, Layout, Port, Representation

# As in Open3D's tutorial: normals from two voxels around, and the most neighbours for a normal and a histogram.
_NORMAL_VOXELS, _NORMAL_POINTS, _HISTOGRAM_POINTS = 2, 30, 100
# Open3D's three histograms sum to this.
_TOTAL = 600


class Fpfh(Representation):
    """(33,), summing to 1: angles between normals, at the nearest point of the downsampled scan. It has no weights."""

    requires = ("open3d",)

    class Config(Representation.Config):
        voxel: float = Field(0.2, gt=0, le=1, description="what the scan is downsampled to, in support radii")

    config: Config

    @classmethod
    def gives(cls, config: Config) -> Port:
        return Port(Layout.VECTOR, (33,))

    def forward(self, patches: Patches) -> Tensor:
        tree, histograms = patches.scan.derived(("fpfh", self.config.voxel), self._everywhere)
        return torch.from_numpy(histograms[tree.query(patches.centres)[1]])

    def _everywhere(self, scan: Scan) -> tuple[Any, Floats]:
        try:
            import open3d
        except ImportError as error:
            raise InputError(f"Open3D is installed, but cannot be imported: {error}") from error
        rows, points = representatives(scan.points, self.config.voxel)
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
        # Open3D keeps the side of the normals that a cloud already has.
        cloud.normals = open3d.utility.Vector3dVector(scan.normals[rows].astype(np.float64))
        search = open3d.geometry.KDTreeSearchParamHybrid
        cloud.estimate_normals(search(_NORMAL_VOXELS * self.config.voxel, _NORMAL_POINTS))
        found = open3d.pipelines.registration.compute_fpfh_feature(cloud, search(1.0, _HISTOGRAM_POINTS))
        return KDTree(points), np.ascontiguousarray(found.data.T / _TOTAL, np.float32)
