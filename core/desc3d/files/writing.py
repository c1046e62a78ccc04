"""Writing points, at full precision."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.errors import InputError
from desc3d.files.atomic import write_atomically
from desc3d.geometry import Points


def _write_ply(file: io.BytesIO, names: list[str], rows: Points) -> None:
    # trimesh would round the coordinates to float32.
    properties = "".join(f"property double {name}\n" for name in names)
    file.write(f"ply\nformat binary_little_endian 1.0\nelement vertex {len(rows)}\n{properties}end_header\n".encode())
    file.write(rows.astype("<f8").tobytes())


_WRITERS: dict[str, Callable[[io.BytesIO, list[str], Points], Any]] = {
    ".ply": _write_ply,
    ".npy": lambda file, _, rows: np.save(file, rows),
    ".xyz": lambda file, _, rows: np.savetxt(file, rows, "%.17g"),
}


def check_points_name(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: cannot write this format; the formats are {', '.join(_WRITERS)}.")


def write_points(path: Path, points: Points, fields: Mapping[str, Points], replace: bool = False) -> None:
    """(N, 3) points, followed by a column for each of the (N,) `fields`."""
    check_points_name(path)
    content = io.BytesIO()
    _WRITERS[path.suffix.lower()](content, [*"xyz", *fields], np.column_stack([points, *fields.values()]))
    write_atomically(path, content.getvalue(), replace)
