"""PLY. NumPy reads the body: trimesh refuses many real files and rounds text to float32, and plyfile is GPL."""

import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import Header, colours, columns_of, distinct_names, fits, from_columns, records
from desc3d.geometry import Cloud
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import MOST_COLUMNS, check_count, triangles

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_ORDERS: dict[str, Any] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_CAMERA = ("view_px", "view_py", "view_pz")  # as PCL writes it
_HEADER_BYTES = 2**20


class _Property(NamedTuple):
    name: str
    kind: np.dtype[Any]
    length: np.dtype[Any] | None  # of a list


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class Ply(Format):
    """Text or binary, of either byte order. It is written as binary."""

    holds = ("normals", "colour", "numbers", "viewpoint", "faces")

    def read(self, path: Path) -> Cloud:
        content = path.read_bytes()
        if not (end := re.search(rb"(?<=\s)end_header[ \t]*(\r\n|\n|\r|$)", content[:_HEADER_BYTES])):
            raise FormatError("truncated, or not a PLY file: it has no end_header line")
        elements, is_text = _parse_header(content[: end.start()].decode("utf-8-sig", "replace"))
        body = memoryview(content)[end.end() :]
        if is_text:  # its numbers become a binary body of doubles
            _check_first_row(bytes(body[:_HEADER_BYTES]), elements[0])
            body = np.fromstring(bytes(body).rstrip(b"\0\x1a"), sep=" ").data.cast("B")
        found, size = {}, len(body)
        for element in elements:
            found[element.name], body = _read_element(_as_doubles(element) if is_text else element, body)
        if len(bytes(body).strip(b"\0\r\n ")) > max(size / 100, 16):
            raise FormatError("ambiguous: it holds more than its header describes")
        declared = next((each.properties for each in elements if each.name == "vertex"), [])
        columns = {own.name: found["vertex"].pop(own.name) for own in declared if own.length is None}
        if is_text:
            columns |= {own.name: _narrowed(columns[own.name], own) for own in declared if own.length is None}
        polygons = next((found["face"].pop(name) for name in list(found.get("face", ())) if "vertex_ind" in name), None)
        camera = found.pop("camera", {})
        unread = [f"{element} {name}" for element, own in found.items() for name in own if len(own[name])]
        return from_columns(
            columns,
            [camera[name][0] for name in _CAMERA] if all(len(camera.get(name, ())) for name in _CAMERA) else None,
            None if polygons is None else triangles(polygons),
            Header(unread=tuple(unread)),
        )

    def write(self, path: Path, cloud: Cloud) -> None:
        names = {np.dtype(code): name for name, code in _TYPES.items()}
        columns = columns_of(cloud) | colours(cloud.fields)
        tables = {"vertex": records({name: own if own.dtype in names else _held(own) for name, own in columns.items()})}
        if cloud.viewpoint is not None:
            tables["camera"] = records(dict(zip(_CAMERA, cloud.viewpoint[:, None], strict=True)))
        lines = ["ply", "format binary_little_endian 1.0"]
        for element, table in tables.items():
            lines += [f"element {element} {len(table)}"]
            lines += [f"property {names[table.dtype[name]]} {name}" for name in table.dtype.names or ()]
        if cloud.faces is not None:
            lines += [f"element face {len(cloud.faces)}", "property list uchar int vertex_indices"]
            tables["face"] = np.rec.fromarrays([np.full(len(cloud.faces), 3), *cloud.faces.T], dtype="u1,<i4,<i4,<i4")
        with path.open("wb") as file:
            file.write("\n".join([*lines, "end_header\n"]).encode())
            for table in tables.values():
                table.tofile(file)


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


def _narrowed(column: NDArray[Any], declared: _Property) -> NDArray[Any]:
    """Text may have more digits than its declared type."""
    return column.astype(declared.kind) if fits(column, declared.kind) else column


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
            f"{kind.str[0].replace('|', '=')}{count}{kind.char.replace('l', 'q').replace('L', 'Q')}",
            body,
            place - count * kind.itemsize,
        )

    for _ in range(rows):
        for name, kind, length in properties:
            columns[name].append(take(kind, 1)[0] if length is None else take(kind, int(take(length, 1)[0])))
    scalars = {own.name: np.array(columns[own.name], own.kind) for own in properties if own.length is None}
    return columns | scalars, body[place:]


def _held(column: NDArray[Any]) -> NDArray[Any]:
    return column.astype(next((kind for kind in ("u1", "i4") if fits(column, kind)), "f8"))
