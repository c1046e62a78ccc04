"""Tables of text as people save them: XYZ, CSV, TXT and PTS."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from desc3d.files.fields import (
    COLOUR,
    colour_bytes,
    columns_of,
    fits,
    has_names,
    named_by_content,
    usual_names,
)
from desc3d.files.formats.table import MOST_COLUMNS, Table, by_name, check_count, load_rows
from desc3d.geometry import Cloud

_HEAD, _LONGEST_LINE, _BATCH = 1000, 2**18, 50_000
_FILLER, _COMMENTS = ' \t\r\n\x1a\xa0,;|"', ("#", "//", "%")
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,' \xa0\u202f]\d{3})+([.,]\d*)?")
_MISSING = ("", "na", "n/a", "#n/a", "null", "none")
# A decimal point among decimal commas may group thousands, so it must not read as a number.
_FROM_COMMAS = str.maketrans(",.", ".,")


@dataclass(frozen=True)
class _Layout:
    """`first` is the number of the first line of points, from 1. `texts` says which columns hold no numbers."""

    first: int
    separator: str | None
    decimal_comma: bool
    texts: list[bool]
    names: list[str] | None


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def read(path: Path, counted: bool = False) -> Table:
    """With `counted`, a line of one whole number promises that many points, as in PTS."""
    with open_text(path) as file:
        head = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEAD))
        if any(len(line) == _LONGEST_LINE for line in head):
            raise ValueError(f"not a table of points: a line is longer than {_LONGEST_LINE} characters")
        if not (layout := _find_layout(head)):
            return Table(dict.fromkeys("xyz", np.empty(0)))
        file.seek(0)
        batches, counts = [], []
        for start, lines in _batches(file):
            counts += [int(line) for line in lines if line.strip().isdecimal()] if counted else []
            skipped = max(layout.first - start, 0)
            batches.append(_parse(lines[skipped:], start + skipped, layout, counted))
    rows = np.concatenate(batches)
    if counts:
        check_count(sum(counts), len(rows))
    columns = [own.astype(str) if own.dtype == object else own for own in by_name(rows).values()]
    if layout.decimal_comma:
        columns = [np.char.translate(own, _FROM_COMMAS) if own.dtype.kind == "U" else own for own in columns]
    while len(columns) > 3 and columns[-1].dtype.kind == "f" and np.isnan(columns[-1]).all():
        columns.pop()  # a separator at the end of each line
    if layout.names:
        return Table(dict(zip(layout.names, columns, strict=False)))
    if counted and len(columns) in (4, 7):
        return Table(dict(zip((*"xyz", "intensity", *COLOUR), columns, strict=False)))
    _check_not_numbered(columns)
    return Table(named_by_content(columns))


def _batches(file: TextIO) -> Iterator[tuple[int, list[str]]]:
    start = 1
    while lines := list(islice(file, _BATCH)):
        yield start, lines
        start += len(lines)


def _has_content(line: str) -> bool:
    return bool(line := line.lstrip(_FILLER)) and not line.startswith(_COMMENTS)


def _cells(line: str, separator: str | None) -> list[str]:
    line = line.strip(" \r\n") if separator else " ".join(line.split())
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))]


def _separator(line: str) -> str | None:
    """The first that parts the line into at least three numbers. None is white space, and "" is no such separator."""
    options = [mark for mark in ";|\t" if mark in line]
    for separator in (*options, *([",", None] if ", " in line else [None, ","])):
        cells = _cells(line, separator)
        numbers = sum(bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell)) for cell in cells)
        if numbers >= 3 and (separator != "\t" or "" in cells or any(" " in cell for cell in cells)):
            return separator
    return ""


def _find_layout(head: list[str]) -> _Layout | None:
    lines = {number: line.partition(" #")[0] for number, line in enumerate(head, 1) if _has_content(line)}
    separators = {number: found for number, line in lines.items() if (found := _separator(line)) != ""}
    if not separators:
        if all(line.strip() == "0" or _header_in([line], _guess_separator(line)) for line in lines.values()):
            return None
        raise ValueError("not a table of points in UTF-8: it has no row with three numbers")
    first, separator = next(iter(separators.items()))
    rows = {number: _cells(lines[number], separator) for number in separators}
    # A title may hold numbers too, but then also words where the other rows have none.
    shapes = [(separators[number], [_is_word(cell) for cell in cells]) for number, cells in rows.items()]
    if len(shapes) > 2 and sum(shapes[0][1]) > sum(shapes[1][1]) and shapes[0] not in shapes[1:]:
        return _find_layout([*(f"# {line}" for line in head[:first]), *head[first:]])
    if (width := len(rows[first])) > MOST_COLUMNS:
        raise ValueError(f"it has {width} columns, and {MOST_COLUMNS} is the limit")
    table = [cells for cells in rows.values() if len(cells) == width]
    names = _header_in(head[: first - 1], separator, width)
    texts = [
        2 * sum(map(_is_word, column)) > len(column) or (any(map(_is_word, column)) and place > 3)
        for place, column in enumerate(zip(*table, strict=True))
    ]
    texts = [text and not (names and name in ("x", "y", "z")) for text, name in zip(texts, names or texts, strict=True)]
    comma = any("," in cell for cells in table for cell, text in zip(cells, texts, strict=True) if not text)
    return _Layout(first, separator, comma, texts, names)


def _guess_separator(header: str) -> str | None:
    return next((mark for mark in ";|\t," if mark in header), None)


def _is_word(cell: str) -> bool:
    return not (_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell) or cell.lower() in _MISSING)


def _header_in(lines: Iterable[str], separator: str | None, width: int | None = None) -> list[str] | None:
    """The names in the last line that has an x, a y and a z."""
    for line in reversed(list(lines)):
        bare = re.sub(r"\s*(\([^)]*\)|\[[^\]]*\])", "", line.lstrip("#/% "))  # a unit is no column
        for mark in dict.fromkeys([separator, _guess_separator(bare)]):
            names = usual_names(_cells(bare, mark))
            if len(axes := set("xyz") & set(names)) < 2:
                continue
            fitting = width is None or len(names) in (width, width - 1)
            if len(axes) == 3 and fitting:
                return names if width is None else [*names, f"column_{width}"][:width]
            if _has_content(line) and (fitting or len(axes) == 3):
                held = (
                    f"has no column {min(set('xyz') - axes)}"
                    if fitting
                    else f"names {len(names)} columns, and its rows have {width}"
                )
                raise ValueError(f"ambiguous: its header `{line.strip()[:80]}` {held}")
    return None


def _parse(lines: list[str], start: int, layout: _Layout, counted: bool) -> NDArray[Any]:
    kinds = [(f"f{place}", object if text else float) for place, text in enumerate(layout.texts)]
    comma_parts = layout.separator == ","  # then decimal commas are in quotes, which the slow way handles
    lines = [line.translate(_FROM_COMMAS) for line in lines] if layout.decimal_comma and not comma_parts else lines
    try:
        if not (layout.decimal_comma and comma_parts):
            comments = None if any(layout.texts) else "#"
            return load_rows(lines, dtype=kinds, delimiter=layout.separator, quotechar='"', comments=comments, ndmin=1)
    except ValueError:
        pass  # odd rows, which are passed over or named below
    rows = []
    for number, line in enumerate(lines, start):
        if _has_content(line) and not (counted and line.strip().isdecimal()):
            cells = _cells(line.partition(" #")[0], layout.separator)
            if layout.decimal_comma and comma_parts:
                cells = [cell.translate(_FROM_COMMAS) for cell in cells]
            if not layout.names or any(map(_NUMBER.fullmatch, cells)) or usual_names(cells)[:3] != layout.names[:3]:
                rows.append(_values(cells, layout, number))  # and not the header again, as in joined files
    return np.array(rows, kinds)


def _values(cells: list[str], layout: _Layout, number: int) -> tuple[Any, ...]:
    if len(cells) != len(layout.texts):
        widths = f"line {number} has {len(cells)} values, and line {layout.first} has {len(layout.texts)}"
        raise ValueError(f"truncated or uneven: {widths}")
    values: list[Any] = []
    for cell, text in zip(cells, layout.texts, strict=True):
        try:
            values.append(
                cell if text else math.nan if cell.lower() in _MISSING else float(cell.replace("\u2212", "-"))
            )
        except ValueError:
            shown = cell.translate(_FROM_COMMAS) if layout.decimal_comma else cell
            fix = (
                "Use one decimal mark, and do not group thousands"
                if _GROUPED.fullmatch(shown) or _NUMBER.fullmatch(shown)
                else "It is not a number"
            )
            raise ValueError(f"line {number} has `{shown[:40]}`. {fix}") from None
    return tuple(values)


def _check_not_numbered(columns: list[NDArray[Any]]) -> None:
    """Surveyors put a point's number first, and often its northing before its easting."""
    first = columns[0]
    if len(columns) > 3 and len(first) > 3 and first.dtype.kind == "f" and np.all(np.diff(first) == 1):
        raise ValueError("ambiguous: its first column counts up, as point numbers do. Add a header such as `id x y z`")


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
