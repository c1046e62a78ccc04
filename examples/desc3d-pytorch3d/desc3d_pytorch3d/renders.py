"""The built-in cameras, with PyTorch3D's point rasteriser."""

import math

import torch
from torch import Tensor

from desc3d import registry
from desc3d.geometry import Scan
from desc3d.interfaces import Flow, MismatchError, Wiring

_FOCAL = 1 / math.tan(math.radians(30))


class Renders(registry.get("representation", "renders")):
    """The images of `renders`. Gradients reach the cameras through the depths of the visible discs alone."""

    requires = ("pytorch3d",)

    @classmethod
    def wire(cls, config, flow: Flow) -> Wiring:
        if config.point_radius == "adaptive":
            raise MismatchError("it draws discs of one size; give point_radius as a number")
        return super().wire(config, flow)

    def draw(self, scan: Scan, cameras: Tensor, lens) -> Tensor:
        from pytorch3d.renderer.points import rasterize_points
        from pytorch3d.structures import Pointclouds

        points, seen = torch.from_numpy(scan.points).float(), []
        for camera in cameras:
            right, up, back = ((points - camera[3]) @ camera[:3].T).unbind(1)
            # PyTorch3D tests every point at every pixel, so it is given only those in view.
            inside = (-back >= lens.near) & (-back <= lens.far) & (_FOCAL * right.abs().maximum(up.abs()) <= -back)
            seen.append(torch.stack([-right[inside], up[inside], -back[inside]], 1))
        # Our outermost pixels are centred on the edge of the view, and PyTorch3D's lie inside it.
        focal = _FOCAL * (lens.side - 1) / lens.side
        clouds = Pointclouds([torch.cat([focal * own[:, :2] / own[:, 2:], own[:, 2:]], 1) for own in seen])
        radii = focal * self.config.point_radius / clouds.points_padded()[..., 2].detach().clamp(min=lens.near)
        _, depths, _ = rasterize_points(clouds, lens.side, radii, points_per_pixel=1)
        return depths[..., 0].clamp(min=0)
