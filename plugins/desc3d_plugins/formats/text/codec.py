"""Tables of text as people save them: XYZ, CSV, TXT and PTS."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import (
    COLOUR,
    NORMAL,
    colour_bytes,
    columns_of,
    fits,
    from_columns,
    has_names,
    is_text,
    named_by_content,
)
from desc3d.geometry import Cloud
from desc3d_plugins.formats._common import by_name, check_count, load_rows
from desc3d_plugins.formats.text.layout import MISSING, Layout, cells_of, find_layout, has_content, is_number

_HEAD, _LONGEST_LINE, _BATCH = 1000, 2**18, 50_000
# A decimal point among decimal commas may group thousands, so it must not read as a number.
_FROM_COMMAS = str.maketrans(",.", ".,")


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def read(path: Path, counted: bool = False, coloured: bool = False) -> Cloud:
    """With `counted`, a line of one whole number promises that many points, as in PTS. `coloured` is XYZRGB."""
    with open_text(path) as file:
        head = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEAD))
        if any(len(line) == _LONGEST_LINE for line in head):
            raise FormatError(f"not a table of points: a line is longer than {_LONGEST_LINE} characters")
        if not (layout := find_layout(head)):
            return from_columns(dict.fromkeys("xyz", np.empty(0)))
        file.seek(0)
        batches, counts = [], []
        for start, lines in _batches(file):
            counts += [int(line) for line in lines if line.strip().isdecimal()] if counted else []
            skipped = max(layout.first - start, 0)
            batches.append(_parse(lines[skipped:], start + skipped, layout, counted))
    rows = np.concatenate(batches)
    if counts:
        check_count(sum(counts), len(rows))
    columns = [_from_words(own, layout) if own.dtype == object else own for own in by_name(rows).values()]
    while len(columns) > 3 and columns[-1].dtype.kind == "f" and np.isnan(columns[-1]).all():
        columns.pop()  # a separator at the end of each line
    if layout.names:
        return from_columns(dict(zip(layout.names, columns, strict=False)))
    if counted and len(columns) in (4, 7):
        return from_columns(dict(zip((*"xyz", "intensity", *COLOUR), columns, strict=False)))
    if coloured and len(columns) == 6:
        return from_columns(dict(zip((*"xyz", *COLOUR), columns, strict=True)))
    _check_not_numbered(named := named_by_content(columns))
    return from_columns(named)


def _from_words(column: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """Text or, if the column was only empty at first, numbers."""
    cells = [cell.strip() for cell in column]
    try:
        return np.array([math.nan if cell.lower() in MISSING else float(cell) for cell in cells])
    except ValueError:
        return np.array([cell.translate(_FROM_COMMAS) for cell in cells] if layout.decimal_comma else cells, str)


def _batches(file: TextIO) -> Iterator[tuple[int, list[str]]]:
    start = 1
    while lines := list(islice(file, _BATCH)):
        yield start, lines
        start += len(lines)


def _parse(lines: list[str], start: int, layout: Layout, counted: bool) -> NDArray[Any]:
    kinds = [(f"f{place}", kind) for place, kind in enumerate(layout.kinds)]
    comma_parts = layout.separator == ","  # then decimal commas are in quotes, which the slow way handles
    lines = [line.translate(_FROM_COMMAS) for line in lines] if layout.decimal_comma and not comma_parts else lines
    try:
        if not (layout.decimal_comma and comma_parts):
            comments = None if object in layout.kinds else "#"
            return load_rows(lines, dtype=kinds, delimiter=layout.separator, quotechar='"', comments=comments, ndmin=1)
    except (ValueError, OverflowError):
        pass  # odd rows, which are passed over or named below
    rows = []
    for number, line in enumerate(lines, start):
        if has_content(line) and not (counted and line.strip().isdecimal()):
            cells = cells_of(line.partition(" #")[0], layout.separator)
            if layout.decimal_comma and comma_parts:
                cells = [cell.translate(_FROM_COMMAS) for cell in cells]
            if not layout.names or any(map(is_number, cells)) or cells[1:3] != layout.names[1:3]:
                rows.append(_values(cells, layout, number))  # and not the header again, as in joined files
    return np.array(rows, kinds)


def _values(cells: list[str], layout: Layout, number: int) -> tuple[Any, ...]:
    if len(cells) != len(layout.kinds):
        widths = f"line {number} has {len(cells)} values, and line {layout.first} has {len(layout.kinds)}"
        raise FormatError(f"truncated or uneven: {widths}")
    values: list[Any] = []
    for cell, kind in zip(cells, layout.kinds, strict=True):
        try:
            number_or_hole = "nan" if cell.lower() in MISSING else cell.replace("\u2212", "-")
            values.append(cell if kind is object else kind(number_or_hole))
        except ValueError:
            shown = cell.translate(_FROM_COMMAS) if layout.decimal_comma else cell
            fix = "Use one decimal mark, and do not group thousands" if is_number(shown) else "It is not a number"
            raise FormatError(f"line {number} has `{shown[:40]}`. {fix}") from None
    return tuple(values)


def _check_not_numbered(named: dict[str, NDArray[Any]]) -> None:
    """Surveyors put a point's number first, and often its northing before its easting. Scanners put row and column."""
    first, *others = named.values()
    if len(others) < 3 or len(first) < 4 or is_text(first) or not fits(first, np.int64) or not np.ptp(first):
        return
    fractional = [
        not is_text(own) and not fits(np.nan_to_num(own), np.int64) and name not in NORMAL
        for name, own in named.items()
    ]
    if np.all(np.diff(first) == 1) or [True] * 3 in (fractional[1:4], fractional[2:5]):
        raise FormatError("ambiguous: its first column looks like point numbers. Add a header such as `id x y z`")


def write(path: Path, cloud: Cloud, separator: str = " ") -> None:
    columns = columns_of(cloud)
    header = separator == "," or has_names(cloud)
    # As a comment, the header of an .xyz is passed over by programs that expect none.
    names = separator.join(re.sub(r"[\s,;|\"]", "_", name) for name in columns)
    _write_rows(path, ["# " * (separator == " ") + names] * header, columns.values(), separator)


def write_pts(path: Path, cloud: Cloud) -> None:
    colour = colour_bytes(cloud.fields)
    intensity = [cloud.fields.get("intensity", np.zeros(len(cloud), int))] * bool(colour or "intensity" in cloud.fields)
    _write_rows(path, [str(len(cloud))], [*cloud.points.T, *intensity, *colour], " ")


def _write_rows(path: Path, head: list[str], columns: Iterable[NDArray[Any]], separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{line}\n" for line in head)
        write_columns(file, list(columns), separator)


def write_columns(file: TextIO, columns: list[NDArray[Any]], separator: str = " ") -> None:
    """Each number with the digits that give it back exactly."""
    writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for start in range(0, len(columns[0]), _BATCH):
        batch = (own[start : start + _BATCH] for own in columns)
        writer.writerows(
            zip(*((own.astype(int) if fits(own, np.int32) else own).tolist() for own in batch), strict=True)
        )
