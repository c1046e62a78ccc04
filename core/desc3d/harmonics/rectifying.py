"""ReLU on the SO(3) grid, from spectrum to spectrum. It is most of a spherical CNN's work."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desc3d.compute import Operation, kernel, large_empty, matmul, takes_cpu_path
from desc3d.harmonics.rotations import row_weights
from desc3d.harmonics.transforms import SO3Transform, Tables, sampled_basis

# Grid values rectified at a time, so that they stay in the CPU's cache.
_TILE = 2**19


class Rectifier(Tables):
    """Takes a spectrum of `bandwidth` to a grid, applies ReLU, and returns the degrees below `kept`.

    ReLU makes higher degrees, which fold back and spoil equivariance; less so on a `grid` of a higher bandwidth.
    """

    def __init__(self, bandwidth: int, kept: int, grid: int) -> None:
        super().__init__()
        self.source, self.target = SO3Transform(bandwidth, grid), SO3Transform(kept, grid)
        if self.source.dense:
            self.quarters = _Quarters(bandwidth, grid), _Quarters(kept, grid)

    def forward(self, spectrum: Tensor) -> Tensor:
        """(coefficients, signals) -> (kept coefficients, signals)."""
        source, target = self.source, self.target
        if not (source.dense or torch.compiler.is_compiling()):
            return _RectifiedPlanes.call(spectrum, source, target)
        if takes_cpu_path(spectrum):
            return _RectifiedQuarters.call(spectrum, *self.quarters)
        return target.analyse(source.synthesise(spectrum).relu())


class _Quarters:
    """A half turn in alpha or gamma only flips the signs of the odd orders m or n.

    So each of the four parities of (m, n) needs sampling on a quarter of the grid only, and sums and
    differences of the four give the whole: a quarter of the dense transform's arithmetic.
    """

    def __init__(self, bandwidth: int, grid: int) -> None:
        orders = [np.arange(-degree, degree + 1) % 2 for degree in range(bandwidth)]
        parities = np.concatenate([(2 * odd[:, None] + odd).ravel() for odd in orders])
        basis = sampled_basis(bandwidth, grid)[:, :grid, :grid]
        weighted = basis * row_weights(grid)[:, None, None, None] / (2 * grid) ** 2
        rows = [np.flatnonzero(parities == parity) for parity in range(4)]
        self.rows = [torch.from_numpy(own) for own in rows]
        self.plain, self.weighted = (
            [torch.from_numpy(table[..., own].reshape(-1, len(own)).astype(np.float32, order="C")) for own in rows]
            for table in (basis, weighted)
        )
        self.plain_back = [table.T.contiguous() for table in self.plain]
        self.weighted_back = [table.T.contiguous() for table in self.weighted]


class _RectifiedQuarters(Operation):
    @staticmethod
    def forward(ctx: Any, spectrum: Tensor, source: _Quarters, target: _Quarters) -> Tensor:
        ctx.quarters, ctx.signs = (source, target), []
        return _through_grid(spectrum, source.rows, source.plain, target.rows, target.weighted_back, ctx.signs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        source, target = ctx.quarters
        steps = target.rows, target.weighted, source.rows, source.plain_back
        return _through_grid(gradient, *steps, ctx.signs), None, None


def _through_grid(
    spectrum: Tensor,
    rows: list[Tensor],
    onto: list[Tensor],
    result_rows: list[Tensor],
    back: list[Tensor],
    signs: list[NDArray[np.uint8]],
) -> Tensor:
    """Onto the grid, through the gates, and back. Empty `signs` are filled, as ReLU; given ones are reused."""
    record = not signs
    result = spectrum.new_empty(sum(map(len, result_rows)), spectrum.shape[1])
    width = _TILE // (4 * len(onto[0])) // 64 * 64
    for number, (tile, out) in enumerate(zip(spectrum.split(width, 1), result.split(width, 1), strict=True)):
        parts = [matmul(table, tile.index_select(0, own)) for table, own in zip(onto, rows, strict=True)]
        if record:
            signs.append(np.empty(parts[0].numel(), np.uint8))
        a, b, c, d = (part.view(-1).numpy() for part in parts)
        _gate(a, b, c, d, signs[number], record)
        for table, part, own in zip(back, parts, result_rows, strict=True):
            out.index_copy_(0, own, matmul(table, part))
    return result


@kernel
def _butterfly(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    return (a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)


@kernel
def _gate(a: Any, b: Any, c: Any, d: Any, signs: NDArray[np.uint8], record: bool) -> None:
    """In place: the four parities to four cells, those that are switched on, and back to the parities."""
    zero: Any = np.float32(0)
    for i in range(len(a)):
        w, x, y, z = _butterfly(a[i], b[i], c[i], d[i])
        if record:
            signs[i] = np.uint8((w > 0) + 2 * (x > 0) + 4 * (y > 0) + 8 * (z > 0))
        on = signs[i]
        a[i], b[i], c[i], d[i] = _butterfly(
            w if on & 1 else zero, x if on & 2 else zero, y if on & 4 else zero, z if on & 8 else zero
        )


class _RectifiedPlanes(Operation):
    """For large grids, which are never whole in memory: only their signs are kept."""

    @staticmethod
    def forward(ctx: Any, spectrum: Tensor, source: SO3Transform, target: SO3Transform) -> Tensor:
        ctx.transforms, ctx.signs = (source, target), []

        def relu(tile: Tensor) -> Tensor:
            grid = source.to_grid(tile, relu=True)
            if ctx.needs_input_grad[0]:
                ctx.signs.append(grid.bool().view(torch.uint8))
            return grid

        return _through_planes(spectrum, source, relu, target)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (source, target), signs = ctx.transforms, iter(ctx.signs)
        return (
            _through_planes(gradient, target, lambda tile: target.to_grid(tile).mul_(next(signs)), source),
            None,
            None,
        )


def _through_planes(
    spectrum: Tensor, onto: SO3Transform, gated_grid: Callable[[Tensor], Tensor], back: SO3Transform
) -> Tensor:
    planes = onto.to_planes(spectrum)
    shape = 2 * back.bandwidth - 1, 2 * back.bandwidth, planes.shape[2]
    result = planes if planes.shape == shape else large_empty(planes, *shape)
    weights = onto.weights.repeat_interleave(spectrum.shape[1])
    width = max(_TILE // onto.side**2 // 64 * 64, 64) if planes.is_cpu else planes.shape[2]
    for tile, out, weight in zip(*(x.split(width, -1) for x in (planes, result, weights)), strict=True):
        torch.mul(back.from_grid(gated_grid(tile)), weight, out=out)
    return back.from_planes(result)
