"""The patch as a signal on concentric spheres."""

import math
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from desc3d.compute import Scratch, accumulate, empty, fill, kernel, lane_sum, lanes, launch, sync_lanes, zeros
from desc3d.geometry import Floats, Indices, Patches
from desc3d.harmonics import grid_angles, row_weights
from desc3d.interfaces import Layout, Port, Representation
from desc3d_plugins._shared.angles import angle_of

# Offsets shorter than this, in support radii, are the keypoint itself.
_COINCIDENT = np.float32(1e-6)
_HALF = np.float32(0.5)


class Spherical(Representation):
    """(shells, 2b, 2b): how densely points lie in each direction, at each distance."""

    brings = ("s2cnn", "flare")
    radius = 0.3
    tiny = {"bandwidth": 6}

    class Config(Representation.Config):
        bandwidth: int = Field(8, ge=2, le=1024, description="the grid has twice as many rows and columns")
        shells: int = Field(8, ge=1, le=4096)
        rule: Literal["smooth", "density", "compass"] = Field(
            "smooth",
            description="density counts points in cells; smooth shares each among the 8 nearest;"
            " compass is the mean radial weight of Spezialetti et al. 2020",
        )

    config: Config

    @classmethod
    def gives(cls, config: Config) -> Port:
        return Port(Layout.SPHERE, (config.shells, 2 * config.bandwidth, 2 * config.bandwidth), turns=True)

    def forward(self, patches: Patches) -> Tensor:
        bandwidth, shells, count, device = self.config.bandwidth, self.config.shells, len(patches), patches.device
        near, shape = patches.within(device=device), self.gives(self.config).shape
        signal, cells = zeros((count, *shape), device=device), empty(near.offsets.shape, device=device)
        packed = near.starts, near.counts, cells
        launch(_to_cells, count, near.offsets, *packed, shells, bandwidth, device=device, warp=True)
        if self.config.rule == "compass":
            windows = 0.5 / np.sin(grid_angles(bandwidth)[0])
            launch(_compass, count, *packed, windows, signal, Scratch(shape, np.int32), device=device)
        else:
            cell_weights = (row_weights(bandwidth) / (2 * bandwidth)).astype(np.float32)
            # One spare cell at each end of each axis spares the inner loop every border test.
            padded = Scratch((math.prod(size + 2 for size in shape),))
            launch(
                _density,
                count,
                *packed,
                self.config.rule == "smooth",
                cell_weights,
                signal,
                padded,
                device=device,
                warp=True,
            )
        return torch.as_tensor(signal)


@kernel
def _to_cells(
    first: int,
    last: int,
    offsets: Floats,
    starts: Indices,
    counts: Indices,
    cells: Floats,
    shells: int,
    b: int,
) -> None:
    """Each offset's distance, beta and alpha, measured in cells. The keypoint itself gets distance -1."""
    per_radian, per_radius = np.float32(b / math.pi), np.float32(shells)
    for k in range(first, last):
        own = slice(starts[k], starts[k] + counts[k])
        xs, ys, zs = offsets[0, own], offsets[1, own], offsets[2, own]
        distances, rows, columns = cells[0, own], cells[1, own], cells[2, own]
        for i in lanes(len(xs)):
            x, y, z = xs[i], ys[i], zs[i]
            distance = np.float32(math.sqrt(x * x + y * y + z * z))
            distances[i] = distance * per_radius if distance > _COINCIDENT else np.float32(-1)
            rows[i] = angle_of(np.float32(math.sqrt(x * x + y * y)), z) * (per_radian + per_radian)
            columns[i] = angle_of(y, x) * per_radian


