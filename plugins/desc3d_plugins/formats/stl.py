"""STL."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.errors import FormatError
from desc3d.files import blocks, single_is_enough
from desc3d.geometry import Cloud, Indices, Points
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import check_count, mapped
from desc3d_plugins.formats._lines import encoded, map_in_order, number_rows, open_text, text_blocks, write_lines

_HEADER = 84
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_VERTEX = re.compile(rb"vertex[ \t]+([-+.\dn]\S*[ \t]+\S+[ \t]+\S+)", re.IGNORECASE)
_BETWEEN = [" ", " ", "\nouter loop\nvertex ", *[" ", " ", "\nvertex "] * 2, " ", " "]


class Stl(Format):
    """Three vertices for each triangle. It is written as text where float32 is not enough."""

    holds = ("faces",)
    needs_faces = True
    requires = ("pyarrow",)

    def read(self, path: Path) -> Cloud:
        content = mapped(path)
        start, promised = bytes(content[:200]), int.from_bytes(content[80:_HEADER], "little")
        held = (len(content) - _HEADER) // _TRIANGLE.itemsize
        if promised > held and (b"\0" in start or b"solid" not in start.lower()):
            check_count(promised or 1, max(held, 0), "triangles")
        if promised <= held:  # binary, whatever it begins with. Some programs pad the end.
            corners = np.frombuffer(content, _TRIANGLE, promised, _HEADER)["corners"]
            points = corners.astype(np.float64, order="C").reshape(-1, 3)
        elif b"endsolid" in bytes(content[-1000:]).lower():
            points = _read_text(path)
        else:
            raise FormatError("truncated: it has no endsolid line")
        return Cloud(points, faces=np.arange(len(points)).reshape(-1, 3) if len(points) else None)

    def write(self, path: Path, cloud: Cloud) -> None:
        faces = np.asarray(cloud.faces)

        def packed(rows: slice) -> Any:
            records = np.zeros(rows.stop - rows.start, _TRIANGLE)
            records["normal"], records["corners"] = _triangles(cloud.points, faces[rows])
            return records.view(np.uint8)

        with path.open("wb") as file:
            if single_is_enough(cloud):
                file.write(b"desc3d".ljust(80) + len(faces).to_bytes(4, "little"))
                file.writelines(map_in_order(packed, blocks(len(faces), 2**13)))
                return
            file.write(b"solid desc3d\n")
            for rows in blocks(len(faces), 2**16):
                normals, corners = _triangles(cloud.points, faces[rows])
                columns = [*normals.T, *corners.reshape(-1, 9).T]
                write_lines(file, columns, _BETWEEN, "facet normal ", "\nendloop\nendfacet\n")
            file.write(b"endsolid desc3d\n")


def _triangles(points: Points, faces: Indices) -> tuple[Points, Points]:
    """(F, 3) unit normals and (F, 3, 3) corners."""
    corners = points.take(faces, 0) if points.flags.c_contiguous else points[faces]  # `take` is faster, or else copies
    first, second, third = corners.transpose(1, 2, 0).copy()  # an axis in each row, which NumPy is fast on
    (ax, ay, az), (bx, by, bz) = second - first, third - first
    normals = np.array([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])
    return (normals / np.sqrt((normals**2).sum(0)).clip(1e-300)).T, corners


def _read_text(path: Path) -> Points:
    def vertices(block: str) -> Points:
        rows = number_rows(b"\n".join([*_VERTEX.findall(encoded(block)), b""]))
        return rows if len(rows) else np.empty((0, 3))

    with open_text(path) as file:
        points = np.concatenate(list(map_in_order(vertices, text_blocks(file))))
    if len(points) % 3:
        raise FormatError(f"truncated or damaged: its {len(points)} vertices make no whole triangles")
    return points
