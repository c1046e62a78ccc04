"""FLARE (Petrelli and Di Stefano 2012)."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from desc3d.compute import WARP, Scratch, kernel, lane, lane_count, lane_max, lane_sum, lanes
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
    sum_products,
    sum_vectors,
    write_frame,
)
from desc3d.interfaces import Orienter
from desc3d_plugins._shared.frames import fitted_frames

_MIN_POINTS = 6


class Flare(Orienter):
    """z is the normal of the patch's middle, facing the sensor; x points to the highest point of its rim."""

    class Config(Orienter.Config):
        normal_radius: float = Field(0.5, gt=0, le=1, description="in support radii")
        rim: float = Field(0.85, ge=0, lt=1, description="where the rim starts, in support radii")

    config: Config

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        near = patches.within(device=patches.device)
        packed, room = (near.offsets, near.index, near.starts, near.counts), (near.longest + WARP,)
        squares = np.float32(self.config.normal_radius**2), np.float32(self.config.rim**2)
        scratch = Scratch(room), Scratch(room, np.int32), Scratch(room, np.uint32)
        return fitted_frames(_flare, patches, *packed, patches.scan.normals, *squares, scratch=scratch)


@kernel
def _flare(
    first: int,
    last: int,
    offsets: Floats,
    index: NDArray[np.uint32],
    starts: Indices,
    counts: Indices,
    normals: Floats,
    inner_square: float,
    rim_square: float,
    frames: Floats,
    reliable: Mask,
    squares: Floats,
    levels: NDArray[np.int32],
    chosen: NDArray[np.uint32],
) -> None:
    for k in range(first, last):
        own = slice(starts[k], starts[k] + counts[k])
        xs, ys, zs, points = offsets[0, own], offsets[1, own], offsets[2, own], index[own]
        for i in lanes(len(xs)):
            squares[i] = xs[i] * xs[i] + ys[i] * ys[i] + zs[i] * zs[i]
        # Listing the inner points first avoids a branch that cannot be predicted.
        inner = 0
        for i in lanes(len(xs)):
            chosen[np.uint64(inner) * lane_count() + lane()] = i
            inner += int(squares[i] <= inner_square)
        sums, facing, products = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for place in range(np.uint64(inner)):
            i = chosen[place * lane_count() + lane()]
            offset, point = (xs[i], ys[i], zs[i]), np.uint64(points[i])
            sums, products = add(sums, offset, 1.0), add_products(products, offset, 1.0)
            facing = add(facing, (normals[point, 0], normals[point, 1], normals[point, 2]), 1.0)
        inner, sums, facing, products = lane_sum(inner), sum_vectors(sums), sum_vectors(facing), sum_products(products)
        z = extreme_axis(central_moments(float(inner), sums, products), False)
        if inner < _MIN_POINTS and dot(facing, facing) > 0:
            z = scaled(facing, dot(facing, facing) ** -0.5)
        z = scaled(z, -1.0 if dot(z, facing) < 0 else 1.0)

        # A maximum of integers vectorises, so heights are counted in steps as fine as a float32's.
        x_share, y_share, z_share = np.float32(z[0]), np.float32(z[1]), np.float32(z[2])
        for i in lanes(len(xs)):
            height = np.float32(2) + x_share * xs[i] + y_share * ys[i] + z_share * zs[i]
            levels[i] = np.int32(height * np.float32(2**28) if squares[i] > rim_square else np.float32(0))
        best = np.int64(0)
        for i in lanes(len(xs)):
            best = max(best, (np.int64(levels[i]) << 32) | int(i))
        best = lane_max(best)
        top = best & 0xFFFFFFFF
        reliable[k] = len(xs) >= _MIN_POINTS and best >> 32 > 0
        write_frame(frames[k], z, scaled((xs[top], ys[top], zs[top]), 1.0) if reliable[k] else (0.0, 0.0, 0.0))
