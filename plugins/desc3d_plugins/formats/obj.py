"""OBJ, with its vertices as the file numbers them. trimesh splits, drops and reorders those."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import COLOUR, NORMAL, Header, blocks, colours, from_columns
from desc3d.geometry import Cloud, Indices, Points
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import triangles
from desc3d_plugins.formats._lines import (
    count_lines,
    encoded,
    map_in_order,
    number_rows,
    open_text,
    read_line,
    text_blocks,
    write_lines,
)

_UNREAD = {b"vt": "texture coordinates", b"usemtl": "materials", b"l": "lines", b"g": "groups"}


@dataclass
class _Block:
    """What some lines hold."""

    keys: set[bytes] = field(default_factory=set)
    vertices: Points = field(default_factory=lambda: np.empty((0, 6)))
    normals: Points = field(default_factory=lambda: np.empty((0, 3)))
    faces: Indices = field(default_factory=lambda: np.empty((0, 3), np.int64))
    is_relative: Any = False  # for each corner, whether it counts from the block's first vertex
    shares_numbers: bool = True  # whether each corner's normal has its vertex's number


class Obj(Format):
    """The vertices as the file numbers them."""

    holds = ("normals", "colour", "faces")
    requires = ("pyarrow",)

    def read(self, path: Path) -> Cloud:
        with open_text(path) as file:
            parts = list(map_in_order(_read_block, _whole_statements(file))) or [_Block()]
        keys, count = set[bytes]().union(*(part.keys for part in parts)), 0
        if keys and not keys & {b"v", b"o", b"g", b"mtllib"}:
            raise FormatError("not an OBJ file: it has no vertices")
        for part in parts:
            part.faces += count * part.is_relative
            count += len(part.vertices)
        unread = [what for key, what in _UNREAD.items() if key in keys]
        columns = dict(zip("xyz", np.concatenate([part.vertices[:, :3] for part in parts]).T, strict=True))
        if count and all(part.vertices.shape[1] >= 6 for part in parts):
            columns |= {name: np.concatenate([own.vertices[:, n] for own in parts]) for n, name in enumerate(COLOUR, 3)}
        elif b"colour" in keys:
            unread.append("the colours that only some vertices have")
        normals = np.concatenate([part.normals for part in parts])
        if len(normals) == count > 0 and all(part.shares_numbers for part in parts):
            columns |= dict(zip(NORMAL, normals.T, strict=True))
        elif len(normals):
            unread.append("the normals of faces' corners")
        return from_columns(columns, None, np.concatenate([part.faces for part in parts]), Header(unread=tuple(unread)))

    def write(self, path: Path, cloud: Cloud) -> None:
        colour = colours(cloud.fields).values()
        with path.open("wb") as file:
            for rows in blocks(len(cloud), 2**17):
                fractions = [(own[rows] / np.iinfo(own.dtype).max).round(6) for own in colour]
                write_lines(file, [*cloud.points[rows].T, *fractions], start="v ")
            if cloud.normals is not None:
                write_lines(file, list(cloud.normals.T), start="vn ")
            for rows in blocks(0 if cloud.faces is None else len(cloud.faces), 2**17):
                corners = list(np.asarray(cloud.faces)[rows].T + 1)
                if cloud.normals is None:
                    write_lines(file, corners, start="f ")
                else:
                    write_lines(file, [own for own in corners for _ in range(2)], ["//", " "] * 2 + ["//"], "f ")


def _whole_statements(file: TextIO) -> Iterator[bytes]:
    """Blocks in which lines that end in a backslash are joined to the next."""
    for block in text_blocks(file):
        while block.endswith("\\\n"):
            block += read_line(file).removesuffix("\n") + "\n"
        yield encoded(block.replace("\\\n", " ") if "\\" in block else block)


def _read_block(text: bytes) -> _Block:
    statements, earlier = _statements(text)
    block = _Block(set(statements))
    if b"v" in statements:
        block.vertices, has_colour = _vertices(statements[b"v"])
        block.keys |= {b"colour"} if has_colour else set()
    if b"vn" in statements:
        block.normals = number_rows(statements[b"vn"])
    if b"f" in statements:
        corners, sources, block.shares_numbers = _faces(statements[b"f"])
        block.is_relative = corners < 0 if corners.min(initial=0) < 0 else False
        block.faces = (
            corners - 1
            if block.is_relative is False
            else np.where(corners < 0, corners + earlier[sources], corners - 1)
        )
    return block


def _statements(text: bytes) -> tuple[dict[bytes, bytes], NDArray[Any]]:
    """For each keyword, the rest of its lines. And for each face, as (F, 1), how many vertices come before it."""
    key, count = text[: text.find(b" ", 0, 8) + 1], count_lines(text)
    if key[:-1].isalpha() and b"#" not in text:  # mostly, all lines are of one kind
        rest = text[len(key) :].replace(b"\n" + key, b"\n")
        if len(rest) == len(text) - count * len(key):
            return {key[:-1]: rest}, np.zeros((count, 1), np.int64)
    lines: dict[bytes, list[bytes]] = {b"v": []}
    earlier = []
    for words in filter(None, (line.partition(b"#")[0].split(None, 1) for line in text.split(b"\n"))):
        if len(words) == 1 and words[0] in (b"v", b"vn", b"f"):
            raise FormatError("truncated: a vertex or a face has too few values")
        lines.setdefault(words[0], []).append(words[-1])
        if words[0] == b"f":
            earlier.append(len(lines[b"v"]))
    return {key: b"\n".join(own) + b"\n" for key, own in lines.items() if own}, np.array(earlier, np.int64)[:, None]


def _vertices(text: bytes) -> tuple[Points, bool]:
    """The values that all of them have, and whether any has a colour."""
    try:
        widest = (rows := number_rows(text)).shape[1]
    except ValueError:
        lines = [line.split() for line in text.splitlines()]
        widest, width = max(map(len, lines)), min(map(len, lines))
        rows = np.array([words[:width] for words in lines], float)
    if rows.shape[1] < 3:
        raise FormatError("truncated: a vertex has too few values")
    return rows, widest >= 6


def _faces(text: bytes) -> tuple[Indices, Indices, bool]:
    """Triangles of the file's own numbers, the line of each, and whether normals are numbered as their vertices."""
    first = text[: text.index(b"\n")].split()
    count, slashes, given = count_lines(text), first[0].count(b"/"), len(re.findall(rb"-?\d+", first[0]))
    if text.count(b"/") == count * len(first) * slashes and len(first) >= 3:
        try:
            rows = number_rows(text.replace(b"//", b" ").replace(b"/", b" ") if slashes else text)
            numbers = rows.reshape(count, len(first), given)
        except ValueError:
            pass  # they differ in their corners
        else:
            shared = slashes < 2 or np.array_equal(numbers[..., 0], numbers[..., -1])
            return triangles(numbers[..., 0]), np.arange(count).repeat(len(first) - 2), shared
    faces = [[word.split(b"/") for word in line.split()] for line in text.splitlines()]
    if min(map(len, faces)) < 2:
        raise FormatError("truncated: a face has too few values")
    shared = all(len(corner) < 3 or corner[2] == corner[0] for face in faces for corner in face)
    sources = np.arange(count).repeat([len(face) - 2 for face in faces])
    return triangles([[int(corner[0]) for corner in face] for face in faces]), sources, shared