@kernel
def _density(
    first: int,
    last: int,
    starts: Indices,
    counts: Indices,
    cells: Floats,
    smooth: bool,
    cell_weights: Floats,
    signal: Floats,
    flat: Floats,
) -> None:
    _, shells, side, _ = signal.shape
    to_row, to_shell, to_column = np.uint64(side + 2), np.uint64((side + 2) ** 2), np.uint64(1)
    for k in range(first, last):
        fill(flat, 0)
        total = 0
        for i in lanes(np.uint64(starts[k]), np.uint64(starts[k] + counts[k])):
            if cells[0, i] < 0:
                continue
            total += 1
            shell, row, column = cells[0, i] + _HALF, cells[1, i] + _HALF, cells[2, i]
            if not smooth:
                accumulate(flat, _cell(int(shell + _HALF), int(row + _HALF), int(column + _HALF), side), np.float32(1))
                continue
            s, j, a = np.uint32(shell), np.uint32(row), np.uint32(column)
            outer, lower, right = shell - np.float32(s), row - np.float32(j), column - np.float32(a)
            corner = s * to_shell + j * to_row + a
            for at, share in ((corner, np.float32(1) - outer), (corner + to_shell, outer)):
                for cell, part in ((at, share - share * lower), (at + to_row, share * lower)):
                    accumulate(flat, cell, part - part * right)
                    accumulate(flat, cell + to_column, part * right)
        _fold_borders(flat, shells, side)
        _normalise(flat, max(lane_sum(total), 1), cell_weights, signal[k])


@kernel
def _cell(shell: int, row: int, column: int, side: int) -> np.uint64:
    """Its place in the flat, padded grid. A GPU kernel cannot reshape."""
    return np.uint64((shell * (side + 2) + row) * (side + 2) + column)


@kernel
def _normalise(padded: Floats, total: int, cell_weights: Floats, signal: Floats) -> None:
    shells, side, _ = signal.shape
    for s in range(shells):
        for j in range(side):
            scale = np.float32(1) / (np.float32(total) * cell_weights[j])
            for a in lanes(side):
                signal[s, j, a] = padded[_cell(s + 1, j + 1, a, side)] * scale


@kernel
def _fold_borders(padded: Floats, shells: int, side: int) -> None:
    """Shells end, rows continue across the pole, and columns wrap."""
    sync_lanes()
    for j in range(side + 2):
        for a in lanes(side + 2):
            padded[_cell(1, j, a, side)] += padded[_cell(0, j, a, side)]
            padded[_cell(shells, j, a, side)] += padded[_cell(shells + 1, j, a, side)]
    sync_lanes()
    for s in range(1, shells + 1):
        for j in lanes(side + 2):
            padded[_cell(s, j, 0, side)] += padded[_cell(s, j, side, side)]
            padded[_cell(s, j, 1, side)] += padded[_cell(s, j, side + 1, side)]
        sync_lanes()
        for a in lanes(side):
            opposite = a + side // 2 if a < side // 2 else a - side // 2
            padded[_cell(s, 1, opposite, side)] += padded[_cell(s, 0, a, side)]
            padded[_cell(s, side, opposite, side)] += padded[_cell(s, side + 1, a, side)]
    sync_lanes()


@kernel
def _compass(
    first: int,
    last: int,
    starts: Indices,
    counts: Indices,
    cells: Floats,
    windows: Floats,
    signal: Floats,
    hits: Indices,
) -> None:
    _, shells, side, _ = signal.shape
    for k in range(first, last):
        hits[:] = 0
        for i in range(starts[k], starts[k] + counts[k]):
            distance, azimuth = cells[0, i], cells[2, i]
            row = min(int(cells[1, i] + 0.5), side - 1)
            width = windows[row]
            for column in range(max(int(azimuth - width), 0), min(int(azimuth + width) + 1, side)):
                end = int(column + width + 0.5)
                if max(0, column - width) < azimuth < column + width and (azimuth < end - 0.5 or end >= side):
                    for shell in range(shells):
                        if abs(distance - shell - 1) < 1:
                            signal[k, shell, row, column] += 1 - abs(distance - shell - 1)
                            hits[shell, row, column] += 1
        for shell in range(shells):
            for row in range(side):
                for column in range(side):
                    signal[k, shell, row, column] /= max(hits[shell, row, column], 1)
