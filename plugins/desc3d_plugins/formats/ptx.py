"""Leica's PTX: gridded scans one after another, each with its pose."""

from itertools import islice
from pathlib import Path

import numpy as np

from desc3d.errors import FormatError
from desc3d.files import COLOUR, Header, from_columns, stacked
from desc3d.geometry import Cloud, move
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import check_count, load_rows
from desc3d_plugins.formats.text.codec import open_text

_HEADER_LINES = 10


class Ptx(Format):
    """All scans as one cloud, each under its pose."""

    def read(self, path: Path) -> Cloud:
        """All scans, each under its pose. Cells with no return are NaN."""
        parts, sensor = [], None
        with open_text(path) as file:
            lines = (line.replace(",", ".") for line in file if not line.isspace())
            while head := list(islice(lines, _HEADER_LINES)):
                check_count(_HEADER_LINES, len(head), "lines before a scan")
                count, pose = int(head[0]) * int(head[1]), load_rows(head[6:]).T
                rows = load_rows(islice(lines, count))
                check_count(count, len(rows))
                rows[~rows[:, :3].any(1), :3] = np.nan
                rows[:, :3], sensor = move(rows[:, :3], pose), pose[:3, 3]
                names = (*"xyz", "intensity", *COLOUR, *(f"column_{place + 1}" for place in range(7, rows.shape[1])))
                parts.append(dict(zip(names, rows.T, strict=False)))
        if not parts:
            raise FormatError("it is empty")
        unread = ("the grid of rows and columns",)
        return from_columns(stacked(parts), sensor if len(parts) == 1 else None, header=Header(unread=unread))
