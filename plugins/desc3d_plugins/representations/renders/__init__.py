"""Depth images from cameras around the keypoint (Li et al. 2020)."""

import math
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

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
_HALF_TURN = np.array([1, -1, -1], np.float32)  # of a frame about its x


class _Ring(NamedTuple):
    rho: float
    phi: float
    overhead: bool


_RINGS = {"orbit": _Ring(0.3, math.pi / 6, False), "above": _Ring(0.8, 0.02, True)}


class Renders(Representation):
    """(views, 1, side, side): the whole scan drawn as discs, from cameras on the normal's side of the keypoint."""

    brings = ("normal", "l2net")
    learns = True
    radius = _RADIUS
    exact_gradient = False
    tiny = {"cameras": 2, "side": 8, "point_radius": 0.2}

    class Config(Representation.Config):
        cameras: int = Field(4, ge=1, le=1024, description="clustered viewpoints are always 9")
        side: int = Field(32, ge=2, le=4096, description="of an image, in pixels")
        viewpoints: Literal["learned", "random", "orbit", "above", "clustered"] = "learned"
        start: Literal["random", "orbit", "above"] = Field("random", description="where learned viewpoints start")
        quarter_turns: bool = Field(True, description="add each image rotated by 90, 180 and 270 degrees")
        both_sides: bool = Field(False, description="add each camera's opposite, so the normal's sign does not matter")
        point_radius: Annotated[float, Field(gt=0, le=1)] | Literal["adaptive"] = Field(
            0.025 / _RADIUS, description="of a disc, in support radii; adaptive follows the local spacing"
        )
        distance: float = Field(1.0, gt=0, le=20, description="a factor on the cameras' distances")
        up: Literal["world", "frame", "normal"] = Field(
            "world", description="the cameras' up vector is fixed in the world or the frame, or is the normal"
        )
        depth: float | None = Field(
            None,
            gt=0,
            le=20,
            description="draw only this many radii before and behind the keypoint, scaled to 1 and -1",
        )
        gradient: Literal["paper", "code"] = Field("paper", description="code keeps two quirks of the authors' release")

    config: Config
    rho: Tensor
    phi: Tensor
    theta: Tensor
    up: Tensor

    @classmethod
    def gives(cls, config: Config) -> Port:
        cameras = CLUSTERS * len(_CLUSTERED_DISTANCES) if config.viewpoints == "clustered" else config.cameras
        views = cameras * (2 if config.both_sides else 1) * (4 if config.quarter_turns else 1)
        return Port(Layout.IMAGES, (views, 1, config.side, config.side))

    @classmethod
    def follows_frames(cls, config: Config) -> bool:
        return config.up != "world"

    @classmethod
    def wire(cls, config: Config, flow: Flow) -> Wiring:
        flow.port("frames")
        return super().wire(config, flow)

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.lens = Lens(config.side, _NEAR, _FAR, config.gradient == "code")
        values = {name: torch.empty(config.cameras).uniform_(*limits) for name, limits in _RANGES.items()}
        if ring := _RINGS.get(config.start if config.viewpoints == "learned" else config.viewpoints):
            values["rho"].fill_(ring.rho)
            values["phi"].fill_(ring.phi)
            # The quarter turns of a camera that looks straight down fill the rest of the circle.
            arc = math.pi / 2 if ring.overhead and config.quarter_turns else 2 * math.pi
            values["theta"] = torch.tensor(
                [(n + ring.overhead / 2) * arc / config.cameras for n in range(config.cameras)]
            )
        for name, value in (values | {"up": torch.tensor([0.0, -1.0, 0.0])}).items():
            if config.viewpoints == "learned" and not (name == "up" and config.up == "normal"):
                self.register_parameter(name, nn.Parameter(value))
            else:
                self.register_buffer(name, value)

    def forward(self, patches: Patches) -> Tensor:
        lens, depth, distances = self.lens, self.config.depth, self._distances()
        distances = distances.repeat(2 if self.config.both_sides else 1, 1)
        if depth:
            nearest, furthest = map(float, distances.detach().aminmax())
            lens = lens._replace(near=max(nearest - depth, _NEAR), far=furthest + depth)
        depths = self.draw(patches.scan, self.cameras(patches).flatten(0, 1), lens._replace(device=patches.device))
        depths = depths.view(len(patches), -1, 1, *depths.shape[1:])
        images = _RADIUS * depths
        if depth:
            images = (
                ((distances[..., None, None].to(depths.device) - depths) / depth).clamp(-1, 1).where(depths > 0, -1)
            )
        return (
            torch.cat([images.rot90(turns, (3, 4)) for turns in range(4)], 1) if self.config.quarter_turns else images
        )

    def draw(self, scan: Scan, cameras: Tensor, lens: Lens) -> Tensor:
        """(V, side, side) depths from (V, 4, 3) cameras, 0 where nothing is seen. Another rasteriser replaces this."""
        return Rasterise.call(cameras, scan.derived(("discs", self.config.point_radius), self._discs), lens)

    def target(self, patches: Patches, size: int) -> Tensor:
        """In the axes about which the cameras stand. Those follow the up vector, and not the frame's own x."""
        with torch.no_grad():
            _, x, z = self._bearings(patches)
            axes = torch.stack([x, torch.linalg.cross(z, x), z], -1)[:, 0]
        return super().target(replace(patches, frames=axes.numpy()), size)

    def viewpoints(self, patches: Patches) -> Floats:
        return self.cameras(patches)[:, :, 3].detach().numpy()

    def _bearings(self, patches: Patches) -> tuple[Tensor, Tensor, Tensor]:
        """The cameras' up vector, the direction from which their azimuth counts, and the normal: (K, 1, 3) each."""
        frames = torch.from_numpy(np.asarray(patches.frames))[:, None]
        x, _, z = frames.unbind(-1)
        up = {"world": self.up.cpu(), "frame": frames @ self.up.cpu(), "normal": z}[self.config.up]
        return up, x if self.config.up == "normal" else _across(up, z), z

    def cameras(self, patches: Patches) -> Tensor:
        """(K, cameras, 4, 3) on the CPU: right, up and backward axes and the eye, in the scan's units."""
        sides = [patches]
        if self.config.both_sides:
            sides.append(replace(patches, frames=np.asarray(patches.frames) * _HALF_TURN))
        return torch.cat([self._cameras_above(side) for side in sides], 1)

    def _cameras_above(self, patches: Patches) -> Tensor:
        up, x, z = self._bearings(patches)
        if self.config.viewpoints == "clustered":
            disc = self.config.point_radius if self.config.point_radius != "adaptive" else 0.025 / _RADIUS
            local = torch.from_numpy(clustered_directions(patches, disc)).float()
            back = outwards = (local @ torch.from_numpy(np.asarray(patches.frames)).mT).repeat(
                1, len(_CLUSTERED_DISTANCES), 1
            )
        else:
            phi, theta = self._clamped("phi"), self._clamped("theta")
            outwards = theta.cos() * x + theta.sin() * torch.linalg.cross(z, x)
            back = phi.sin() * outwards + phi.cos() * z
        # Across the normal these two agree, but only `outwards` still gives a direction from straight above.
        right = _across(up, outwards if self.config.up == "normal" else back)
        eye = torch.from_numpy(patches.centres)[:, None] + self._distances() * back
        return torch.stack([right, torch.linalg.cross(back, right), back, eye], 2)

    def _clamped(self, name: str) -> Tensor:
        values: Tensor = getattr(self, name)
        return values.cpu().clamp(*_RANGES[name])[:, None]

    def _distances(self) -> Tensor:
        """(cameras, 1), from the keypoint, in support radii."""
        rho = self._clamped("rho")
        if self.config.viewpoints == "clustered":
            rho = torch.tensor(_CLUSTERED_DISTANCES).repeat_interleave(CLUSTERS)[:, None]
        return rho * (self.config.distance / _RADIUS)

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
