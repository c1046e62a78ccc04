"""Fourier transforms on the sphere and on SO(3), in a real orthonormal basis.

A spectrum is (coefficients, signals): degree after degree, each an [m, n] block read row by row. On the
sphere a block has the one column n = 0. With the signals last, every step is a plain matrix product.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from desc3d.compute import Operation, large_empty, matmul
from desc3d.harmonics.rotations import (
    Array,
    about_y,
    grid_angles,
    on_sphere,
    row_weights,
    wigner,
    wigner_matrices,
)

# Up to here one dense matrix beats three separable steps, whose products are too thin to be fast.
_DENSE_BANDWIDTH = 7


def spectrum_size(bandwidth: int) -> int:
    """The number of SO(3) coefficients of degree below `bandwidth`."""
    return bandwidth * (4 * bandwidth**2 - 1) // 3


def split_degrees(spectrum: Tensor, bandwidth: int) -> list[Tensor]:
    """An SO(3) spectrum's (2l+1, 2l+1, signals) blocks."""
    widths = range(1, 2 * bandwidth, 2)
    blocks = spectrum.split([width**2 for width in widths])
    return [block.unflatten(0, (width, width)) for block, width in zip(blocks, widths, strict=True)]


def rotate_spectrum(spectrum: Tensor, frames: Tensor, bandwidth: int) -> Tensor:
    """The spectrum of c(R) = h(F R), for (coefficients, K x channels) and (K, 3, 3) frames F.

    Returns (K, coefficients, channels).
    """
    count = frames.shape[0]
    rotated = []
    blocks = split_degrees(spectrum, bandwidth)
    for block, matrix in zip(blocks, wigner_matrices(frames, bandwidth), strict=True):
        rows = block.unflatten(2, (count, -1)).permute(2, 0, 1, 3).flatten(2)
        rotated.append((matrix.mT @ rows).view(count, len(block) ** 2, -1))
    return torch.cat(rotated, 1)


class Tables(nn.Module):
    """A module with constant tables, which follow it across devices but are not saved with its weights."""

    def keep(self, name: str, table: Array) -> None:
        self.register_buffer(name, torch.as_tensor(np.array(table, np.float32, order="C")), persistent=False)


class SphereTransform(Tables):
    """Sphere signals on the grid of `grid_bandwidth` to their degrees below `bandwidth`."""

    analysis: Tensor

    def __init__(self, bandwidth: int, grid_bandwidth: int) -> None:
        super().__init__()
        basis = [np.sqrt(2 * degree + 1) * on_sphere(degree, grid_bandwidth) for degree in range(bandwidth)]
        weights = row_weights(grid_bandwidth)[:, None, None] / (2 * grid_bandwidth)
        self.keep("analysis", (np.concatenate(basis, -1) * weights).reshape(-1, bandwidth**2).T)

    def analyse(self, signals: Tensor) -> Tensor:
        """(signals, beta, alpha) -> (bandwidth^2, signals)."""
        return matmul(self.analysis, signals.flatten(1).T)


