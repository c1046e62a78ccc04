"""Correlation on the sphere and on SO(3), and batch norm, all on spectra of shape (coefficients, K, channels)."""

import math
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from desc3d.compute import matmul
from desc3d.harmonics import Tables, grid_angles, spectrum_size, wigner

Support = Literal["near", "equatorial"]


def support_rotations(support: Support, bandwidth: int, on_sphere: bool) -> NDArray[np.float64]:
    """(G, 3) angles beta, alpha, gamma at which a filter has weights. Near rings are one grid step apart."""
    if support == "equatorial":
        return np.array([(np.pi / 2, alpha, 0) for alpha in grid_angles(bandwidth)[1]])
    rings = np.arange(1, 4) * np.pi / max(bandwidth, 4)
    twists = np.linspace(-2 * np.pi, 2 * np.pi, 1 if on_sphere else 8)
    return np.array([(b, a, twist - a) for b in rings for a in np.arange(8) * np.pi / 4 for twist in twists])


class Correlation(Tables):
    """y_o(R) = bias_o + scale * sum over i, k of weight[i, o, k] h_i(R g_k), for degrees below `bandwidth`.

    In the spectrum that is one matrix product for each degree. A sphere signal is the case in which each
    degree has a single column.
    """

    basis: Tensor

    def __init__(
        self,
        channels: tuple[int, int],
        bandwidths: tuple[int, int],
        rotations: NDArray[np.float64],
        on_sphere: bool,
    ) -> None:
        """`channels` and `bandwidths` are (in, out); `rotations` are as `support_rotations` gives them."""
        super().__init__()
        before, after = bandwidths
        terms = len(rotations) * channels[0]
        if on_sphere:
            scale = 2 * after / math.sqrt(terms * after**4 / before**2)
        else:
            scale = 1 / math.sqrt(terms * after**3 / before**3)
        self.bandwidth = after
        # For each degree that both sides have, the columns that come in and go out.
        self.widths = [(1 if on_sphere else width, width) for width in range(1, 2 * min(bandwidths), 2)]
        self.weight = nn.Parameter(torch.empty(*channels, len(rotations)).uniform_(-1, 1))
        self.bias = nn.Parameter(torch.zeros(channels[1]))
        beta, alpha, gamma = rotations.T
        matrices = [wigner(degree, alpha, beta, gamma).T for degree in range(len(self.widths))]
        columns = [matrix[len(matrix) // 2] if on_sphere else matrix for matrix in matrices]
        self.keep("basis", scale * np.concatenate([each.reshape(-1, len(rotations)) for each in columns]))
        self._cached: tuple[Tensor, list[Tensor]] | None = None

    def filters(self) -> list[Tensor]:
        """For each degree, the matrix from (column, channel) to (column, channel). Kept between inferences."""
        if torch.compiler.is_compiling():
            return self._build_filters()
        if torch.is_grad_enabled():
            self._cached = None
            return self._build_filters()
        cached = self._cached
        if not (cached and cached[0].device == self.weight.device and cached[0].equal(self.weight)):
            cached = self._cached = self.weight.detach().clone(), self._build_filters()
        return cached[1]

    def _build_filters(self) -> list[Tensor]:
        inputs, outputs, _ = self.weight.shape
        weight = self.weight.flatten(0, 1).T
        blocks = self.basis.split([narrow * wide for narrow, wide in self.widths])
        return [
            matmul(block, weight).view(*widths, inputs, outputs).transpose(1, 2).reshape(-1, widths[1] * outputs)
            for block, widths in zip(blocks, self.widths, strict=True)
        ]

    def forward(self, spectrum: Tensor) -> Tensor:
        _, count, _ = spectrum.shape
        rows: list[Tensor] = []
        blocks = spectrum.split([narrow * wide for narrow, wide in self.widths])
        for block, matrix, (narrow, wide) in zip(blocks, self.filters(), self.widths, strict=True):
            stacked = block.unflatten(0, (wide, narrow)).transpose(1, 2).reshape(wide * count, -1)
            rows += matmul(stacked, matrix).view(wide, count, wide, -1).transpose(1, 2).unbind()
        rows[0] = rows[0] + self.bias
        higher = spectrum_size(self.bandwidth) - spectrum_size(len(self.widths))
        return torch.cat([*rows, rows[0].new_zeros(higher, *rows[0].shape[1:])])


class SpectralNorm(nn.BatchNorm1d):
    """Batch norm over all rotations. The mean is coefficient 0, and Parseval's identity gives the variance."""

    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def forward(self, spectrum: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        if self.training:
            mean = spectrum[0].mean(0)
            energy = torch.linalg.vecdot(spectrum.flatten(1), spectrum.flatten(1), dim=0)
            variance = (energy.view(spectrum.shape[1:]).mean(0) - mean**2).clamp(min=0)
            self.running_mean.lerp_(mean.detach(), self.momentum)
            self.running_var.lerp_(variance.detach(), self.momentum)
        scale = self.weight * torch.rsqrt(variance + self.eps)
        normalised = spectrum * scale
        normalised[0] += self.bias - mean * scale
        return normalised
