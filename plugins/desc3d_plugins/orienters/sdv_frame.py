"""The frame of 3DSmoothNet's SDV grid (Gojcic et al. 2019)."""

import math

from torch import Tensor

from desc3d.compute import kernel, lanes, sync_lanes
from desc3d.geometry import (
    Floats,
    Indices,
    Mask,
    Patches,
    add,
    add_products,
    dot,
    extreme_axis,
    scaled,
    sum_products,
    sum_vectors,
    write_frame,
)
from desc3d.interfaces import Orienter
from desc3d_plugins._shared.frames import fitted_frames

# A patch with fewer points, its keypoint among them, has no frame and an empty grid.
MIN_POINTS = 11


class SdvFrame(Orienter):
    """z is the patch's thinnest direction, away from its bulk; x points to where it stands highest. Left-handed."""

    right_handed = False

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        near = patches.within(device=patches.device)
        return fitted_frames(_frames, patches, near.offsets, near.starts, near.counts)


@kernel
def _frames(
    first: int, last: int, offsets: Floats, starts: Indices, counts: Indices, frames: Floats, reliable: Mask
) -> None:
    for k in range(first, last):
        own = slice(starts[k], starts[k] + counts[k])
        xs, ys, zs = offsets[0, own], offsets[1, own], offsets[2, own]
        sums, scatter = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for i in lanes(len(xs)):
            offset = xs[i], ys[i], zs[i]
            sums, scatter = add(sums, offset, 1.0), add_products(scatter, offset, 1.0)
        z = extreme_axis(sum_products(scatter), False)
        z = scaled(z, -1.0 if dot(z, sum_vectors(sums)) > 0 else 1.0)
        towards = 0.0, 0.0, 0.0
        for i in lanes(len(xs)):
            offset = xs[i], ys[i], zs[i]
            height = dot(z, offset)
            towards = add(towards, offset, (1 - math.sqrt(dot(offset, offset))) ** 2 * height * abs(height))
        write_frame(frames[k], z, sum_vectors(towards))
        sync_lanes()
        for row in lanes(3):
            frames[k, row, 1] *= -1
        reliable[k] = len(xs) >= MIN_POINTS