class SO3Transform(Tables):
    """Between spectra of degree below `bandwidth` and the SO(3) grid of `grid_bandwidth`.

    A real Wigner function is a(beta) t_m(alpha) t_n(gamma) + b(beta) t_-m(alpha) t_-n(gamma), with t a
    sine or cosine. So a transform is one product along beta for each pair of orders, giving `planes`
    (m, n, beta, signals), then one along alpha and one along gamma.
    """

    rows: Tensor
    along_beta: Tensor
    along_alpha: Tensor
    along_gamma: Tensor
    weights: Tensor
    synthesis: Tensor
    analysis: Tensor

    def __init__(self, bandwidth: int, grid_bandwidth: int | None = None) -> None:
        super().__init__()
        self.bandwidth = bandwidth
        self.side = 2 * (grid_bandwidth or bandwidth)
        self.dense = self.side <= 2 * _DENSE_BANDWIDTH
        weights = row_weights(self.side // 2) / self.side**2
        if self.dense:
            basis = sampled_basis(bandwidth, self.side // 2)
            self.keep("synthesis", basis.reshape(self.side**3, -1))
            self.keep("analysis", (basis * weights[:, None, None, None]).reshape(self.side**3, -1).T)
            return
        along_beta, rows = _beta_step(bandwidth, self.side // 2)
        along_alpha, along_gamma = _azimuth_steps(bandwidth, self.side // 2)
        self.keep("along_beta", along_beta)
        self.keep("along_alpha", along_alpha)
        self.keep("along_gamma", along_gamma)
        self.keep("weights", weights)
        self.register_buffer("rows", torch.tensor(rows), persistent=False)

    def synthesise(self, spectrum: Tensor) -> Tensor:
        """(coefficients, signals) -> (signals, beta, alpha, gamma)."""
        if self.dense:
            return matmul(spectrum.T, self.synthesis.T).view(-1, *[self.side] * 3)
        return _Linear.call(spectrum, self._sample, self._project)

    def analyse(self, signals: Tensor) -> Tensor:
        """(signals, beta, alpha, gamma) -> (coefficients, signals)."""
        if self.dense:
            return matmul(self.analysis, signals.flatten(1).T)
        return _Linear.call(signals * self.weights[:, None, None], self._project, self._sample)

    def _sample(self, spectrum: Tensor) -> Tensor:
        return self.to_grid(self.to_planes(spectrum)).view(*[self.side] * 3, -1).permute(3, 2, 1, 0)

    def _project(self, signals: Tensor) -> Tensor:
        return self.from_planes(self.from_grid(signals.permute(3, 2, 1, 0).reshape(self.side, -1)))

    def to_planes(self, spectrum: Tensor) -> Tensor:
        """(coefficients, signals) -> (m, n, beta x signals). Like the three below, it is outside autograd."""
        orders, signals = 2 * self.bandwidth - 1, spectrum.shape[1]
        planes = large_empty(spectrum, orders, self.bandwidth, 2 * self.side, signals)
        for n, (table, rows) in enumerate(self._orders()):
            # Slots that no coefficient fills read row 0, and meet zeros in the table.
            planes[:, n] = table @ spectrum.index_select(0, rows.clamp(min=0)).view(orders, -1, signals)
        return planes.view(orders, 2 * self.bandwidth, -1)

    def from_planes(self, planes: Tensor) -> Tensor:
        """The transpose of `to_planes`."""
        planes = planes.reshape(len(planes), self.bandwidth, 2 * self.side, -1)
        # Those slots, numbered -1, land in a spare last row.
        spectrum = large_empty(planes, spectrum_size(self.bandwidth) + 1, planes.shape[3])
        for n, (table, rows) in enumerate(self._orders()):
            spectrum.index_copy_(0, rows % len(spectrum), (table.mT @ planes[:, n]).flatten(0, 1))
        return spectrum[:-1]

    def _orders(self) -> Iterator[tuple[Tensor, Tensor]]:
        """For each n, its table and its coefficients' rows. Degrees below n have no such order."""
        for n in range(self.bandwidth):
            yield self.along_beta[n, :, 2 * n :].mT, self.rows[n, :, 2 * n :].flatten()

    def to_grid(self, planes: Tensor, relu: bool = False) -> Tensor:
        """(m, n, columns) -> (gamma, alpha x columns)."""
        return matmul(self.along_gamma, (self.along_alpha @ planes.transpose(0, 1)).flatten(1), relu)

    def from_grid(self, grid: Tensor) -> Tensor:
        """The transpose of `to_grid`."""
        rings = matmul(self.along_gamma.T, grid).view(2 * self.bandwidth, self.side, -1)
        return (self.along_alpha.mT @ rings).transpose(0, 1)


class _Linear(Operation):
    """A linear map, whose gradient is its given transpose."""

    @staticmethod
    def forward(ctx: Any, given: Tensor, forwards: Callable[[Tensor], Tensor], transpose: Any) -> Tensor:
        ctx.transpose = transpose
        return forwards(given)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient), None, None


@cache
def sampled_basis(bandwidth: int, grid_bandwidth: int) -> Array:
    """(beta, alpha, gamma, coefficients)."""
    beta, azimuth = grid_angles(grid_bandwidth)
    blocks = [
        np.sqrt(2 * degree + 1) * wigner(degree, azimuth[:, None], beta[:, None, None], azimuth)
        for degree in range(bandwidth)
    ]
    return np.concatenate([block.reshape(*block.shape[:3], -1) for block in blocks], -1)


@lru_cache(maxsize=2)
def _beta_step(bandwidth: int, grid_bandwidth: int) -> tuple[Array, Array]:
    """The (n, m, slots, 2 beta) table, and the (n, m, slots) row of the spectrum that fills each slot, or -1.

    Pair (m, n >= 0) has slots for the coefficients [m, n] and [-m, -n] of each degree. It gives the weights of
    t_m(alpha) cos(n gamma) and of t_-m(alpha) sin(n gamma).
    """
    beta, _ = grid_angles(grid_bandwidth)
    rows = np.full((bandwidth, 2 * bandwidth - 1, 2 * bandwidth), -1)
    table = np.zeros((*rows.shape, 2, len(beta)))
    for degree in range(bandwidth):
        d = np.sqrt(2 * degree + 1) * about_y(degree, beta).transpose(1, 2, 0)
        m, n = np.meshgrid(*[np.arange(-degree, degree + 1)] * 2, indexing="ij")
        cosine = d[degree + abs(m), degree + abs(n)]
        sine = d[degree - abs(m), degree - abs(n)] * (m * n != 0)[..., None]
        # D[m, n] = own t_m(alpha) t_n(gamma) + mirrored t_-m(alpha) t_-n(gamma)
        row_is_sine, column_is_sine = (m < 0)[..., None], (n < 0)[..., None]
        own = np.where(column_is_sine, -cosine, cosine)
        mirrored = np.where(row_is_sine, sine, -sine)
        half = (n < 0).astype(int)
        pair = np.where(n < 0, -m, m) + bandwidth - 1
        slot = abs(n), pair, 2 * degree + half
        table[*slot, half], table[*slot, 1 - half] = own, mirrored
        rows[slot] = spectrum_size(degree) + np.arange(m.size).reshape(m.shape)
    return table.reshape(*rows.shape, -1), rows


def _azimuth_steps(bandwidth: int, grid_bandwidth: int) -> tuple[Array, Array]:
    """(2b, alpha, 2b-1) and (gamma, 2b). The 2b runs over cos 0, sin 0, cos 1, sin 1, ... of gamma."""
    _, azimuth = grid_angles(grid_bandwidth)
    orders = np.arange(1 - bandwidth, bandwidth)
    waves = np.where(orders >= 0, np.cos(azimuth[:, None] * orders), np.sin(azimuth[:, None] * -orders))
    phase = azimuth[:, None] * np.arange(bandwidth)
    along_gamma = np.stack([np.cos(phase), np.sin(phase)], -1).reshape(len(azimuth), -1)
    return np.stack([waves, waves[:, ::-1]] * bandwidth), along_gamma
