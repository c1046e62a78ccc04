"""OFF, with its vertices as the file numbers them. trimesh splits, drops and reorders those."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.errors import FormatError
from desc3d.files import COLOUR, NORMAL, Header, colour_bytes, fits, from_columns, unnamed
from desc3d.geometry import Cloud
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import check_count, triangles
from desc3d_plugins.formats._lines import Lines, number_rows, open_text, text_blocks, write_lines


class Off(Format):
    """The vertices as the file numbers them."""

    holds = ("normals", "8-bit colour", "alpha", "faces")
    requires = ("pyarrow",)

    def read(self, path: Path) -> Cloud:
        with open_text(path) as file:
            lines = Lines(text_blocks(file), path)
            # ModelNet glues the counts to the keyword.
            if not (start := re.fullmatch(r"((?:ST)?C?N?)OFF(.*)", " ".join(lines.words()))):
                raise FormatError("not an OFF file: it does not begin with OFF")
            if len(counts := start[2].split() or lines.words()) < 2:
                raise FormatError("truncated: it has no counts of vertices and faces")
            known = (*"xyz", *NORMAL * ("N" in start[1]), *(*COLOUR, "alpha") * ("C" in start[1]))

            def names(width: int) -> list[str]:
                textures = ["s", "t"] * ("ST" in start[1])
                return [*[*known, *map(unnamed, range(len(known), width))][: width - len(textures)], *textures]

            columns = lines.columns(int(counts[0]), names)
            faces, held, coloured = [np.empty((0, 3), np.int64)], 0, False
            for rows in lines.runs(int(counts[1]), _face_rows):
                polygons, has_more = _polygons(rows)
                faces.append(triangles(polygons))
                held, coloured = held + len(polygons), coloured or has_more
            check_count(int(counts[1]), held, "faces")
        return from_columns(columns, None, np.concatenate(faces), Header(unread=("face colours",) * coloured))

    def caveats(self, cloud: Cloud) -> list[str]:
        is_lost = "alpha" in cloud.fields and not (colour_bytes(cloud.fields) and fits(cloud.fields["alpha"], np.uint8))
        return ["will not hold: alpha, unless it is in bytes beside a colour"] * is_lost

    def write(self, path: Path, cloud: Cloud) -> None:
        colour, alpha = colour_bytes(cloud.fields), cloud.fields.get("alpha")
        if colour:
            colour.append(alpha if alpha is not None and fits(alpha, np.uint8) else np.full(len(cloud), 255, np.uint8))
        normals = [] if cloud.normals is None else list(cloud.normals.T)
        faces = np.empty((0, 3), np.int64) if cloud.faces is None else cloud.faces
        with path.open("wb") as file:
            file.write(f"{'C' * bool(colour)}{'N' * bool(normals)}OFF\n{len(cloud)} {len(faces)} 0\n".encode())
            write_lines(file, [*cloud.points.T, *normals, *colour])
            write_lines(file, list(faces.T), start="3 ")


def _face_rows(block: bytes) -> Any:
    """An array if all faces have as many corners, and else lists."""
    with suppress(ValueError):
        if len(rows := number_rows(block)) and np.all(rows[:, 0] == rows[0, 0]) and rows.shape[1] > rows[0, 0]:
            return rows
    return [list(map(float, words)) for line in block.splitlines() if (words := line.partition(b"#")[0].split())]


def _polygons(rows: Any) -> tuple[Any, bool]:
    """The corners of each whole face, and whether any has more values after them."""
    if isinstance(rows, np.ndarray):
        return rows[:, 1 : int(rows[0, 0]) + 1], bool(rows.shape[1] > rows[0, 0] + 1)
    return [row[1 : int(row[0]) + 1] for row in rows if len(row) > row[0]], any(len(row) > row[0] + 1 for row in rows)
