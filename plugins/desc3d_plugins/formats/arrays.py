"""NumPy's files, and the bare float32 rows of KITTI and nuScenes."""

import io
import struct
import zipfile
import zlib
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import (
    POINT_ARRAYS,
    Header,
    blocks,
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
from desc3d.threads import parallel_map
from desc3d_plugins.formats._common import HEADER_BYTES, MOST_COLUMNS, TableFormat, check_memory, mapped, write_records

_PROBES = 6000


class Npy(TableFormat):
    """A row for each point, or named fields."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "text")

    def read(self, path: Path) -> Cloud:
        return from_columns(_columns(_array_in(mapped(path)), self.config.columns))

    def write(self, path: Path, cloud: Cloud) -> None:
        columns = columns_of(cloud)
        kinds = {name: _fixed_type(own) for name, own in columns.items()}
        is_plain = not has_names(cloud) and all(kind.kind != "U" for kind in kinds.values())
        with path.open("wb") as file:
            if len(columns) == 3:
                np.save(file, cloud.points)
            elif is_plain and all(kind.kind == "f" or kind.itemsize < 8 for kind in kinds.values()):
                _write_header(file, np.dtype("<f8"), (len(cloud), len(columns)))
                write_records(file, columns, dict.fromkeys(columns, "f8"))
            else:
                _write_header(
                    file, np.dtype([(name, own.newbyteorder("<")) for name, own in kinds.items()]), (len(cloud),)
                )
                write_records(file, columns, kinds)


def _array_in(content: bytes | memoryview) -> NDArray[Any]:
    """A view of the bytes of an `.npy`. NumPy's own reader would first allocate all that the header promises."""
    start = io.BytesIO(content[:HEADER_BYTES])
    if (version := np.lib.format.read_magic(start)) >= (3, 0):  # no public call reads only such a header
        return np.asarray(np.load(io.BytesIO(content), max_header_size=HEADER_BYTES))
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, by_columns, kind = read(start, HEADER_BYTES)
    if kind.hasobject:
        raise FormatError("it holds Python objects, which cannot be loaded safely")
    if prod(shape) * kind.itemsize > len(content) - start.tell():
        raise FormatError("truncated: its header promises more rows than it holds")
    return np.ndarray(shape, kind, content, start.tell(), order="F" if by_columns else "C")


def _write_header(file: IO[bytes], kind: np.dtype[Any], shape: tuple[int, ...]) -> None:
    # No public call writes the header of version 3, which names beyond Latin-1 need.
    text = repr({"descr": np.lib.format.dtype_to_descr(kind), "fortran_order": False, "shape": shape}).encode()
    version, digits = (3, 4) if not text.isascii() else (2, 4) if len(text) > 2**16 - 64 else (1, 2)
    text += b" " * (-(len(text) + 9 + digits) % 64) + b"\n"
    file.write(np.lib.format.magic(version, 0) + len(text).to_bytes(digits, "little") + text)


def _fixed_type(column: NDArray[Any]) -> np.dtype[Any]:
    """Python's strings would be pickled."""
    if column.dtype.kind not in "OT":
        return column.dtype
    return np.dtype((str, max(1, *{len(str(cell)) for cell in column})))


def _columns(rows: NDArray[Any], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
    if rows.dtype.names:
        return split_columns(rows)
    if rows.shape[1:] == (2,) and rows.dtype.kind == "f" and not names:  # a 2D scan
        rows = np.pad(rows, ((0, 0), (0, 1)))
    if rows.ndim != 2 or not 3 <= rows.shape[1] <= MOST_COLUMNS or (rows.shape[0] == 3 < rows.shape[1] and not names):
        raise FormatError(f"it holds an array of shape {rows.shape}, not one row for each point")
    if not names:
        return named_by_content(list(rows.T))
    if len(names) > rows.shape[1]:
        raise FormatError(f"{len(names)} columns were named, and its rows have {rows.shape[1]}")
    return dict(zip(distinct_names([*names, *[""] * (rows.shape[1] - len(names))]), rows.T, strict=True))


class Npz(Format):
    """An array called `points`, `xyz` or the like; or `x`, `y` and `z`; or the only table."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "text", "faces")

    def read(self, path: Path) -> Cloud:
        arrays = _read_archive(path)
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
        faces = np.array(arrays.pop("faces")) if "faces" in arrays else None
        for name in [
            name for name, own in arrays.items() if own.shape[:1] == (count,) and own[:1].size <= MOST_COLUMNS
        ]:
            columns = split_columns({name: arrays.pop(name)}) | columns
        return from_columns(columns, None, faces, Header(unread=tuple(f"array {name}" for name in arrays)))

    def write(self, path: Path, cloud: Cloud) -> None:
        names = distinct_names(["points", "normals", "faces", *cloud.fields])
        arrays = dict(zip(names, (cloud.points, cloud.normals, cloud.faces, *cloud.fields.values()), strict=True))
        with zipfile.ZipFile(path, "w") as archive:  # np.savez would take a field called `file` for its argument
            for name, array in ((name, array) for name, array in arrays.items() if array is not None):
                kind, entry = _fixed_type(array), zipfile.ZipInfo(f"{name}.npy")
                entry.compress_type = zipfile.ZIP_DEFLATED if kind.kind == "U" else zipfile.ZIP_STORED  # mostly padding
                with archive.open(entry, "w", force_zip64=True) as member:
                    _write_header(member, kind, array.shape)
                    for rows in blocks(len(array), 2**19 // max(kind.itemsize * prod(array.shape[1:]), 1) + 1):
                        member.write(np.ascontiguousarray(array[rows], kind).reshape(-1).view(np.uint8).data)


def _read_archive(path: Path) -> dict[str, NDArray[Any]]:
    content = mapped(path)
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        check_memory(sum(entry.file_size for entry in entries))

        def member(entry: zipfile.ZipInfo) -> bytes | memoryview:
            if entry.compress_type != zipfile.ZIP_STORED:
                return archive.read(entry)
            # In place, since zipfile would copy it twice. Its name and extra field follow a header of 30 bytes.
            start = entry.header_offset + 30 + sum(struct.unpack_from("<HH", content, entry.header_offset + 26))
            if zlib.crc32(own := content[start : start + entry.file_size]) != entry.CRC:
                raise FormatError(f"damaged: the checksum of {entry.filename} is wrong")
            return own

        members = parallel_map(member, entries)
    return {entry.filename.removesuffix(".npy"): _array_in(own) for entry, own in zip(entries, members, strict=True)}


class Bin(Format):
    """KITTI's four float32 a point, or nuScenes' five."""

    def read(self, path: Path) -> Cloud:
        """With no header, the values must show whether a row has four or five."""
        if (size := path.stat().st_size) % 4:
            raise FormatError(f"truncated, or not float32: it has {size} bytes")
        values = np.frombuffer(mapped(path), "<f4")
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
