"""When a table's first column, or its last row, may not hold coordinates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.files import NORMAL, Fields, fits, is_text

_FEWEST_ROWS = 4
# Map coordinates are large in both x and y. A clock is large alone.
_LARGER = 1000


def first_column_doubt(named: Fields) -> str | None:
    """Surveyors put a point's number first, loggers the time, and scanners a row and a column."""
    numeric = {name: own for name, own in named.items() if not is_text(own)}
    names, columns = list(numeric), list(numeric.values())
    if len(columns) < 4 or not names[3].startswith("column_") or not np.isfinite(columns[0]).any():
        return None
    first = columns[0][np.isfinite(columns[0])]
    fractional = [name not in NORMAL and not _is_whole(own) for name, own in zip(names[:5], columns, strict=False)]
    if abs(first).min() > _LARGER * max(np.nanmax(abs(columns[1]), initial=0), 100):
        return "its first column looks like times or point numbers"
    if len(first) < _FEWEST_ROWS or not np.ptp(first):
        return None
    if not fractional[0] and [True] * 3 in (fractional[1:4], fractional[2:5]):
        return "its first column looks like point numbers"
    steps = np.diff(first)
    # Whole numbers after fractional coordinates are an intensity or a class.
    if np.all(steps == 1) or (np.all(steps >= 0) and (fractional[3] or not any(fractional[1:3]))):
        return "its first column only rises, like times or point numbers"
    return None


def ends_in_totals(axes: list[NDArray[Any]]) -> bool:
    """Whether the last x, y and z are the sums of those above, as a spreadsheet adds them, and lie beyond them."""
    if len(axes[0]) < _FEWEST_ROWS or not all(np.isclose(own[-1], own[:-1].sum(), 1e-5, 0) for own in axes):
        return False
    return any(abs(own[-1]) > 2 * abs(own[:-1]).max() for own in axes)


def _is_whole(column: NDArray[Any]) -> bool:
    return fits(np.nan_to_num(column[:100]), np.int64) and fits(np.nan_to_num(column), np.int64)
