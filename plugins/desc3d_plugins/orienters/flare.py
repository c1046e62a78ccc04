"""FLARE (Petrelli and Di Stefano 2012)."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from desc3d.compute import kernel, launch
from desc3d.geometry import (
    Floats,
    Indices,
    Mask,
    Patches,
    add,
    add_products,
    central_moments,
    dot,
    extreme_axis,
    scaled,
    write_frame,
)
from desc3d.interfaces import Orienter

_MIN_POINTS = 6


class Flare(Orienter):
    """z is the normal of the patch's middle, facing the sensor; x points to the highest point of its rim."""

    class Config(Orienter.Config):
        normal_radius: float = Field(0.5, gt=0, le=1, description="in support radii")
        rim: float = Field(0.85, ge=0, lt=1, description="where the rim starts, in support radii")

    config: Config

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        near = patches.within()
        frames, reliable = np.empty((len(patches), 3, 3), np.float32), np.empty(len(patches), np.bool_)
        packed = near.offsets, near.index, near.starts, near.counts
        squares = np.float32(self.config.normal_radius**2), np.float32(self.config.rim**2)
        launch(_flare, len(patches), *packed, patches.scan.normals, *squares, frames, reliable)
        return torch.from_numpy(frames), torch.from_numpy(reliable)


@kernel
def _flare(
    first: int,
    last: int,
    offsets: Floats,
    index: Indices,
    starts: Indices,
    counts: Indices,
    normals: Floats,
    inner_square: float,
    rim_square: float,
    frames: Floats,
    reliable: Mask,
) -> None:
    for k in range(first, last):
        own = slice(starts[k], starts[k] + counts[k])
        xs, ys, zs, points = offsets[0, own], offsets[1, own], offsets[2, own], index[own]
        inner, sums, products = 0.0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        facing = (0.0, 0.0, 0.0)
        for i in range(len(xs)):
            offset = xs[i], ys[i], zs[i]
            if dot(offset, offset) <= inner_square:
                inner += 1
                sums, products = add(sums, offset, 1.0), add_products(products, offset, 1.0)
                point = np.uint64(points[i])
                facing = add(facing, (normals[point, 0], normals[point, 1], normals[point, 2]), 1.0)
        z = extreme_axis(central_moments(inner, sums, products), False)
        if inner < _MIN_POINTS and dot(facing, facing) > 0:
            z = scaled(facing, dot(facing, facing) ** -0.5)
        z = scaled(z, -1.0 if dot(z, facing) < 0 else 1.0)

        highest, towards = -2.0, (0.0, 0.0, 0.0)
        for i in range(len(xs)):
            offset = xs[i], ys[i], zs[i]
            # Pushing the inner points out of reach leaves one branch, which is rarely taken.
            height = dot(z, offset) - 4.0 * (dot(offset, offset) <= rim_square)
            if height > highest:
                highest, towards = height, scaled(offset, 1.0)
        write_frame(frames[k], z, towards)
        reliable[k] = len(xs) >= _MIN_POINTS and highest > -2.0
