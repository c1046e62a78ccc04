"""Self-orientation (Spezialetti et al. 2019): the peak of a code on SO(3) is a frame."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from desc3d.harmonics import SO3Transform, Tables, generators, grid_rotations, rotate_spectrum
from desc3d.interfaces import Orienter, Wiring

# The longest step of the ascent, in radians.
_MAX_STEP = 0.7


class SelfOrientation(Orienter):
    """The rotation at which the code's first channel peaks. It needs no normals."""

    brings = ("s2cnn",)
    uses = "code"

    class Config(Orienter.Config):
        cells: int = Field(
            1,
            ge=1,
            le=512,
            description="start where this many of the largest cells are densest; the paper's rule",
        )
        bandwidth: int | None = Field(None, ge=2, le=32, description="of a finer grid to search than the code's")
        ascent: int = Field(4, ge=0, le=64, description="Newton steps from the chosen cell to the true peak")

    config: Config

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.bandwidth = self.given.bandwidth
        grid = max(config.bandwidth or 0, self.bandwidth)
        self.search = SO3Transform(self.bandwidth, grid)
        self.tables = Tables()
        self.tables.keep("rotations", grid_rotations(grid).reshape(-1, 3, 3))
        self.tables.keep("derivatives", _derivatives(self.bandwidth))

    def from_code(self, spectrum: Tensor) -> tuple[Tensor, Tensor]:
        first = spectrum[:, :, 0]
        with torch.no_grad():
            frames = self.tables.get_buffer("rotations")[self._densest_cell(self.search.synthesise(first))]
            for _ in range(self.config.ascent - 1):
                frames = self._ascend(first, frames)
        # At the peak, the gradient of one more step is that of the peak itself, so a loss can move it.
        if self.config.ascent:
            frames = self._ascend(first, frames)
        return frames, first[1:].any(0)

    def _densest_cell(self, grid: Tensor) -> Tensor:
        """Of the largest cells, the one with most of them in its 3x3x3 block; then the block with the largest."""
        side = grid.shape[-1]
        count = min(self.config.cells, side**3)
        cells = grid.flatten(1).topk(count).indices
        beta, alpha, gamma = ((x[:, :, None] - x[:, None]) for x in (cells // side**2, cells // side, cells))
        adjacent = (beta.abs() <= 1) & ((alpha + 1) % side <= 2) & ((gamma + 1) % side <= 2)
        rank_of_largest = adjacent.byte().argmax(2)
        return cells.gather(1, (adjacent.sum(2) * count - rank_of_largest).argmax(1, keepdim=True))[:, 0]

    def _ascend(self, spectrum: Tensor, frames: Tensor) -> Tensor:
        """One Newton step, damped so that it always climbs."""
        local = rotate_spectrum(spectrum, frames, self.bandwidth)[..., 0] @ self.tables.get_buffer("derivatives")
        slope, curvature = local[:, :3], -local[:, 3:].unflatten(1, (3, 3))
        with torch.no_grad():
            eigenvalues = torch.linalg.eigvalsh(curvature)
            floor = slope.norm(dim=1) / _MAX_STEP + 0.02 * eigenvalues[:, 2].abs() + 1e-12
            damping = (floor - eigenvalues[:, 0]).clamp(min=0)
        identity = torch.eye(3, device=frames.device)
        half = torch.linalg.solve(curvature + damping[:, None, None] * identity, slope) / 2
        skew = torch.linalg.cross(identity.expand_as(frames), half[:, None].expand_as(frames))
        # Cayley's formula: exactly a rotation, and the exponential to second order.
        rotation: Tensor = identity + 2 * (skew + skew @ skew) / (1 + half.square().sum(1))[:, None, None]
        return frames @ rotation


def _derivatives(bandwidth: int) -> "np.typing.NDArray[np.float64]":
    """(coefficients, 3 + 9): from a spectrum to its function's gradient and Hessian at the identity."""
    blocks = []
    for degree in range(bandwidth):
        first = generators(degree)
        second = (first[:, None] @ first + first @ first[:, None]) / 2
        blocks.append(np.sqrt(2 * degree + 1) * np.concatenate([first.reshape(3, -1), second.reshape(9, -1)]).T)
    return np.concatenate(blocks)
