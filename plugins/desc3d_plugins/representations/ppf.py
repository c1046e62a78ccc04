"""Point pair features, as PPF-FoldNet (Deng et al. 2018) takes them."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from desc3d.geometry import Floats, Patches
from desc3d.interfaces import Flow, Layout, Port, Representation, Wiring
from desc3d_plugins._shared.supports import COINCIDENT


class PointPairs(Representation):
    """(points, 4), in [-1, 1], the nearest first: a point's three angles and its distance from the keypoint.

    The angles are of the frame's z with the offset, of the point's normal with the offset, and of z with that normal.
    A decoder rebuilds these, not the points.
    """

    brings = ("normal", "pointnet")
    radius = 0.3
    target_channels = 4
    tiny = {"points": 16}

    class Config(Representation.Config):
        points: int = Field(256, ge=1, le=2**20)

    config: Config

    @classmethod
    def gives(cls, config: Config) -> Port:
        return Port(Layout.SET, (config.points, 4))

    @classmethod
    def wire(cls, config: Config, flow: Flow) -> Wiring:
        flow.port("frames")
        return super().wire(config, flow)

    def forward(self, patches: Patches) -> Tensor:
        return self.target(patches, self.config.points)

    def target(self, patches: Patches, size: int) -> Tensor:
        offsets, normals = _sample_by_distance(patches, size)
        distances = np.linalg.norm(offsets, axis=2)
        directions = offsets / distances.clip(COINCIDENT)[..., None]
        cosines = np.stack([directions[..., 2], (normals * directions).sum(2), normals[..., 2]], 2)
        shares = np.concatenate([np.arccos(cosines.clip(-1, 1)) / np.float32(np.pi), distances[..., None]], 2)
        return torch.from_numpy(2 * shares - 1)


def _sample_by_distance(patches: Patches, size: int) -> tuple[Floats, Floats]:
    """(K, size, 3) offsets and normals in the frames, at even ranks of distance, so that any pose gives the same."""
    near = patches.within()
    places = np.arange(max(near.longest, 1))
    inside = places < near.counts[:, None]
    columns = np.where(inside, near.starts[:, None] + places, 0)
    offsets = np.where(inside, near.offsets[:, columns], 0)
    distances = np.linalg.norm(offsets, axis=0)
    used = distances > COINCIDENT
    ranks = (2 * np.arange(size) + 1) * used.sum(1, keepdims=True) // (2 * size)
    chosen = np.arange(len(patches))[:, None], np.take_along_axis(np.where(used, distances, np.inf).argsort(), ranks, 1)
    points = np.where(used[chosen], near.index[columns[chosen]], 0)
    return np.moveaxis(offsets[:, *chosen], 0, 2), patches.scan.normals[points] @ np.asarray(patches.frames)
