"""Depth images from cameras around the keypoint (Li et al. 2020)."""

import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from desc3d.geometry import Floats, Patches, Scan
from desc3d.interfaces import Flow, Group, Layout, Port, Representation, Wiring
from desc3d_plugins.representations.renders.clustering import CLUSTERS, clustered_directions
from desc3d_plugins.representations.renders.culling import Discs, make_discs
from desc3d_plugins.representations.renders.rasteriser import Lens, Rasterise

# The paper's lengths are metres. At this radius they are kept: by the cameras' distances and the images' depths.
_RADIUS = 0.3
_NEAR, _FAR, _ADAPTIVE_REACH, _SMALLEST_DISC = (metres / _RADIUS for metres in (0.1, 6, 0.075, 2e-5))
_RANGES = {"rho": (0.3, 1.0), "phi": (0.0, math.pi / 2), "theta": (0.0, 2 * math.pi)}
_CLUSTERED_DISTANCES = (0.3, 0.65, 1.0)


class Renders(Representation):
    """(views, 1, side, side): the whole scan drawn as discs, from cameras on the normal's side of the keypoint."""

    brings = ("normal", "l2net")
    learns = True
    radius = _RADIUS

    class Config(Representation.Config):
        cameras: int = Field(4, ge=1, le=1024, description="clustered viewpoints are always 9")
        side: int = Field(32, ge=2, le=4096, description="of an image, in pixels")
        viewpoints: Literal["learned", "random", "orbit", "clustered"] = "learned"
        quarter_turns: bool = Field(True, description="add each image turned by 90, 180 and 270 degrees")
        point_radius: Annotated[float, Field(gt=0, le=1)] | Literal["adaptive"] = Field(
            0.025 / _RADIUS, description="of a disc, in support radii; adaptive follows the local spacing"
        )
        distance: float = Field(1.0, gt=0, le=20, description="a factor on the cameras' distances")
        up: Literal["world", "frame"] = Field("world", description="what the cameras' up vector is fixed in")
        gradient: Literal["paper", "code"] = Field("paper", description="code keeps two quirks of the authors' release")

    config: Config
    rho: Tensor
    phi: Tensor
    theta: Tensor
    up: Tensor

    @classmethod
    def gives(cls, config: Config) -> Port:
        cameras = CLUSTERS * len(_CLUSTERED_DISTANCES) if config.viewpoints == "clustered" else config.cameras
        return Port(Layout.IMAGES, (cameras * (4 if config.quarter_turns else 1), 1, config.side, config.side))

    @classmethod
    def wire(cls, config: Config, flow: Flow) -> Wiring:
        flow.port("frames")
        return super().wire(config, flow)

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.lens = Lens(config.side, _NEAR, _FAR, config.gradient == "code")
        values = {name: torch.empty(config.cameras).uniform_(*limits) for name, limits in _RANGES.items()}
        if config.viewpoints == "orbit":
            values["rho"].fill_(0.3)
            values["phi"].fill_(math.pi / 6)
            values["theta"] = torch.arange(config.cameras) * 2 * math.pi / config.cameras
        for name, value in (values | {"up": torch.tensor([0.0, -1.0, 0.0])}).items():
            if config.viewpoints == "learned":
                self.register_parameter(name, nn.Parameter(value))
            else:
                self.register_buffer(name, value)

    def forward(self, patches: Patches) -> Tensor:
        discs = patches.scan.derived(("discs", self.config.point_radius), self._discs)
        depths = Rasterise.call(self.cameras(patches).flatten(0, 1), discs, self.lens)
        images = (_RADIUS * depths).view(len(patches), -1, 1, *depths.shape[1:])
        return (
            torch.cat([images.rot90(turns, (3, 4)) for turns in range(4)], 1) if self.config.quarter_turns else images
        )

    def cameras(self, patches: Patches) -> Tensor:
        """(K, cameras, 4, 3) on the CPU: right, up and backward axes and the eye, in the scan's units."""
        frames = torch.from_numpy(np.asarray(patches.frames))[:, None]
        up = frames @ self.up.cpu() if self.config.up == "frame" else self.up.cpu()
        if self.config.viewpoints == "clustered":
            disc = self.config.point_radius if self.config.point_radius != "adaptive" else 0.025 / _RADIUS
            local = torch.from_numpy(clustered_directions(patches, disc)).float()
            back = (local @ frames[:, 0].mT).repeat(1, len(_CLUSTERED_DISTANCES), 1)
            rho = torch.tensor(_CLUSTERED_DISTANCES).repeat_interleave(CLUSTERS)[:, None]
        else:
            rho, phi, theta = (getattr(self, name).cpu().clamp(*limits)[:, None] for name, limits in _RANGES.items())
            z = frames[..., 2]
            x = _across(up, z)
            back = phi.sin() * (theta.cos() * x + theta.sin() * torch.linalg.cross(z, x)) + phi.cos() * z
        right = _across(up, back)
        eye = torch.from_numpy(patches.centres)[:, None] + rho * (self.config.distance / _RADIUS) * back
        return torch.stack([right, torch.linalg.cross(back, right), back, eye], 2)

    def groups(self) -> list[Group]:
        return [Group(list(self.parameters()), every=10, clip=1e-3)]

    def penalty(self) -> Tensor | None:
        """How far the viewpoints have strayed from their ranges."""
        if self.config.viewpoints != "learned":
            return None
        strayed = [
            (getattr(self, name) - (low + high) / 2).abs() - (high - low) / 2 for name, (low, high) in _RANGES.items()
        ]
        return torch.stack(strayed).relu().mean(1).sum()

    def _discs(self, scan: Scan) -> Discs:
        if self.config.point_radius == "adaptive":
            return make_discs(scan, adaptive_radii(scan))
        return make_discs(scan, np.full(len(scan.points), self.config.point_radius, np.float32))


def adaptive_radii(scan: Scan) -> Floats:
    """(N,): half the mean distance to the other points nearby, and 0 for a point with none."""
    radii = []
    for centres in np.array_split(scan.points.astype(np.float32), len(scan.points) // 4096 + 1):
        near = scan.grid.within(centres, _ADAPTIVE_REACH)
        owners = np.repeat(np.arange(len(centres)), near.counts)
        columns = np.arange(len(owners)) + (near.starts - near.counts.cumsum() + near.counts)[owners]
        totals = np.bincount(owners, np.linalg.norm(near.offsets[:, columns], axis=0), len(centres))
        radii.append(totals / (2 * np.maximum(near.counts - 1, 1)))
    found = np.concatenate(radii)
    return np.where(found < _SMALLEST_DISC, 0, found).astype(np.float32)


def _across(up: Tensor, axis: Tensor) -> Tensor:
    """unit(up x axis). Where they are parallel, `up` is nudged."""
    up = up.expand_as(axis)
    side = torch.linalg.cross(up, axis)
    nudged = torch.linalg.cross(up + 1e-2 * (up.roll(1, -1) - up.roll(2, -1) + torch.tensor([1.0, 0.0, 0.0])), axis)
    return normalize(side.where(side.norm(dim=-1, keepdim=True) > 1e-4, nudged), dim=-1)
