"""PLY. NumPy reads the body: trimesh refuses many real files and rounds text to float32, and plyfile is GPL."""

import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import (
    NORMAL,
    Header,
    colour_bytes,
    colours,
    columns_of,
    distinct_names,
    fits,
    from_columns,
    is_splat,
    single_is_enough,
)
from desc3d.geometry import Cloud
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import (
    HEADER_BYTES,
    MOST_COLUMNS,
    check_count,
    header_names,
    mapped,
    narrowed,
    triangles,
    write_records,
)
from desc3d_plugins.formats._lines import Lines, number_rows, open_text, text_blocks

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_ORDERS: dict[str, Any] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_CAMERA = ("view_px", "view_py", "view_pz")  # as PCL writes it
_NAMES = {np.dtype(code): name for name, code in _TYPES.items()}
# By kind and size, since NumPy's own letters for integers differ between systems.
_STRUCT_CODES = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_STRUCT_CODES |= {"f2": "e", "f4": "f", "f8": "d"}
_LEAST_FOR_ARROW = 2**18  # bytes of text, below which its import would not pay


class _Property(NamedTuple):
    name: str
    kind: np.dtype[Any]
    length: np.dtype[Any] | None  # of a list


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class Ply(Format):
    """Text or binary, of either byte order. It is written as binary, in float32 where that is enough."""

    holds = ("normals", "8-bit colour", "numbers", "viewpoint", "faces")

    def read(self, path: Path) -> Cloud:
        content = mapped(path)
        if not (end := re.search(rb"(?<=\s)end_header[ \t]*(\r\n|\n|\r|$)", content[:HEADER_BYTES])):
            raise FormatError("truncated, or not a PLY file: it has no end_header line")
        elements, is_text = _parse_header(bytes(content[: end.start()]).decode("utf-8-sig", "replace"))
        body = content[end.end() :]
        found = _read_text(path, body, elements) if is_text else _read_binary(body, elements)
        declared = next((each.properties for each in elements if each.name == "vertex"), [])
        columns = {own.name: found["vertex"].pop(own.name) for own in declared if own.length is None}
        if is_text:
            columns |= {
                own.name: narrowed(own.name, columns[own.name], own.kind) for own in declared if own.length is None
            }
        polygons = next((found["face"].pop(name) for name in list(found.get("face", ())) if "vertex_ind" in name), None)
        camera = found.pop("camera", {})
        unread = [f"{element} {name}" for element, own in found.items() for name in own if len(own[name])]
        return from_columns(
            columns,
            [camera[name][0] for name in _CAMERA] if all(len(camera.get(name, ())) for name in _CAMERA) else None,
            None if polygons is None else triangles(polygons),
            Header(unread=tuple(unread)),
        )

    def caveats(self, cloud: Cloud) -> list[str]:
        far = "needs float64 positions so far from the origin, and viewers of Gaussian splats take only float32"
        return [far] if is_splat(cloud.fields) and not single_is_enough(cloud) else []

    def write(self, path: Path, cloud: Cloud) -> None:
        columns = columns_of(cloud) | dict(zip(colours(cloud.fields), colour_bytes(cloud.fields), strict=True))
        # PCL's point types take only float32.
        fixed = dict.fromkeys(NORMAL if cloud.normals is not None else (), "f4")
        fixed |= dict.fromkeys("xyz", "f4" if single_is_enough(cloud) else "f8")
        kinds = {name: np.dtype(fixed.get(name) or _stored(name, own)) for name, own in columns.items()}
        lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud)}"]
        lines += [
            f"property {_NAMES[kind]} {name}" for name, kind in zip(header_names(kinds), kinds.values(), strict=True)
        ]
        if cloud.faces is not None:
            lines += [f"element face {len(cloud.faces)}", "property list uchar int vertex_indices"]
        if cloud.viewpoint is not None:
            sensor = cloud.viewpoint.astype("<f4" if fits(cloud.viewpoint, np.float32) or fixed["x"] == "f4" else "<f8")
            lines += ["element camera 1", *(f"property {_NAMES[sensor.dtype]} {name}" for name in _CAMERA)]
        with path.open("wb") as file:
            file.write("\n".join([*lines, "end_header\n"]).encode())
            write_records(file, columns, kinds)
            if cloud.faces is not None:
                corners = {"count": np.broadcast_to(3, len(cloud.faces))} | dict(zip("abc", cloud.faces.T, strict=True))
                write_records(file, corners, dict.fromkeys("abc", "i4") | {"count": "u1"})
            if cloud.viewpoint is not None:
                file.write(sensor.tobytes())


def _stored(name: str, column: NDArray[Any]) -> Any:
    """The column's own type, unless PLY lacks that or float32 is as exact. PCL and Open3D want intensity as float32."""
    if (column.dtype.kind == "f" or name == "intensity") and fits(column, np.float32):
        return "f4"
    return column.dtype if column.dtype in _NAMES else next((own for own in ("u1", "i4") if fits(column, own)), "f8")


def _read_binary(body: memoryview, elements: list[_Element]) -> dict[str, dict[str, Any]]:
    found, size = {}, len(body)
    for element in elements:
        found[element.name], body = _read_element(element, body)
    if len(bytes(body).strip(b"\0\r\n ")) > max(size / 100, 16):
        raise FormatError("ambiguous: it holds more than its header describes")
    return found


