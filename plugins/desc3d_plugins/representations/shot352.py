"""The SHOT descriptor (Tombari et al. 2010), with PCL's order of cells and its interpolation."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from desc3d.compute import accumulate, kernel, lanes, launch, zeros
from desc3d.geometry import Floats, Indices, Patches
from desc3d.interfaces import Flow, Layout, Port, Representation, Wiring
from desc3d_plugins._shared.angles import angle_of
from desc3d_plugins._shared.supports import COINCIDENT

_SECTORS, _STEPS = 8, 10
_SHAPE = _SECTORS, 2, 2, _STEPS + 1


class Shot352(Representation):
    """(352,), of unit length: in 8 sectors x 2 shells x 2 halves, 11 bins of the normals' slope. It has no weights."""

    brings = ("shot",)
    radius = 0.3

    @classmethod
    def gives(cls, config: Any) -> Port:
        return Port(Layout.VECTOR, (math.prod(_SHAPE),))

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        flow.port("frames")
        return super().wire(config, flow)

    def forward(self, patches: Patches) -> Tensor:
        near, histograms = patches.within(device=patches.device), zeros((len(patches), *_SHAPE), device=patches.device)
        given = near.offsets, near.index, near.starts, near.counts, patches.scan.normals, patches.frames
        launch(_histograms, len(patches), *given, histograms, device=patches.device, warp=True)
        return normalize(torch.as_tensor(histograms).flatten(1))


@kernel
def _histograms(
    first: int,
    last: int,
    offsets: Floats,
    index: NDArray[np.uint32],
    starts: Indices,
    counts: Indices,
    normals: Floats,
    frames: Floats,
    histograms: Floats,
) -> None:
    """Along each of the four axes, a point shares a weight of 1 between its own cell and the next nearest."""
    half, one, per_radian = np.float32(0.5), np.float32(1), np.float32(2 / math.pi)
    for k in range(first, last):
        cells, frame = histograms[k], frames[k]
        for i in lanes(starts[k], starts[k] + counts[k]):
            x, y, z, point = offsets[0, i], offsets[1, i], offsets[2, i], index[i]
            across = np.float32(math.sqrt(x * x + y * y))
            distance = np.float32(math.sqrt(across * across + z * z))
            if distance < COINCIDENT:
                continue
            cosine = normals[point, 0] * frame[0, 2] + normals[point, 1] * frame[1, 2] + normals[point, 2] * frame[2, 2]
            sector, next_sector, to_sector = _cells(angle_of(-y, -x) * (per_radian + per_radian), _SECTORS)
            shell, next_shell, to_shell = _cells(distance + distance, 2)
            side, next_side, to_side = _cells(angle_of(across, -z) * per_radian, 2)
            step, next_step, to_step = _cells((one + cosine) * np.float32(_STEPS / 2) + half, _STEPS + 1)
            accumulate(cells, (sector, shell, side, step), np.float32(4) - to_sector - to_shell - to_side - to_step)
            accumulate(cells, (next_sector % _SECTORS, shell, side, step), to_sector)
            accumulate(cells, (sector, shell, side, next_step % _STEPS), to_step)  # PCL gives the last bin no share
            accumulate(cells, (sector, 1 - shell, side, step), to_shell * np.float32(next_shell == 1 - shell))
            accumulate(cells, (sector, shell, 1 - side, step), to_side * np.float32(next_side == 1 - side))


@kernel
def _cells(position: Any, count: int) -> tuple[int, int, Any]:
    """Of `count` unit cells: the position's; the next nearest, perhaps outside; and how far it lies towards that."""
    own = min(int(position), count - 1)
    offset = position - np.float32(own) - np.float32(0.5)
    return own, own + 2 * int(offset > 0) - 1, abs(offset)
