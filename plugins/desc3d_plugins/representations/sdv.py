"""The smoothed density value grid of 3DSmoothNet (Gojcic et al. 2019)."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from desc3d.compute import Scratch, kernel, lane, lane_sum, lanes, launch, sync_lanes, zeros
from desc3d.geometry import Floats, Indices, Patches
from desc3d.interfaces import Layout, Port, Representation
from desc3d_plugins._shared.supports import COINCIDENT
from desc3d_plugins.orienters.sdv_frame import MIN_POINTS

# Loops over points are padded to a multiple of this, so that they run in whole vectors.
_RUN = 32
_FAR_AWAY = 1e4


class Sdv(Representation):
    """(1, side, side, side), summing to 1: each cell's mean Gaussian weight of the points near it.

    The cube is inscribed in the support ball, so its half-width is the radius over sqrt(3).
    """

    brings = ("sdv-frame", "conv3d")
    radius = 0.15 * math.sqrt(3)

    class Config(Representation.Config):
        side: int = Field(8, ge=2, le=256, description="in cells")
        sigma: float = Field(
            0.875, ge=0.2, le=8, description="of the Gaussian, in cells; it is cut off at three times this"
        )

    config: Config

    @classmethod
    def gives(cls, config: Config) -> Port:
        return Port(Layout.VOLUME, (1, *[config.side] * 3))

    def forward(self, patches: Patches) -> Tensor:
        side, sigma, device = self.config.side, self.config.sigma, patches.device
        near, grids = patches.within(device=device), zeros((len(patches), side**3), device=device)
        given, room = (near.offsets, near.starts, near.counts, side, sigma), near.longest + 2 * _RUN
        sorting = Scratch((3, room)), Scratch((room,), np.int64), Scratch((side + 2 * int(3 * sigma) + 4,), np.int64)
        sums = Scratch((3, side, room)), Scratch((3, side, room)), Scratch((room,)), Scratch((room,))
        launch(_grids, len(patches), *given, grids, *sorting, *sums, grain=16, device=device, warp=True)
        return torch.as_tensor(grids).view(-1, 1, side, side, side)

    def supported(self, patches: Patches) -> Tensor:
        return torch.as_tensor(patches.within(device=patches.device).counts >= MIN_POINTS)


@kernel
def _grids(
    first: int,
    last: int,
    offsets: Floats,
    starts: Indices,
    counts: Indices,
    side: int,
    sigma: float,
    grids: Floats,
    positions: Floats,
    bands: Indices,
    edges: Indices,
    squares: Floats,
    weights: Floats,
    slack: Floats,
    row_weights: Floats,
) -> None:
    """Each cell sums over a band of the points sorted along y. That vectorises, where splatting each point does not."""
    cutoff, fall, zero = 3 * sigma, np.float32(-0.5 / sigma**2), np.float32(0)
    margin, limit = int(cutoff) + 1, np.float32(cutoff**2)
    for k in range(first, last):
        if lane() == 0:
            own = offsets[:, starts[k] : starts[k] + counts[k]]
            _sort_along_y(own, side, cutoff, positions, bands[: counts[k]], edges)
        sync_lanes()
        count = edges[-1]
        for axis in range(3):
            for cell in range(side):
                for i in lanes(np.uint64(_padded(count) + _RUN)):
                    square = (np.float32(cell) - positions[axis, i]) ** 2
                    squares[axis, cell, i], weights[axis, cell, i] = square, _exp(fall * square)
        grid = grids[k]
        for y in range(side):
            sync_lanes()
            low, high = np.uint64(edges[y]), np.uint64(edges[y] + _padded(edges[y + 2 * margin] - edges[y]))
            for z in range(side):
                in_row = 0
                for i in lanes(low, high):
                    slack[i] = limit - squares[2, z, i] - squares[1, y, i]
                    row_weights[i] = weights[2, z, i] * weights[1, y, i]
                    in_row += slack[i] > 0
                for x in range(side if lane_sum(in_row) else 0):
                    total, hits = zero, zero
                    for i in lanes(low, high):
                        hit = squares[0, x, i] < slack[i]
                        total += row_weights[i] * weights[0, x, i] if hit else zero
                        hits += np.float32(hit)
                    grid[(z * side + y) * side + x] = lane_sum(total) / max(lane_sum(hits), np.float32(1))
        sync_lanes()
        grids[k, -1] = 0  # as in the authors' grids
        sync_lanes()
        _scale_to(grids[k], 1.0 * (counts[k] >= MIN_POINTS))


@kernel
def _scale_to(cells: Floats, wanted: float) -> None:
    total = np.float32(0)
    for cell in lanes(len(cells)):
        total += cells[cell]
    factor = np.float32(wanted / max(float(lane_sum(total)), 1e-30))
    for cell in lanes(len(cells)):
        cells[cell] *= factor


@kernel
def _sort_along_y(offsets: Floats, side: int, cutoff: float, positions: Floats, bands: Indices, edges: Indices) -> None:
    """Fill `positions` with the points that reach a cell, measured in cells, and then with padding.

    Those from `edges[b]` on have y >= b - margin, where the margin is the first whole number above `cutoff`. The
    last edge is their number.
    """
    scale, middle, margin = side * math.sqrt(3) / 2, (side - 1) / 2, int(cutoff) + 1
    edges[:] = 0
    for i in range(len(bands)):
        extent = max(abs(offsets[0, i]), abs(offsets[1, i]), abs(offsets[2, i]))
        used = extent > COINCIDENT and extent * scale < middle + cutoff
        bands[i] = int(offsets[1, i] * scale + middle + margin) if used else len(edges) - 1
        edges[bands[i]] += 1
    for band in range(1, len(edges)):
        edges[band] += edges[band - 1]
    for i in range(len(bands)):
        edges[bands[i]] -= 1
        for axis in range(3):
            positions[axis, edges[bands[i]]] = offsets[axis, i] * scale + middle
    positions[:, edges[-1] : edges[-1] + 2 * _RUN] = _FAR_AWAY


@kernel
def _padded(count: int) -> int:
    return (count + _RUN - 1) // _RUN * _RUN


@kernel
def _exp(power: Any) -> Any:
    """exp on [-8, 0] in float32, as a short series squared four times. The library's own does not vectorise."""
    small, value = max(power, np.float32(-8)) / np.float32(16), np.float32(1)
    for term in range(6, 0, -1):
        value = np.float32(1) + value * small / np.float32(term)
    for _ in range(4):
        value *= value
    return value
