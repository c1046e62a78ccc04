"""What a report says of a result: its opening figures, its weak edges, and why it failed."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from desc3d.interfaces import Status
from desc3d.registration import Registration
from desc3d.registration.multiway import Assembly
from desc3d.registration.multiway.assembly import Connection

_SYMBOLS = {
    None: "units",
    "metre": "m",
    "millimetre": "mm",
    "centimetre": "cm",
    "decimetre": "dm",
    "micrometre": "µm",
    "kilometre": "km",
    "foot": "ft",
    "US survey foot": "US ft",
    "inch": "in",
    "yard": "yd",
}
# With a support radius under this many metres, residuals read best in millimetres.
_CLOSE_RANGE = 10
# An edge is weak if its RMSE, or its misfit, is this many times the median RMSE.
_HIGH_RMSE, _HIGH_MISFIT = 1.5, 3
_LOOK = "compare the scans under the best guess below, or use scans that share more"

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Lengths:
    """Writes a result's lengths with their unit, and judges them."""

    unit: str | None
    radius: float
    tolerance: float | None

    def __call__(self, value: float | None) -> str:
        if value is None:
            return "not measured"
        symbol = _SYMBOLS.get(self.unit, f"\N{MULTIPLICATION SIGN} {self.unit}")
        if self.unit == "metre" and self.radius < _CLOSE_RANGE:
            value, symbol = 1000 * value, "mm"
        digits = np.format_float_positional(value, 3, fractional=False, trim="-")
        return f"{f'{value:.1e}' if 0 < value < 1e-6 else digits}\N{NO-BREAK SPACE}{symbol}"

    def passes(self, value: float | None) -> bool:
        return value is not None and self.tolerance is not None and value <= self.tolerance

    def failing(self, figures: Figures) -> list[str]:
        return [name for name, value in figures.items() if not self.passes(value)]


def pair_figures(result: Registration) -> Figures:
    """A failure has none: how well a wrong pose fits would only mislead."""
    figures = {"RMSE": result.rmse, "95th percentile": result.p95, "uncertainty": result.uncertainty}
    return figures if result.success else {}


def explained(result: Registration) -> tuple[str, str]:
    """Why a pair failed, and what to try."""
    usual = Status(result.status).reason
    why, _, advice = (result.reason or usual).partition("; ")
    if not advice or result.reason == usual:
        advice = _LOOK if result.status == Status.UNCERTAIN else usual.partition("; ")[2]
    return why.removeprefix(f"{result.status}: "), advice


@dataclass(frozen=True)
class ProjectFindings:
    """Scans are named by their places in `result.scans`."""

    result: Assembly
    tolerance: float | None

    @cached_property
    def aligned(self) -> list[int]:
        """The most uncertain first."""
        scans = self.result.scans
        numbers = (number for number, scan in enumerate(scans) if scan.transform is not None)
        return sorted(numbers, key=lambda number: -(scans[number].uncertainty or 0))

    @cached_property
    def left_out(self) -> list[int]:
        return [number for number, scan in enumerate(self.result.scans) if scan.transform is None]

    @cached_property
    def edges(self) -> list[Connection]:
        """Those that hold the aligned scans together, the highest RMSE first."""
        scans = self.result.scans
        used = (edge for edge in self.result.connections if edge.used and scans[edge.source].transform is not None)
        return sorted(used, key=lambda edge: (edge.rmse is None, -(edge.rmse or 0)))

    @cached_property
    def rejected(self) -> list[Connection]:
        return sorted((edge for edge in self.result.connections if not edge.used), key=lambda e: -(e.confidence or 0))

    @cached_property
    def figures(self) -> Figures:
        if not self.aligned:
            return {}
        errors = [edge.rmse for edge in self.edges if edge.rmse is not None]
        return {
            "worst edge RMSE": max(errors, default=None),
            "median edge RMSE": median(errors) if errors else None,
            "worst station uncertainty": self.result.scans[self.aligned[0]].uncertainty,
        }

    @cached_property
    def weaknesses(self) -> dict[Connection, list[str]]:
        """For each of `edges`, what is weak about it, if anything."""
        usual, bridges = self.figures.get("median edge RMSE") or np.inf, _bridges(self.edges)

        def of(edge: Connection) -> list[str]:
            is_high = (edge.rmse or 0) > _HIGH_RMSE * usual
            signs = {
                "high RMSE" if is_high else "highest RMSE": is_high or edge is self.edges[0],
                "over tolerance": self.tolerance is not None and (edge.rmse or 0) > self.tolerance,
                "high misfit": (edge.misfit or 0) > _HIGH_MISFIT * usual,
                "in no loop": edge in bridges,
            }
            return [sign for sign, shows in signs.items() if shows]

        return {edge: of(edge) for edge in self.edges}

    @cached_property
    def neighbours(self) -> dict[int, list[int]]:
        """Those that a scan shares a used edge with. For one that is left out, also rejected edges, and the scans
        before and after it, which it most likely should have joined."""
        scans, near = self.result.scans, defaultdict[int, set[int]](set)
        for edge in self.result.connections:
            for one, other in (edge.source, edge.target), (edge.target, edge.source):
                if edge.used or scans[one].transform is None:
                    near[one].add(other)
        read = [number for number, scan in enumerate(scans) if scan.group is not None]
        for row, number in enumerate(read):
            if scans[number].transform is None:
                near[number].update(read[max(row - 1, 0) : row + 2])
        return {number: sorted(near[number] - {number}) for number in read}


def _bridges(edges: list[Connection]) -> set[Connection]:
    """The edges of a connected graph that lie on no loop, so that nothing checks them."""
    around = defaultdict(list)
    for edge in edges:
        around[edge.source].append((edge.target, edge))
        around[edge.target].append((edge.source, edge))
    queue = list(around)[:1]
    order, parents = dict.fromkeys(queue, 0), {}
    for node in queue:
        for other, edge in around[node]:
            if other not in order:
                order[other], parents[other] = len(order), (node, edge)
                queue.append(other)
    bridges = {edge for _, edge in parents.values()}
    # Each edge outside the spanning tree closes a loop with the tree's path between its ends.
    for edge in set(edges) - bridges:
        ends = {edge.source, edge.target}
        while len(ends) == 2:
            later = max(ends, key=order.__getitem__)
            parent, step = parents[later]
            bridges.discard(step)
            ends = ends - {later} | {parent}
    return bridges
