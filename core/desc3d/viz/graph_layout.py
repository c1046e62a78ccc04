"""Where a pose graph's nodes go on the page."""

import math
from dataclasses import dataclass

import numpy as np

from desc3d.geometry import Points

_WIDTH, _HEIGHT, _MARGIN = 840, 420, 24
# The least distance between nodes, in a small graph and in a large one. They are 26 wide.
_ROOMY, _TIGHT, _FEW = 64, 34, 30
# A node keeps others out of pi squared spacings, so with this many for each there is always room.
_AREA = 4
# A long, thin project is widened by up to this much, or its edges would lie on each other.
_STRETCH = 6


@dataclass(frozen=True)
class Layout:
    width: int
    height: int
    nodes: dict[int, list[float]]
    is_folded: bool = False


def graph_layout(plan: dict[int, Points]) -> Layout:
    """Each node is at the free place nearest to its (2,) place in the plan, so that none hides another."""
    if not plan:
        return Layout(0, 0, {})
    spacing = _ROOMY if len(plan) <= _FEW else _TIGHT
    size = np.array([_WIDTH, _HEIGHT]) * max(1, math.sqrt(_AREA * len(plan) * spacing**2 / (_WIDTH * _HEIGHT)))
    places = np.array(list(plan.values())) * [1, -1]
    spans = np.ptp(places, axis=0)
    wanted = size * (0.5 + (places - places.min(0) - spans / 2) / np.maximum(spans, spans.max() / _STRETCH or 1))
    if is_folded := len(plan) > _FEW and spans[0] > _STRETCH * spans[1]:
        wanted = size * _folded(places[:, 0])
    free = np.stack(np.meshgrid(*(np.arange(0, side + 1, 12.0) for side in size)), -1).reshape(-1, 2) @ [1, 1j]
    nodes = {}
    for number, place in zip(plan, wanted @ [1, 1j], strict=True):
        nearest = free[abs(free - place).argmin()]
        free = free[abs(free - nearest) >= spacing]
        nodes[number] = [float(nearest.real) + _MARGIN, float(nearest.imag) + _MARGIN]
    return Layout(int(size[0]) + 2 * _MARGIN, int(size[1]) + 2 * _MARGIN, nodes, bool(is_folded))


def _folded(along: Points) -> Points:
    """(N, 2) in a unit square: in rows that run to and fro, and in a zigzag so that edges pass between the nodes."""
    ranks, rows = along.argsort().argsort(), math.ceil(math.sqrt(len(along) / 5))
    columns = math.ceil(len(along) / rows)
    row, column = np.divmod(ranks, columns)
    across = np.where(row % 2, columns - 1 - column, column) / (columns - 1)
    return np.stack([across, (row + 0.4 * (ranks % 2)) / (rows - 0.6)], 1)
