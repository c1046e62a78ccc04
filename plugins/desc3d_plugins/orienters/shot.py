"""The frame of the SHOT descriptor (Tombari et al. 2010)."""

import math

from torch import Tensor

from desc3d.compute import kernel, lane_sum, lanes
from desc3d.geometry import (
    Floats,
    Indices,
    Mask,
    Patches,
    Vector,
    add_products,
    dot,
    extreme_axis,
    scaled,
    sum_products,
    write_frame,
)
from desc3d.interfaces import Orienter
from desc3d_plugins._shared.frames import fitted_frames

_MIN_POINTS = 5


class Shot(Orienter):
    """x and z are the patch's widest and thinnest directions, each pointing to the side with more points."""

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        near = patches.within(device=patches.device)
        return fitted_frames(_shot, patches, near.offsets, near.starts, near.counts)


@kernel
def _shot(
    first: int, last: int, offsets: Floats, starts: Indices, counts: Indices, frames: Floats, reliable: Mask
) -> None:
    for k in range(first, last):
        own = offsets[:, starts[k] : starts[k] + counts[k]]
        others, scatter = 0, (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for i in lanes(own.shape[1]):
            offset = own[0, i], own[1, i], own[2, i]
            others += dot(offset, offset) > 0
            scatter = add_products(scatter, offset, 1.0 - math.sqrt(dot(offset, offset)))
        others, scatter = lane_sum(others), sum_products(scatter)
        x, z = _by_vote(extreme_axis(scatter, True), own), _by_vote(extreme_axis(scatter, False), own)
        write_frame(frames[k], z, x)
        reliable[k] = others >= _MIN_POINTS


@kernel
def _by_vote(axis: Vector, offsets: Floats) -> Vector:
    """The axis or its opposite, whichever has more points in front. The sum of their heights breaks a tie."""
    votes, heights = 0, 0.0
    for i in lanes(offsets.shape[1]):
        height = dot(axis, (offsets[0, i], offsets[1, i], offsets[2, i]))
        votes += int(height > 0) - int(height < 0)
        heights += height
    votes, heights = lane_sum(votes), lane_sum(heights)
    return scaled(axis, -1.0 if votes < 0 or (votes == 0 and heights < 0) else 1.0)
