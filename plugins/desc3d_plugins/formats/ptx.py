"""Leica's PTX: gridded scans one after another, each with its pose."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import COLOUR, Header, blocks, from_columns, stacked, unnamed
from desc3d.geometry import Cloud, Points, move
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import check_count
from desc3d_plugins.formats._lines import Lines, open_text, text_blocks

_HEADER_LINES = 10
_NAMES = (*"xyz", "intensity", *COLOUR)


class Ptx(Format):
    """All scans as one cloud, each under its pose. Cells with no return are dropped."""

    requires = ("pyarrow",)

    def read(self, path: Path) -> Cloud:
        parts, poses = [], []
        with open_text(path) as file:
            lines = Lines((block.replace(",", ".") for block in text_blocks(file)), path)
            while first := lines.words():
                head = [first, *filter(None, (lines.words() for _ in range(_HEADER_LINES - 1)))]
                check_count(_HEADER_LINES, len(head), "lines before a scan")
                (across,), (down,), pose = head[0], head[1], np.array(head[6:], float).T
                parts.append(_read_scan(lines, int(across) * int(down), pose))
                poses.append(pose)
        if not parts:
            raise FormatError("it is empty")
        for number, part in enumerate(parts if len(parts) > 1 else ()):
            part["ptx_scan"] = np.full(len(part["x"]), number, np.uint32)
        stations = dict(enumerate(poses))
        header = Header(unread=("the grid of rows and columns",), stations=stations, station_field="ptx_scan")
        return from_columns(stacked(parts), poses[0][:3, 3] if len(parts) == 1 else None, header=header)


def _read_scan(lines: Lines, count: int, pose: Points) -> dict[str, NDArray[Any]]:
    columns = lines.columns(count, lambda width: [*_NAMES, *map(unnamed, range(len(_NAMES), width))][:width])
    for rows in blocks(count):
        points = np.stack([columns[axis][rows] for axis in "xyz"], 1)
        points[~points.any(1)] = np.nan
        for axis, values in zip("xyz", move(points, pose).T, strict=True):
            columns[axis][rows] = values
    return columns
