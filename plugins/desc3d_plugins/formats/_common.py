"""Checks and conversions that the formats share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import psutil
from numpy.typing import NDArray
from pydantic import Field

from desc3d.errors import FormatError
from desc3d.files import Fields, blocks, distinct_names, fits
from desc3d.geometry import Indices
from desc3d.interfaces import Format

MOST_COLUMNS = 10_000
HEADER_BYTES = 2**20
_BUFFER_BYTES = 2**19


class TableFormat(Format):
    """One whose files may leave their columns unnamed."""

    class Config(Format.Config):
        columns: tuple[str, ...] | None = Field(None, description="what `--columns` gives")


def check_count(promised: int, held: int, what: str = "points") -> None:
    if held != promised:
        state = "truncated: " if held < promised else ""
        raise FormatError(f"{state}its header promises {promised} {what} and it holds {held}")


def check_memory(size: int) -> None:
    """For what a compressed file says it holds, in bytes."""
    if size > psutil.virtual_memory().total:
        raise FormatError(f"its header promises {size / 1e9:.0f} GB of points, which is more than the memory")


def mapped(path: Path) -> memoryview:
    """A file's bytes, which are read from the system's cache as they are used."""
    return np.memmap(path, mode="r").data if path.stat().st_size else memoryview(b"")


def by_name(rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {name: rows[name] for name in rows.dtype.names or ()}


def narrowed(name: str, column: NDArray[Any], declared: np.dtype[Any]) -> NDArray[Any]:
    """A column of text as its declared type, unless it has more digits. Coordinates stay float64 anyway."""
    return column.astype(declared) if name not in ("x", "y", "z") and fits(column, declared) else column


def header_names(names: Iterable[str]) -> list[str]:
    """As distinct ASCII words."""
    return distinct_names([re.sub(r"\W", "_", name, flags=re.ASCII) for name in names])


def write_records(file: BinaryIO, columns: Fields, kinds: Mapping[str, Any]) -> None:
    """A packed little-endian record for each row. A column may have several values in a row."""
    record = np.dtype([("", np.dtype(kinds[name]).newbyteorder("<"), own.shape[1:]) for name, own in columns.items()])
    buffer = np.empty(_BUFFER_BYTES // record.itemsize + 1, record)
    slots = list(by_name(buffer).values())
    for rows in blocks(len(next(iter(columns.values()))), len(buffer)):
        for slot, column in zip(slots, columns.values(), strict=True):
            slot[: rows.stop - rows.start] = column[rows]
        file.write(buffer[: rows.stop - rows.start].view(np.uint8).data)


def triangles(polygons: NDArray[Any] | Sequence[Sequence[Any]]) -> Indices:
    """(F, 3): a fan for each polygon."""
    if isinstance(polygons, np.ndarray):
        fans = [corner for k in range(1, polygons.shape[1] - 1) for corner in (0, k, k + 1)]
        return np.array(polygons if len(fans) == 3 else polygons[:, fans], np.int64, order="C").reshape(-1, 3)
    corners = [(own[0], own[k], own[k + 1]) for own in polygons for k in range(1, len(own) - 1)]
    return np.array(corners, np.int64).reshape(-1, 3)
