"""NumPy's files, and the bare float32 rows of KITTI and nuScenes."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import (
    POINT_ARRAYS,
    Header,
    columns_of,
    distinct_names,
    from_columns,
    has_names,
    named_by_content,
    split_columns,
    usual_names,
)
from desc3d.geometry import Cloud
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import MOST_COLUMNS, check_room

_PROBES = 6000


class Npy(Format):
    """A row for each point, or named fields."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "text")

    def read(self, path: Path) -> Cloud:
        try:
            return from_columns(_columns(np.lib.format.open_memmap(path, mode="r")))
        except ValueError as error:
            if "mmap length" not in str(error):
                raise
            raise FormatError("truncated: its header promises more rows than it holds") from error

    def write(self, path: Path, cloud: Cloud) -> None:
        columns = columns_of(cloud)
        rows = (
            np.rec.fromarrays(list(columns.values()), dtype=[(name, own.dtype) for name, own in columns.items()])
            if has_names(cloud)
            else np.column_stack(list(columns.values()))
        )
        with path.open("wb") as file:
            np.save(file, rows)


def _columns(rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if rows.dtype.names:
        return split_columns(rows)
    if rows.ndim != 2 or not 3 <= rows.shape[1] <= MOST_COLUMNS or rows.shape[0] == 3 < rows.shape[1]:
        raise FormatError(f"it holds an array of shape {rows.shape}, not one row for each point")
    return named_by_content(list(rows.T))


class Npz(Format):
    """An array called `points`, `xyz` or the like; or `x`, `y` and `z`; or the only table."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "text", "faces")

    def read(self, path: Path) -> Cloud:
        with zipfile.ZipFile(path) as archive:
            check_room(sum(member.file_size for member in archive.infolist()))
        with np.load(path) as file:
            arrays = {name: array for name, array in file.items() if isinstance(array, np.ndarray)}
        if set("xyz") <= set(usual := usual_names(list(arrays))):
            columns, count = {}, len(list(arrays.values())[usual.index("x")])
        else:
            tables = [name for name, own in arrays.items() if own.dtype.names or (own.ndim == 2 and own.shape[1] >= 3)]
            tables = [name for name in tables if name.lower() in POINT_ARRAYS] or tables
            if len(tables) != 1:
                raise FormatError(
                    f"ambiguous: of its arrays ({', '.join(arrays)}), name the one with the points `points`"
                )
            count, columns = len(arrays[tables[0]]), _columns(arrays.pop(tables[0]))
        faces = arrays.pop("faces", None)
        for name in [
            name for name, own in arrays.items() if own.shape[:1] == (count,) and own[:1].size <= MOST_COLUMNS
        ]:
            columns = split_columns({name: arrays.pop(name)}) | columns
        return from_columns(columns, None, faces, Header(unread=tuple(f"array {name}" for name in arrays)))

    def write(self, path: Path, cloud: Cloud) -> None:
        names = distinct_names(["points", "normals", "faces", *cloud.fields])
        arrays = dict(zip(names, (cloud.points, cloud.normals, cloud.faces, *cloud.fields.values()), strict=True))
        with zipfile.ZipFile(path, "w") as archive:  # np.savez would take a field called `file` for its argument
            for name, array in arrays.items():
                if array is not None:
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)


class Bin(Format):
    """KITTI's four float32 a point, or nuScenes' five."""

    def read(self, path: Path) -> Cloud:
        """With no header, the values must show whether a row has four or five."""
        if (size := path.stat().st_size) % 4:
            raise FormatError(f"truncated, or not float32: it has {size} bytes")
        values = np.fromfile(path, "<f4")
        head = np.nan_to_num(values[:_PROBES]).astype(np.float64)
        fifth, fourth = head[4::5], head[3::4]
        has_rings = len(fifth) > 1 and np.all((fifth == fifth.round()) & (fifth >= 0) & (fifth < 256))
        width = 5 if path.name.lower().endswith(".pcd.bin") or has_rings or _repeats_every(head, 5) else 4
        if len(values) % width:
            raise FormatError(f"truncated: its {len(values)} values are no whole number of rows of {width}")
        if width == 4 and (np.any(fourth < 0) or _repeats_every(head, 6) or _repeats_every(head, 7)):
            raise FormatError("ambiguous: its rows are neither KITTI's x, y, z, intensity nor nuScenes' five values")
        names = *"xyz", "intensity", "ring" if has_rings else "time"
        return from_columns(dict(zip(names, values.reshape(-1, width).T, strict=False)))


def _repeats_every(values: NDArray[Any], width: int) -> bool:
    """Whether rows of this width, or of a part of it, explain the values' means far better than rows of four."""
    period = 4 * width
    if len(values) < 10 * period:
        return False
    means = values[: len(values) // period * period].reshape(-1, period).mean(0)
    return bool(means.reshape(-1, width).var(0).mean() < means.reshape(-1, 4).var(0).mean() / 10)
