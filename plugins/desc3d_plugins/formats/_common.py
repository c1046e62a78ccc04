"""Checks and conversions that the readers share."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Literal

import numpy as np
import psutil
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.geometry import Indices

MOST_COLUMNS = 10_000


def by_name(rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {name: rows[name] for name in rows.dtype.names or ()}


def check_count(promised: int, held: int, what: str = "points") -> None:
    if held != promised:
        state = "truncated: " if held < promised else ""
        raise FormatError(f"{state}its header promises {promised} {what} and it holds {held}")


def check_room(size: int) -> None:
    """For what a compressed file says it holds, in bytes."""
    if size > psutil.virtual_memory().total:
        raise FormatError(f"its header promises {size / 1e9:.0f} GB of points, which is more than the memory")


def load_rows(lines: Iterable[str], ndmin: Literal[1, 2] = 2, **layout: Any) -> NDArray[Any]:
    """As `np.loadtxt`, which would warn of having no rows. Silencing a warning is not safe among threads."""
    rest = iter(lines)
    if (first := next((line for line in rest if line.partition("#")[0].strip()), None)) is None:
        return np.empty((0, 3)[:ndmin], layout.get("dtype", float))
    return np.asarray(np.loadtxt(chain([first], rest), ndmin=ndmin, **layout))


def triangles(polygons: NDArray[Any] | Sequence[Sequence[Any]]) -> Indices:
    """(F, 3): a fan for each polygon."""
    if isinstance(polygons, np.ndarray):
        fans = [polygons[:, [0, k, k + 1]] for k in range(1, polygons.shape[1] - 1)]
        return np.stack(fans, 1).astype(np.int64).reshape(-1, 3) if fans else np.empty((0, 3), np.int64)
    corners = [(own[0], own[k], own[k + 1]) for own in polygons for k in range(1, len(own) - 1)]
    return np.array(corners, np.int64).reshape(-1, 3)
