"""A block of a table as columns. Each line becomes a row, is passed over for a reason, or is named in an error."""

import math
import re
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as arrow
import pyarrow.compute as compute
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d_plugins.formats._lines import arrow_array, as_floats, count_lines, encoded, parse_block, string_contents
from desc3d_plugins.formats.text.cells import (
    COMMENTS,
    MISSING,
    PLAIN_NUMBER,
    Record,
    is_comment,
    is_number,
    records,
    unguarded,
    without_comment,
)
from desc3d_plugins.formats.text.layout import Layout

# A decimal point among decimal commas may group thousands, so it must not read as a number.
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_USUAL_MISSING = [spelling for word in MISSING[1:] for spelling in (word, word.upper())]


class Kind(IntEnum):
    """What a column holds. A later kind can hold all that an earlier one was chosen for."""

    MEASURE = 0  # numbers, whose leading zeros mean nothing
    NUMBER = 1
    LONG = 2  # whole numbers with more digits than float64 has
    TEXT = 3


class Block(NamedTuple):
    columns: list[NDArray[Any]]
    kinds: list[Kind]
    counts: list[int]  # PTS's lines that promise so many points


def read_block(text: bytes, start: int, layout: Layout, kinds: Sequence[Kind], counted: bool) -> Block:
    """`start` is the number of its first line. A column's kind is raised where its cells need that."""
    counts: list[int] = []
    cells = _plain_columns(text, layout) or _any_columns(text, start, layout, counts if counted else None)
    typed = [
        (own, kind) if place in layout.axes else _typed(own, kind, layout.decimal_comma)
        for place, (own, kind) in enumerate(zip(cells, kinds, strict=True))
    ]
    return Block([own for own, _ in typed], [kind for _, kind in typed], counts)


def _plain_columns(text: bytes, layout: Layout) -> list[Any] | None:
    """By Arrow, if each line is plainly one row. With decimal commas, the marks in its strings are swapped."""
    has_quotes, separator = b'"' in text, layout.separator
    if separator == "," and layout.decimal_comma:
        return None
    if has_quotes and separator and f'{separator} "'.encode() in text:
        return None
    if 0 not in layout.axes and any(mark[:1].encode() in text and _starts_a_line(mark, text) for mark in COMMENTS):
        return None
    swapped = text.translate(_SWAP_MARKS) if layout.decimal_comma else text
    table = parse_block(swapped, separator, [place in layout.axes for place in range(layout.width)], _USUAL_MISSING)
    # An open quote swallows lines. Rows of empty cells are no points.
    if table is None or not len(table) or (has_quotes and len(table) != count_lines(text)):
        return None
    if all(table.column(place).null_count for place in layout.axes):
        return None
    columns = [
        as_floats(own) if place in layout.axes else own.combine_chunks() for place, own in enumerate(table.columns)
    ]
    texts = (own for place, own in enumerate(columns) if place not in layout.axes)
    return None if has_quotes and any(b"\n" in string_contents(own)[1].tobytes() for own in texts) else columns


def _starts_a_line(mark: str, text: bytes) -> bool:
    return any(line.lstrip().startswith(mark.encode()) for line in text.split(b"\n"))


def _any_columns(text: bytes, start: int, layout: Layout, counts: list[int] | None) -> list[Any]:
    """The same, line by line."""
    rows, numbers = [], []
    for record in records(text.decode(errors="surrogateescape").split("\n"), layout.separator, start):
        if is_comment(record.text):
            _check_is_no_row(record, layout)
        elif counts is not None and record.text.strip().isdecimal():
            counts.append(int(record.text))
        elif record.cells != layout.header:
            rows.append(_fitted(record, layout))
            numbers.append([_coordinate(rows[-1][place], record.number, layout) for place in layout.axes])
    coordinates = dict(zip(layout.axes, np.array(numbers, np.float64).reshape(-1, len(layout.axes)).T, strict=True))
    swap = _swapped if layout.decimal_comma else str
    return [
        coordinates[place]
        if place in coordinates
        else arrow_array(np.array([swap(cells[place]) for cells in rows], object))
        for place in range(layout.width)
    ]


def _swapped(text: str) -> str:
    return encoded(text).translate(_SWAP_MARKS).decode(errors="surrogateescape")


