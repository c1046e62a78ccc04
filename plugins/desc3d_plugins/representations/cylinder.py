"""Point density in cylindrical cells about the keypoint's axis."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from desc3d.compute import (
    Scratch,
    accumulate,
    allocation_free,
    empty,
    fill,
    kernel,
    lane_sum,
    lanes,
    launch,
    sync_lanes,
)
from desc3d.geometry import Floats, Indices, Patches, azimuth_of
from desc3d.interfaces import Layout, Port, Representation
from desc3d_plugins._shared.supports import FAR, MIDDLE, NEAR, Radius, support

# Heights go by h / (|h| + this), in units of the radius, so that cells are thin near the surface.
_KNEE = 0.25
_FEWEST = 6


class Cylinder(Representation):
    """(azimuths, supports x rings x heights): the square root of each cell's share of the points.

    The members are the azimuths in order, so a rotation about z rolls them. Each point is shared among 8 cells.
    """

    brings = ("axis", "circular")
    tiny = {"azimuths": 6, "rings": 3, "heights": 4}

    class Config(Representation.Config):
        reaches: list[Radius] = Field(
            [NEAR, MIDDLE, FAR], min_length=1, max_length=8, description="of the supports, in radii"
        )
        azimuths: int = Field(12, ge=2, le=256)
        rings: int = Field(5, ge=2, le=256)
        heights: int = Field(8, ge=2, le=256)

    config: Config

    @classmethod
    def gives(cls, config: Config) -> Port:
        return Port(Layout.SET, (config.azimuths, len(config.reaches) * config.rings * config.heights))

    def forward(self, patches: Patches) -> Tensor:
        config, count = self.config, len(patches)
        frames = np.tile(np.eye(3, dtype=np.float32), (count, 1, 1)) if patches.frames is None else patches.frames
        size, device = config.rings * config.heights, patches.device
        cells = empty((count, config.azimuths, len(config.reaches), size), device=device)
        found = [support(patches, radius) for radius in config.reaches]
        supports = tuple((near.offsets, near.starts, near.counts) for near in found)
        scaled, room = np.stack([frames / radius for radius in config.reaches]), max(near.longest for near in found)
        # In the sums, the row after the last azimuth is the first again.
        scratch = Scratch((room,), np.uint32), Scratch((3, room)), Scratch(((config.azimuths + 1) * size,))
        launch(_splat, count, supports, scaled, config.rings, cells, *scratch, device=device, warp=True)
        return torch.as_tensor(cells).flatten(2)

    def supported(self, patches: Patches) -> Tensor:
        return torch.as_tensor(support(patches, min(self.config.reaches)).counts >= _FEWEST)


@allocation_free
def _splat(
    first: int,
    last: int,
    supports: tuple[tuple[Floats, Indices, Indices], ...],
    frames: Floats,
    rings: int,
    cells: Floats,
    corners: Any,
    parts: Floats,
    sums: Floats,
) -> None:
    azimuths, size = cells.shape[1], cells.shape[3]
    heights, one = size // rings, np.float32(1)
    up, out, around = np.uint64(1), np.uint64(heights), np.uint64(size)
    for level in range(len(supports)):
        offsets, starts, counts = supports[level]
        for k in range(first, last):
            own = slice(starts[k], starts[k] + counts[k])
            xs, ys, zs = offsets[0][own], offsets[1][own], offsets[2][own]
            total = _locate(xs, ys, zs, frames[level, k], azimuths, rings, heights, corners, parts)
            fill(sums, 0)
            for i in lanes(np.uint64(counts[k])):
                corner, a, r, h = np.uint64(corners[i]), parts[0, i], parts[1, i], parts[2, i]
                for cell, share in (
                    (corner, (one - a) * (one - r)),
                    (corner + out, (one - a) * r),
                    (corner + around, a * (one - r)),
                    (corner + around + out, a * r),
                ):
                    accumulate(sums, cell, share * (one - h))
                    accumulate(sums, cell + up, share * h)
            sync_lanes()
            for place in lanes(around):
                sums[place] += sums[np.uint64(azimuths) * around + place]
            scale = np.float32(azimuths * rings / 3 / max(total, 1.0))
            for azimuth in range(np.uint64(azimuths)):
                for place in lanes(around):
                    cells[k, azimuth, level, place] = math.sqrt(scale * sums[azimuth * around + place])


@allocation_free
def _locate(
    xs: Floats,
    ys: Floats,
    zs: Floats,
    frame: Floats,
    azimuths: int,
    rings: int,
    heights: int,
    corners: Any,
    parts: Floats,
) -> float:
    """Fill in each point's lowest cell and how far it lies towards the next ones, and return the points' weight.

    The weight favours the middle, so that a support that is cut off at its rim keeps its scale.
    """
    (ax, bx, cx), (ay, by, cy), (az, bz, cz) = frame[0], frame[1], frame[2]
    zero, half, one, knee, total = np.float32(0), np.float32(0.5), np.float32(1), np.float32(_KNEE), np.float32(0)
    per_turn, per_radius, per_height = np.float32(azimuths), np.float32(rings), np.float32(heights)
    last_azimuth, last_ring, last_height = (
        per_turn - np.float32(1e-3),
        np.float32(rings - 1.001),
        np.float32(heights - 1.001),
    )
    for i in lanes(np.uint64(len(xs))):
        x, y = xs[i] * ax + ys[i] * ay + zs[i] * az, xs[i] * bx + ys[i] * by + zs[i] * bz
        z = xs[i] * cx + ys[i] * cy + zs[i] * cz
        square = x * x + y * y
        fall = one - square - z * z
        total += fall * fall
        a = _within(azimuth_of(y, x) * per_turn, zero, last_azimuth)
        r = _within(np.float32(math.sqrt(square)) * per_radius - half, zero, last_ring)
        h = _within((z / (abs(z) + knee) * (one + knee) + one) * half * per_height - half, zero, last_height)
        azimuth, ring, height = np.float32(np.int32(a)), np.float32(np.int32(r)), np.float32(np.int32(h))
        corners[i] = np.int32((azimuth * per_radius + ring) * per_height + height)
        parts[0, i], parts[1, i], parts[2, i] = a - azimuth, r - ring, h - height
    return float(lane_sum(total))


@kernel
def _within(value: Any, low: Any, high: Any) -> Any:
    value = value if value > low else low
    return value if value < high else high
