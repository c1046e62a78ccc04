"""PCD. NumPy reads the body: pypcd4 takes only version 0.7 and single spaces, and rounds text to the declared type."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import (
    COLOUR,
    Header,
    colour_bytes,
    colours,
    columns_of,
    distinct_names,
    fits,
    from_columns,
    single_is_enough,
)
from desc3d.geometry import Cloud
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import (
    HEADER_BYTES,
    MOST_COLUMNS,
    by_name,
    check_count,
    header_names,
    mapped,
    narrowed,
    write_records,
)
from desc3d_plugins.formats._lines import Lines, open_text, text_blocks

_PADDING = "_"
_BEST_COMPRESSION = 100  # LZF cannot reach it
_BYTES = {"blue": 0, "green": 1, "red": 2, "alpha": 3}  # of a packed colour
_NORMAL = ("normal_x", "normal_y", "normal_z")


class _Layout(NamedTuple):
    fields: list[tuple[str, np.dtype[Any], int]]  # name, type and count
    points: int
    is_grid: bool
    viewpoint: list[float]
    encoding: str

    @property
    def record(self) -> np.dtype[Any]:
        names = [name if count == 1 else f"{name}__{n:04d}" for name, _, count in self.fields for n in range(count)]
        kinds = [kind for _, kind, count in self.fields for _ in range(count)]
        return np.dtype(list(zip(distinct_names(names), kinds, strict=True)))


class Pcd(Format):
    """Text, binary or compressed. It is written as binary."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "viewpoint")

    def read(self, path: Path) -> Cloud:
        content = mapped(path)
        if not (end := re.search(rb"(?<=[\r\n])DATA\s[^\r\n]*(\r?\n|\r)?", content[:HEADER_BYTES])):
            raise FormatError("truncated, or not a PCD file: its header has no DATA line")
        layout, body = _parse_header(bytes(content[: end.end()]).decode("utf-8-sig", "replace")), content[end.end() :]
        if layout.encoding == "ascii":
            columns = _read_text(path, layout)
        elif layout.encoding == "binary" or not layout.points:
            check_count(layout.points, min(layout.points, len(body) // layout.record.itemsize))
            columns = by_name(np.frombuffer(body, layout.record, layout.points))
        else:
            columns = _decompressed(body, layout)
        for name in {"rgb", "rgba"} & columns.keys():
            channels = _packed(columns.pop(name), layout.record[name])[:, None].view(np.uint8)
            columns = {own: channels[:, _BYTES[own]] for own in (*COLOUR, "alpha")[: len(name)]} | columns
        unread = ("the grid of rows and columns",) * layout.is_grid
        unread += ("the sensor's orientation",) * any(layout.viewpoint[4:])
        kept = {name: own for name, own in columns.items() if not re.fullmatch(f"{_PADDING}+(\\d{{4}}_*)?", name)}
        return from_columns(kept, layout.viewpoint[:3], header=Header(unread=unread))

    def caveats(self, cloud: Cloud) -> list[str]:
        far = (
            "needs float64 coordinates, for which PCL's usual point types and Open3D's `io.read_point_cloud` give"
            " zeros. Open3D's `t.io.read_point_cloud` and PDAL read them"
        )
        return [] if single_is_enough(cloud) else [far]

    def write(self, path: Path, cloud: Cloud) -> None:
        columns, colour = columns_of(cloud, _NORMAL), colours(cloud.fields)
        if colour:
            channels = dict(zip(COLOUR, colour_bytes(colour), strict=True))
            if "alpha" in columns and fits(columns["alpha"], np.uint8):
                channels["alpha"] = columns.pop("alpha")
            packed = np.zeros((len(cloud), 4), np.uint8)
            for name, channel in channels.items():
                packed[:, _BYTES[name]] = channel
            # Deeper colours also stay as they are.
            columns = {
                name: own for name, own in columns.items() if name not in colour or colour[name].dtype != np.uint8
            }
            columns |= {"rgba": packed.view("<u4")[:, 0]} if "alpha" in channels else {"rgb": packed.view("<f4")[:, 0]}
        # PCL's point types take only float32.
        singles = (*_NORMAL, *("xyz" if single_is_enough(cloud) else ""))
        kinds = {name: np.dtype("f4") if name in singles else _stored(name, own) for name, own in columns.items()}
        lines: dict[str, list[Any]] = {
            "VERSION": [0.7],
            "FIELDS": header_names(columns),
            "SIZE": [kind.itemsize for kind in kinds.values()],
            "TYPE": [kind.kind.upper() for kind in kinds.values()],
            "COUNT": [1] * len(kinds),
            "WIDTH": [len(cloud)],
            "HEIGHT": [1],
            "VIEWPOINT": [*([0, 0, 0] if cloud.viewpoint is None else cloud.viewpoint.tolist()), 1, 0, 0, 0],
            "POINTS": [len(cloud)],
            "DATA": ["binary"],
        }
        with path.open("wb") as file:
            file.writelines(f"{key} {' '.join(map(str, values))}\n".encode() for key, values in lines.items())
            write_records(file, columns, kinds)


def _stored(name: str, column: NDArray[Any]) -> np.dtype[Any]:
    if column.dtype == np.float16 or (name == "intensity" and fits(column, np.float32)):
        return np.dtype("f4")
    return np.dtype("u1") if column.dtype == bool else column.dtype


def _parse_header(text: str) -> _Layout:
    lines = {words[0].upper(): words[1:] for line in text.splitlines() if (words := line.split())}
    names = lines.get("FIELDS", [])
    lines = {"COUNT": ["1"] * len(names), "HEIGHT": ["1"], "VIEWPOINT": ["0", "0", "0", "1", "0", "0", "0"]} | lines

    def values(key: str, pattern: str, count: int) -> list[str]:
        if (
            not count
            or len(found := lines.get(key, [])) != count
            or not all(re.fullmatch(pattern, own) for own in found)
        ):
            raise FormatError(f"its header has no usable {key}")
        return found

    sizes, letters = (
        values("SIZE", "[1248]", len(values("FIELDS", ".+", len(names)))),
        values("TYPE", "[FIU]", len(names)),
    )
    counts = list(map(int, values("COUNT", r"[1-9]\d*", len(names))))
    if sum(counts) > MOST_COLUMNS:
        raise FormatError(f"its header promises {sum(counts)} values for each point, and {MOST_COLUMNS} is the limit")
    kinds = [np.dtype(f"<{letter.lower()}{size}") for letter, size in zip(letters, sizes, strict=True)]
    width, height = (int(values(key, r"\d+", 1)[0]) for key in ("WIDTH", "HEIGHT"))
    return _Layout(
        list(zip(names, kinds, counts, strict=True)),
        int(values("POINTS", r"\d+", 1)[0]) if "POINTS" in lines else width * height,
        min(width, height) > 1,
        list(map(float, values("VIEWPOINT", ".+", 7))),
        values("DATA", "ascii|binary|binary_compressed", 1)[0],
    )


def _read_text(path: Path, layout: _Layout) -> dict[str, NDArray[Any]]:
    names = list(layout.record.names or ())
    with open_text(path) as file:
        lines = Lines(text_blocks(file), path)
        while lines.words()[0] != "DATA":
            pass
        columns = lines.columns(layout.points, names)
        if lines.words():
            raise FormatError(f"it holds more than the {layout.points} points that its header promises")
    return {name: narrowed(name, own, layout.record[name]) for name, own in columns.items()}


def _decompressed(body: memoryview, layout: _Layout) -> dict[str, NDArray[Any]]:
    """Each field's values follow each other."""
    import lzf

    packed, size = (int.from_bytes(body[start : start + 4], "little") for start in (0, 4))
    check_count(packed, min(packed, max(len(body) - 8, 0)), "compressed bytes")
    possible = size if size <= _BEST_COMPRESSION * packed else packed
    check_count(layout.points, min(layout.points, possible // layout.record.itemsize))
    content, start, columns = lzf.decompress(bytes(body[8 : 8 + packed]), size), 0, list[NDArray[Any]]()
    for _, kind, count in layout.fields:
        columns += list(np.frombuffer(content, kind, layout.points * count, start).reshape(-1, count).T)
        start += layout.points * count * kind.itemsize
    return dict(zip(layout.record.names or (), columns, strict=True))


def _packed(column: NDArray[Any], declared: np.dtype[Any]) -> NDArray[Any]:
    """As PCL takes it: the four bytes of the declared type, be that a float or a whole number."""
    if declared.kind == "f":
        return column.astype("<f4", copy=False)
    return column if column.dtype == "<u4" else np.nan_to_num(column).astype(np.int64).astype("<u4")