def _check_is_no_row(record: Record, layout: Layout) -> None:
    cells = record.cells
    if len(cells) != layout.width or not all(is_number(cells[place]) for place in layout.axes if place):
        return
    if re.fullmatch(r"##+|#\S+[!?]", cells[0]):  # a spreadsheet's cell that was too narrow, or failed
        raise FormatError(f"line {record.number} has `{_shown(cells[0])}`. It is not a number")
    if 0 not in layout.axes:
        raise FormatError(
            f"ambiguous: line {record.number} may be a comment, or a point called `{_shown(cells[0])}`. Put the name in"
            " quotes, or remove the line"
        )


def _fitted(record: Record, layout: Layout) -> list[str]:
    """A cell for each column."""
    cells, width = record.cells, layout.width
    if "#" in record.text:
        bare = without_comment(record, layout.separator)
        cells = bare if len(bare) == width or (len(cells) != width and not record.is_open) else cells
    if record.is_open and cells is record.cells:
        raise FormatError(
            f'line {record.number} opens a quote that it does not close. Close it or, for the mark itself, write """"'
        )
    if len(cells) < width or any(cells[width:]):
        widths = f"line {record.number} has {len(cells)} values, and the other rows have {width}"
        raise FormatError(f"truncated or uneven: {widths}")
    return cells


def _coordinate(cell: str, line: int, layout: Layout) -> float:
    if PLAIN_NUMBER.fullmatch(cell) and ("." if layout.decimal_comma else ",") not in cell:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    if cell.lower() in MISSING:
        return math.nan
    fix = "Use one decimal mark, and do not group thousands" if is_number(cell) else "It is not a number"
    raise FormatError(f"line {line} has `{_shown(cell)}`. {fix}")


def _shown(cell: str) -> str:
    return cell[:40].encode(errors="replace").decode()


def _typed(cells: Any, kind: Kind, swapped: bool) -> tuple[NDArray[Any], Kind]:
    """An Arrow array of strings as the first kind, from `kind` on, that loses nothing of it."""
    if kind < Kind.TEXT:
        cleaned, numbers = cells, _cast(cells, arrow.float64())
        if numbers is None:
            cleaned = compute.replace_substring(compute.ascii_trim_whitespace(cells), "\u2212", "-")
            is_missing = compute.is_in(compute.ascii_lower(cleaned), arrow_array(np.array(MISSING)))
            numbers = _cast(
                compute.if_else(is_missing, arrow.nulls(len(cells), arrow.string()), cleaned), arrow.float64()
            )
        if numbers is not None and (kind == Kind.MEASURE or not _has_leading_zeros(cleaned)):
            values = as_floats(numbers)
            if kind < Kind.LONG and not _has_long_integers(cleaned, values):
                return values, kind
            if (longs := _cast(cleaned, arrow.int64())) is not None:
                return np.frombuffer(longs.buffers()[1], np.int64, len(longs)), Kind.LONG
    # Equal cells share one string, so a column of labels costs eight bytes a row.
    coded = cells.view(arrow.binary()).dictionary_encode()
    words = [each.translate(_SWAP_MARKS if swapped else None) for each in coded.dictionary.to_pylist()]
    texts = np.array([unguarded(each.decode(errors="surrogateescape").strip()) for each in words], object)
    return texts[np.frombuffer(coded.indices.buffers()[1] or b"", np.int32, len(cells))], Kind.TEXT


def _cast(cells: Any, kind: Any) -> Any:
    try:
        return cells.cast(kind)
    except (arrow.ArrowInvalid, UnicodeDecodeError):  # its message quotes the cell
        return None


def _has_leading_zeros(cells: Any) -> bool:
    """As identifiers have: 007, but not 0 or 007.5."""
    starts, data = string_contents(cells)
    firsts = starts[:-1][np.diff(starts) > 1]
    suspect = np.any((data[firsts] == ord("0")) & (data[firsts + 1] >= ord("0")))
    return bool(suspect and compute.any(compute.match_substring_regex(cells, r"^0\d+$")).as_py())


def _has_long_integers(cells: Any, values: NDArray[np.float64]) -> bool:
    suspect = np.any(abs(values) >= 2**53)
    return bool(suspect and compute.any(compute.match_substring_regex(cells, r"^[-+]?\d{16,}$")).as_py())
