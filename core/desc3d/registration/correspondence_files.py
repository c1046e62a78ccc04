"""A user's own correspondences, from a file."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import InputError, cause_of
from desc3d.files import fits


def read_correspondences(path: Path) -> NDArray[Any]:
    """(M, 2) rows from a table of two columns, or (M, 2, 3) positions from one of six. It is `.npy` or text."""
    try:
        table = np.load(path) if path.suffix.lower() == ".npy" else _read_text(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not a table of correspondences ({cause_of(error)}).") from error
    if isinstance(table, np.ndarray) and table.shape[1:] in ((6,), (2, 3)):
        return table.reshape(-1, 2, 3)
    if isinstance(table, np.ndarray) and table.shape[1:] == (2,) and fits(table, np.int64):
        return table.astype(np.int64)
    raise InputError(
        f"{path}: correspondences are two columns of whole numbers, the source's and the target's rows from 0, or six"
        " of their coordinates."
    )


def _read_text(path: Path) -> NDArray[np.float64]:
    """With comments after #, and perhaps a header."""
    rows: list[list[float]] = []
    has_header = False
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        line = line.partition("#")[0].replace('"', "")
        cells = (line.replace(",", ".").replace(";", " ") if ";" in line else line.replace(",", " ")).split()
        if cells and not rows and not has_header and not any(re.match(r"[-+.]?\d", cell) for cell in cells):
            has_header = True
        elif cells:
            try:
                rows.append(list(map(float, cells)))
            except ValueError:
                raise ValueError(f"line {number} is not all numbers") from None
            if len(cells) != len(rows[0]):
                raise ValueError(f"line {number} has {len(cells)} values, and the first row has {len(rows[0])}")
    return np.array(rows)
