"""OBJ and OFF, with their vertices as the file numbers them. trimesh splits, drops and reorders those."""

import re
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import COLOUR, NORMAL, Header, colour_bytes, colours, from_columns
from desc3d.geometry import Cloud
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import check_count, load_rows, triangles
from desc3d_plugins.formats.text.codec import open_text, write_columns

_OBJ_UNREAD = {"vt": "texture coordinates", "usemtl": "materials", "l": "lines", "g": "groups"}


class Obj(Format):
    """The vertices as the file numbers them."""

    holds = ("normals", "colour", "faces")

    def read(self, path: Path) -> Cloud:
        with open_text(path) as file:
            lines = file.read().replace("\\\n", " ").splitlines()
        vertices: list[str] = []
        normals, polygons, keys, widths, own_normals = [], [], set(), set(), True
        for key, *words in filter(None, (line.partition("#")[0].split() for line in lines)):
            keys.add(key)
            if key == "v":
                vertices.append(" ".join(words))
                widths.add(len(words))
            elif key == "vn":
                normals.append(" ".join(words))
            elif key == "f":
                corners = [word.split("/") for word in words]
                own_normals = own_normals and all(len(each) < 3 or each[2] == each[0] for each in corners)
                polygons.append(
                    tuple(row - 1 if (row := int(each[0])) >= 0 else len(vertices) + row for each in corners)
                )
        if min(widths, default=3) < 3 or min(map(len, polygons), default=3) < 2:
            raise FormatError("truncated: a vertex or a face has too few values")
        if keys and not keys & {"v", "o", "g", "mtllib"}:
            raise FormatError("not an OBJ file: it has no vertices")
        names = (*"xyz", *COLOUR) if min(widths, default=3) >= 6 else tuple("xyz")
        columns = dict(zip(names, load_rows(vertices, usecols=range(len(names))).T, strict=True))
        unread = [what for key, what in _OBJ_UNREAD.items() if key in keys]
        if own_normals and len(normals) == len(vertices) > 0:
            columns |= dict(zip(NORMAL, load_rows(normals).T, strict=True))
        elif normals:
            unread.append("the normals of faces' corners")
        return from_columns(columns, None, triangles(polygons), Header(unread=tuple(unread)))

    def write(self, path: Path, cloud: Cloud) -> None:
        colour = [own / np.iinfo(own.dtype).max for own in colours(cloud.fields).values()]
        with path.open("w", encoding="ascii") as file:
            _write_lines(file, "v" + " {}" * (3 + len(colour)), np.column_stack([cloud.points, *colour]))
            if cloud.normals is not None:
                _write_lines(file, "vn {} {} {}", cloud.normals)
            if cloud.faces is not None:
                _write_lines(
                    file, "f {} {} {}" if cloud.normals is None else "f {0}//{0} {1}//{1} {2}//{2}", cloud.faces + 1
                )


class Off(Format):
    """The vertices as the file numbers them."""

    holds = ("normals", "8-bit colour", "alpha", "faces")

    def read(self, path: Path) -> Cloud:
        with open_text(path) as file:
            lines = filter(None, (line.partition("#")[0].strip() for line in file))
            # ModelNet glues the counts to the keyword.
            if not (start := re.fullmatch(r"((?:ST)?C?N?)OFF(.*)", next(lines, ""))):
                raise FormatError("not an OFF file: it does not begin with OFF")
            if len(counts := (start[2].strip() or next(lines, "")).split()) < 2:
                raise FormatError("truncated: it has no counts of vertices and faces")
            rows = load_rows(islice(lines, int(counts[0])))
            check_count(int(counts[0]), len(rows))
            faces = [line.split() for line in islice(lines, int(counts[1]))]
        polygons = [list(map(int, words[1 : size + 1])) for words in faces if len(words) > (size := int(words[0]))]
        check_count(int(counts[1]), len(polygons), "faces")
        names = (*"xyz", *NORMAL * ("N" in start[1]), *(*COLOUR, "alpha") * ("C" in start[1]))
        unread = ["face colours"] * any(len(words) > int(words[0]) + 1 for words in faces)
        unread += ["texture coordinates"] * ("ST" in start[1])
        columns = dict(zip(names, rows.T if len(rows) else np.empty((3, 0)), strict=False))
        return from_columns(columns, None, triangles(polygons), Header(unread=tuple(unread)))

    def write(self, path: Path, cloud: Cloud) -> None:
        colour = colour_bytes(cloud.fields)
        colour += [cloud.fields.get("alpha", np.full(len(cloud), 255))] * bool(colour)
        normals, faces = (
            [] if cloud.normals is None else list(cloud.normals.T),
            () if cloud.faces is None else cloud.faces,
        )
        with path.open("w", encoding="ascii", newline="") as file:
            file.write(f"{'C' * bool(colour)}{'N' * bool(normals)}OFF\n{len(cloud)} {len(faces)} 0\n")
            write_columns(file, [*cloud.points.T, *normals, *colour])
            _write_lines(file, "3 {} {} {}", np.asarray(faces))


def _write_lines(file: TextIO, pattern: str, rows: NDArray[Any]) -> None:
    file.writelines(f"{pattern.format(*row.tolist())}\n" for row in rows)
