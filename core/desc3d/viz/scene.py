"""A report's layers, placed and packed for the page's viewer."""

from base64 import b64encode
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from desc3d.geometry import Points, move
from desc3d.interfaces import TOLERANCE
from desc3d.viz.layers import Layer, principal_axes

_BINS, _LINES = 30, 150
# Before alignment, scans further apart than this many widths, and than the aligned model is long, are drawn nearer.
_APART = 1.5
# Where nothing is aligned, a scan this many times as wide as most does not count for the framing.
_OVERSIZED = 3


@dataclass(frozen=True)
class Scene:
    """The viewer's coordinates are about the reference's centre, in units of `width`."""

    layers: dict[int, Layer]
    reference: int
    radius: float

    @cached_property
    def aligned(self) -> dict[int, Layer]:
        return {number: layer for number, layer in self.layers.items() if layer.pose is not None}

    @cached_property
    def width(self) -> float:
        return float(np.median([layer.width for layer in (self.aligned or self.layers).values()]))

    @cached_property
    def axes(self) -> Points:
        placed = [move(layer.points[::20], layer.pose) for layer in self.layers.values() if layer.pose is not None]
        return principal_axes(np.concatenate(placed or [self.layers[self.reference].points]))

    @cached_property
    def gaps(self) -> Points:
        gaps = np.concatenate([layer.gaps for layer in self.layers.values()])
        return np.asarray(gaps[np.isfinite(gaps)])

    @cached_property
    def top(self) -> float:
        """The residual at which the colours and the histogram end."""
        return (float(np.quantile(self.gaps, 0.98)) if self.gaps.any() else 0) or (self.radius or self.width) / 10

    @property
    def bars(self) -> list[float]:
        counts = np.histogram(self.gaps, _BINS, (0, self.top))[0]
        return list((counts / max(int(counts.max()), 1)).tolist())

    @property
    def is_drawn_nearer(self) -> bool:
        return any(np.linalg.norm(offset) > self._reach for offset in self._offsets.values())

    def plan(self) -> dict[int, Points]:
        """Each aligned scan's centre, to the right and upwards in the first view."""
        return {number: self.axes[:2] @ layer.placed for number, layer in self.aligned.items()}

    def data(self) -> dict[str, Any]:
        return {"scans": [self._drawn(number) for number in self.layers], "axes": self.axes.ravel().tolist()}

    def lines(self, matched: Points | None) -> list[list[float]]:
        """A pair's best matches: a place in the source, one in the target, and whether they agree with the pose."""
        if matched is None or (pose := self.layers[0].pose) is None:
            return []
        ends = [move(matched[:_LINES, side], self.layers[side].scaling) for side in (0, 1)]
        agree = np.linalg.norm(move(ends[0], pose) - ends[1], axis=1) < TOLERANCE * self.radius
        source, target = ((ends[side] - self.layers[side].centre) / self.width for side in (0, 1))
        return list(np.c_[source, target, agree].round(4).tolist())

    @cached_property
    def _offsets(self) -> dict[int, Points]:
        """From the middlemost scan, since the reference may be the only one in map coordinates."""
        centres = np.array([layer.centre for layer in (self.aligned or self.layers).values()])
        middle = centres[np.linalg.norm(centres - np.median(centres, axis=0), axis=1).argmin()]
        return {number: layer.centre - middle for number, layer in self.layers.items()}

    @cached_property
    def _reach(self) -> float:
        placed = [layer.placed for layer in self.aligned.values()]
        return max(_APART * self.width, float(np.linalg.norm(np.ptp(placed, axis=0))) if placed else 0)

    def _drawn(self, number: int) -> dict[str, Any]:
        layer, offset, width = self.layers[number], self._offsets[number], self.width
        nearer = self._reach / max(float(np.linalg.norm(offset)), self._reach)
        shift = (layer.placed - self.layers[self.reference].centre) / width
        is_usual = number in self.aligned if self.aligned else layer.width < _OVERSIZED * width
        return {
            "number": number,
            "points": _packed((layer.points - layer.centre) / width, "<f4"),
            "gaps": _packed(np.nan_to_num((layer.gaps / self.top * 254).clip(0, 254), nan=255), "u1"),
            "width": layer.width / width,
            "framed": is_usual or len(self.layers) == 2,
            "before": np.c_[np.eye(3), offset * nearer / width].ravel().tolist(),
            "after": None if layer.pose is None else np.c_[layer.pose[:3, :3], shift].ravel().tolist(),
        }


def _packed(values: Any, kind: str) -> str:
    return b64encode(values.astype(kind).tobytes()).decode()
