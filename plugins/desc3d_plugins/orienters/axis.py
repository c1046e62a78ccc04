"""A surface normal whose sign needs no sensor."""

import math
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor

from desc3d.compute import allocation_free, kernel, lane_sum, lanes
from desc3d.geometry import (
    Floats,
    Indices,
    Mask,
    Patches,
    Vector,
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
from desc3d_plugins._shared.supports import MIDDLE, NEAR, Radius, support


class Axis(Orienter):
    """z is the thinnest direction of the near support, towards the side that has more mass.

    x points along the surface to the far support's centroid. It follows the scan's pose, but seldom repeats in another.
    """

    class Config(Orienter.Config):
        near: Radius = Field(NEAR, description="the support that gives the direction, in radii")
        far: Radius = Field(MIDDLE, description="the support that helps to give the sign")

    config: Config

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        found = ((support(patches, radius), radius) for radius in (self.config.near, self.config.far))
        return fitted_frames(
            _frames, patches, *((own.offsets, own.starts, own.counts, radius) for own, radius in found)
        )


Support = tuple[Floats, Indices, Indices, float]


@allocation_free
def _frames(first: int, last: int, near: Support, far: Support, frames: Floats, reliable: Mask) -> None:
    for k in range(first, last):
        centroid, z = _shape(near, k)
        wider, _ = _shape(far, k)
        write_frame(frames[k], scaled(z, 1.0 if dot(z, add(wider, centroid, 1.0)) >= 0 else -1.0), wider)
        reliable[k] = near[2][k] >= 3


@kernel
def _shape(found: Support, k: int) -> tuple[Vector, Vector]:
    """The centroid, in units of the radius, and the thinnest direction. Points weigh (1 - distance / radius)^2."""
    offsets, starts, counts, radius = found
    zero: Any = np.float32(0)  # sums in float32 fill twice as many lanes
    total, sums, products, inverse = (
        zero,
        (zero, zero, zero),
        (zero, zero, zero, zero, zero, zero),
        np.float32(1 / radius),
    )
    for i in lanes(np.uint64(starts[k]), np.uint64(starts[k] + counts[k])):
        offset = offsets[0, i], offsets[1, i], offsets[2, i]
        weight: Any = np.float32(1) - inverse * np.float32(math.sqrt(dot(offset, offset)))
        weight *= weight
        total, sums, products = total + weight, add(sums, offset, weight), add_products(products, offset, weight)
    mass, sums, products = max(np.float64(lane_sum(total)), 1e-12), sum_vectors(sums), sum_products(products)
    return scaled(sums, 1 / (mass * radius)), extreme_axis(central_moments(mass, sums, products), False)