def _read_text(path: Path, body: memoryview, elements: list[_Element]) -> dict[str, dict[str, Any]]:
    _check_first_row(bytes(body[:HEADER_BYTES]), elements[0])
    if len(body) > _LEAST_FOR_ARROW:
        with suppress(FormatError, ValueError):  # the standard lets a row span lines, and lists differ in length
            return _read_lines(path, elements)
    # Its numbers become a binary body of doubles.
    numbers = np.fromstring(bytes(body).rstrip(b"\0\x1a"), sep=" ")
    return _read_binary(numbers.data.cast("B"), list(map(_as_doubles, elements)))


def _read_lines(path: Path, elements: list[_Element]) -> dict[str, dict[str, Any]]:
    """Several times faster, if each row is a line, and as long as the others of its element."""
    found = {}
    with open_text(path) as file:
        lines = Lines(text_blocks(file), path)
        while lines.words() not in ([], ["end_header"]):
            pass
        for element in elements:
            if all(own.length is None for own in element.properties):
                found[element.name] = lines.columns(element.rows, [own.name for own in element.properties])
            else:
                numbers = np.concatenate([np.empty(0), *(own.ravel() for own in lines.runs(element.rows, number_rows))])
                found |= _read_binary(numbers.data.cast("B"), [_as_doubles(element)])
        if lines.words():
            raise FormatError("it has more lines than rows")
    return found


def _parse_header(text: str) -> tuple[list[_Element], bool]:
    elements: list[_Element] = []
    form = re.search(rf"^\s*format\s+({'|'.join(_ORDERS)})", text.replace("\r", "\n"), re.MULTILINE)
    if not form or not text.lstrip().lower().startswith("ply"):
        raise FormatError("not a PLY file: it does not begin with `ply` and a known format")

    def kind(name: str) -> np.dtype[Any]:
        return np.dtype((_TYPES | {"bool": "u1"}).get(name, name)).newbyteorder(_ORDERS[form[1]])

    for words in map(str.split, text.splitlines()):
        match words:
            case ["element", name, rows] if rows.isdecimal():
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", length, item, name] if elements:
                elements[-1].properties.append(_Property(name, kind(item), kind(length)))
            case ["property", item, *name] if elements and name and item != "list":
                elements[-1].properties.append(_Property("_".join(name), kind(item), None))
            case ["element" | "property", *_]:
                raise FormatError(f"its header has a line that makes no sense: {' '.join(words)[:80]}")
    if not elements or any(len(each.properties) > MOST_COLUMNS for each in elements):
        raise FormatError(f"its header must have an element, of at most {MOST_COLUMNS} properties")
    for _, _, own in elements:
        own[:] = [
            each._replace(name=name) for each, name in zip(own, distinct_names([p.name for p in own]), strict=True)
        ]
    return elements, form[1] == "ascii"


def _check_first_row(body: bytes, element: _Element) -> None:
    """Rows of another length than the header's would be read askew."""
    if element.rows and body.strip() and all(own.length is None for own in element.properties):
        check_count(len(element.properties), len(body.strip().splitlines()[0].split()), "values in a row")


def _as_doubles(element: _Element) -> _Element:
    double = np.dtype("=f8")
    return element._replace(
        properties=[_Property(p.name, double, None if p.length is None else double) for p in element.properties]
    )


def _read_element(element: _Element, body: memoryview) -> tuple[dict[str, Any], memoryview]:
    """Its columns, and the rest of the body."""
    name, rows, properties = element
    least = sum((own.kind if own.length is None else own.length).itemsize for own in properties)
    what = "points" if name == "vertex" else f"rows of {name}"
    if not least:
        return {}, body
    check_count(rows, min(rows, len(body) // least), what)
    try:
        first, _ = _read_rows(properties, min(rows, 1), body)
        layout: list[Any] = []
        for own in properties:
            size = () if own.length is None else (len(first[own.name][0]) if rows else 0,)
            layout += [*([] if own.length is None else [(f"{own.name} ", own.length)]), (own.name, own.kind, size)]
        if (end := rows * np.dtype(layout).itemsize) <= len(body):  # mostly, all lists are as long as the first
            table = np.frombuffer(body[:end], layout)
            if all(
                own.length is None or np.all(table[f"{own.name} "] == table[own.name].shape[1]) for own in properties
            ):
                return {own.name: table[own.name] for own in properties}, body[end:]
        return _read_rows(properties, rows, body)
    except struct.error as error:
        raise FormatError(f"truncated: it holds fewer than the {rows} {what} that its header promises") from error


def _read_rows(properties: list[_Property], rows: int, body: memoryview) -> tuple[dict[str, Any], memoryview]:
    columns: dict[str, list[Any]] = {own.name: [] for own in properties}
    place = 0

    def take(kind: np.dtype[Any], count: int) -> tuple[Any, ...]:
        nonlocal place
        place += count * kind.itemsize
        return struct.unpack_from(
            f"{kind.str[0].replace('|', '=')}{count}{_STRUCT_CODES[kind.str[1:]]}",
            body,
            place - count * kind.itemsize,
        )

    for _ in range(rows):
        for name, kind, length in properties:
            columns[name].append(take(kind, 1)[0] if length is None else take(kind, int(take(length, 1)[0])))
    scalars = {own.name: np.array(columns[own.name], own.kind) for own in properties if own.length is None}
    return columns | scalars, body[place:]
