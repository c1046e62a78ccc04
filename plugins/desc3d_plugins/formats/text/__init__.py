"""Tables of text."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.files import (
    COLOUR,
    NORMAL,
    PTS_INTENSITY,
    colour_bytes,
    columns_of,
    distinct_names,
    fits,
    has_names,
    is_text,
)
from desc3d.geometry import Cloud
from desc3d_plugins.formats._common import TableFormat
from desc3d_plugins.formats._lines import encoded, write_lines
from desc3d_plugins.formats.text.cells import guarded
from desc3d_plugins.formats.text.doubt import first_column_doubt

_AXES = ("x", "y", "z")


class Text(TableFormat):
    """A line for each point."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "text")
    requires = ("pyarrow",)

    def read(self, path: Path) -> Cloud:
        from desc3d_plugins.formats.text.reading import read

        return read(path, self.config.columns)

    def write(self, path: Path, cloud: Cloud) -> None:
        columns, is_csv = columns_of(cloud), path.suffix.lower() == ".csv"
        names = [guarded(name) for name in distinct_names([re.sub(r"[\s,;|\"]", "_", name) for name in columns])]
        values = [
            np.frompyfunc(lambda cell: guarded(str(cell)), 1, 1)(own) if is_text(own) else own
            for own in columns.values()
        ]
        with path.open("wb") as file:
            if is_csv:
                file.write(encoded(",".join(names) + "\n"))
            elif has_names(cloud) or first_column_doubt(columns):
                file.write(
                    encoded(" ".join(["#", *names]) + "\n")
                )  # programs that expect no header pass over a comment
            write_lines(file, values, "," if is_csv else " ")


class Pts(TableFormat):
    """A table whose counts of points are checked."""

    holds = ("8-bit colour", "intensity")
    requires = ("pyarrow",)

    def read(self, path: Path) -> Cloud:
        from desc3d_plugins.formats.text.reading import read

        return read(path, self.config.columns, True, [(*_AXES, "intensity"), (*_AXES, "intensity", *COLOUR)])

    def caveats(self, cloud: Cloud) -> list[str]:
        if "intensity" not in cloud.fields or _is_pts_intensity(cloud.fields["intensity"]):
            return []
        return ["will not hold intensity as it is: PTS has whole numbers from -2048 to 2047, so it is scaled to those"]

    def write(self, path: Path, cloud: Cloud) -> None:
        colour = colour_bytes(cloud.fields)
        intensity = cloud.fields.get("intensity", np.zeros(len(cloud), np.int8) if colour else None)
        with path.open("wb") as file:
            file.write(b"%d\n" % len(cloud))
            write_lines(file, [*cloud.points.T, *([] if intensity is None else [_pts_intensity(intensity)]), *colour])


def _is_pts_intensity(column: NDArray[Any]) -> bool:
    return bool(PTS_INTENSITY[0] <= column.min() and column.max() <= PTS_INTENSITY[1] and fits(column, np.int16))


def _pts_intensity(column: NDArray[Any]) -> NDArray[Any]:
    if _is_pts_intensity(column):
        return column
    column = np.nan_to_num(column, posinf=0, neginf=0)
    low, high = min(float(column.min()), 0), float(column.max())
    top = next((top for top in (1, 255, 65535) if high <= top and not low), max(high, low + 1))
    scaled = (column.astype(np.float32) - low) * ((PTS_INTENSITY[1] - PTS_INTENSITY[0]) / (top - low)) + PTS_INTENSITY[
        0
    ]
    return np.asarray(scaled.round(), np.int16)


class Open3dText(TableFormat):
    """Six columns: a point, and its normal or colour."""

    requires = ("pyarrow",)

    def read(self, path: Path) -> Cloud:
        from desc3d_plugins.formats.text.reading import read

        return read(path, self.config.columns, usual=[_AXES + (COLOUR if path.suffix.lower() == ".xyzrgb" else NORMAL)])
