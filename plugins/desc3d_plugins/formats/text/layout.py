"""How a table of text is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from desc3d.errors import FormatError, NotAScanError
from desc3d.files import distinct_names, usual_names
from desc3d_plugins.formats._common import MOST_COLUMNS

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-nan(ind)", "nan(ind)", "1.#qnan", "-1.#qnan", "-1.#ind")
_FILLER, _COMMENTS = ' \t\r\n\x1a\xa0,;|"', ("#", "//", "%")
_PLAIN = r"(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?"
_GROUPED = r"\d{1,3}([.,' \xa0\u202f]\d{3})+([.,]\d*)?"
_NUMBER = re.compile(f"[-+\u2212]?({_PLAIN}|{_GROUPED})", re.IGNORECASE)
_FIELD_LIKE = re.compile(r"(^|[\W_])[xyz]\d?($|[\W_])|^(id|time\w*|intensity|range|index)$", re.IGNORECASE)
# This many comments of three numbers each may describe an empty table. More are its rows.
_MOST_NOTES = 3
_FRACTION = re.compile(r"\d[^\w\s:/-]\d")


@dataclass(frozen=True)
class Layout:
    """`first` is the first line of points, from 1. `kinds` is `object` for a column that may hold words.

    No separator means white space.
    """

    first: int
    separator: str | None
    decimal_comma: bool
    kinds: list[type]
    names: list[str] | None


def has_content(line: str) -> bool:
    return bool(line := line.lstrip(_FILLER)) and not line.startswith(_COMMENTS)


def cells_of(line: str, separator: str | None) -> list[str]:
    line = line.strip(" \r\n") if separator else " ".join(line.split())
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in MISSING


def find_layout(head: list[str]) -> Layout | None:
    """None for a table with no rows."""
    lines = {number: line.partition(" #")[0] for number, line in enumerate(head, 1) if has_content(line)}
    separator, rows = max(_partings(lines), key=lambda parting: _evenness(parting[1].values()))
    if not rows:
        marked = {number: line.lstrip("#/% ") for number, line in enumerate(head) if number + 1 not in lines}
        if max(_evenness(found.values()) for _, found in _partings(marked)) > _MOST_NOTES:
            raise FormatError("ambiguous: all its rows begin like comments, with #, // or %. Remove those marks")
        if all(line.strip() == "0" or _header_in([line], None, []) for line in lines.values()):
            return None
        raise NotAScanError("not a table of points in UTF-8: it has no row with three numbers")
    titles = _count_titles(list(rows.values()))
    if not _header_in(head[: min(rows) - 1], separator, []):
        titles += _numbers_its_columns(list(rows.values())[titles:])
    first = list(rows)[titles]
    if (width := len(rows[first])) > MOST_COLUMNS:
        raise FormatError(f"it has {width} columns, and {MOST_COLUMNS} is the limit")
    table = [cells for number, cells in rows.items() if number >= first and len(cells) == width]
    above = {
        number: cells_of(line, separator) for number, line in lines.items() if number < first and number not in rows
    }
    first = next((number for number, cells in above.items() if _is_damaged_row(cells, width)), first)
    names, columns = _header_in(head[: first - 1], separator, table), list(zip(*table, strict=True))
    axes = [name in ("x", "y", "z") for name in usual_names(names)] if names else [place < 3 for place in range(width)]
    kinds = [
        float if axis and (names or 2 * sum(map(_is_word, own)) <= len(own)) else _kind(own)
        for own, axis in zip(columns, axes, strict=True)
    ]
    comma = any("," in cell for own, kind in zip(columns, kinds, strict=True) if kind is float for cell in own)
    return Layout(first, separator, comma, kinds, names)


def _count_titles(rows: list[list[str]]) -> int:
    """A title may hold three numbers too, but then also words where the other rows have none."""
    shapes = [[_is_word(cell) for cell in cells] for cells in rows]
    for place, (cells, shape) in enumerate(zip(rows, shapes, strict=True)):
        if sum(shape) <= sum(shapes[-1]) or shapes.count(shape) > 1 or _is_damaged_row(cells, len(rows[-1])):
            return place
    return 0


def _kind(column: tuple[str, ...]) -> type:
    if any(map(_is_word, column)) or not any(column):
        return object
    whole = all(cell.isdecimal() and len(cell) < 20 for cell in column)
    return int if whole and max(map(int, column)) > 2**53 else float  # nanoseconds have more digits than a double


def _numbers_its_columns(rows: list[list[str]]) -> bool:
    """Whether the first is the header 0, 1, 2 that pandas gives to a bare array."""
    first, *rest = rows
    counts = [cell for cell in first if cell] == [str(place) for place in range(sum(map(bool, first)))]
    return counts and bool(rest) and all(_FRACTION.search(cell) for cells in rest[:5] for cell in cells[1:3])


def _partings(lines: dict[int, str]) -> Iterable[tuple[str | None, dict[int, list[str]]]]:
    """For each separator that may be meant, the likeliest first, the lines that it parts into three numbers or more."""
    text = "".join(lines.values())
    tabbed = [cells_of(line, "\t") for line in lines.values() if line.count("\t") > 1]
    # With words or a header between tabs, a space or an empty cell parts nothing.
    has_words = any(
        len(cells) == len(tabbed[-1]) and any(cell[:1].isalpha() and _is_word(cell) for cell in cells)
        for cells in tabbed
    )
    spaces: list[str | None] = ["\t", None] if has_words else [None, "\t"]
    for separator in (";", "|", *([",", *spaces] if re.search(r"\d, ", text) else [*spaces, ","])):
        if separator is None or separator in text:
            rows = {number: cells_of(line, separator) for number, line in lines.items()}
            yield separator, {number: cells for number, cells in rows.items() if sum(map(is_number, cells)) >= 3}


def _evenness(rows: Iterable[list[str]]) -> int:
    """How many rows have the commonest number of cells."""
    return max(Counter(map(len, rows)).values(), default=0)


def _is_damaged_row(cells: list[str], width: int) -> bool:
    """As opposed to a title, which is passed over."""
    fractions, words = sum(bool(_FRACTION.search(cell)) for cell in cells), sum(map(_is_word, cells))
    return len(cells) == width and (fractions >= 2 or (not words and sum(map(is_number, cells)) >= 2))


def _header_in(lines: list[str], separator: str | None, table: list[list[str]]) -> list[str] | None:
    """A name for each of the table's columns, from the last line that has an x, a y and a z."""
    width, unknown = len(table[0]) if table else 0, None
    for line in reversed(lines):
        bare = re.sub(r"^[#/%]+", "", line)
        for mark in dict.fromkeys([separator, next((mark for mark in ";|\t," if mark in bare), None)]):
            cells = cells_of(bare if mark else re.sub(r" ?(\([^()]*\)|\[[^\[\]]*\])", "", bare), mark)  # units
            names = usual_names(cells)
            axes, leading = set("xyz") & set(names), set(names[:3]) == set("xyz")
            if len(axes) == 3 and (not table or len(cells) == width):
                return distinct_names(cells)
            if len(axes) == 3 and len(cells) == width - 1:
                return distinct_names(["", *cells] if _has_index(table) else [*cells, ""])
            # The other names may hold spaces or, in a comment, be left out.
            if leading and (len(cells) > width or not has_content(line)):
                return distinct_names([*cells[:3], *[""] * (width - 3)])
            if len(axes) == 3 and axes & set(names[:2]) and has_content(line):
                raise FormatError(f"ambiguous: its header names {len(names)} columns, and its rows have {width}")
            is_names = len(cells) == width and all(map(_is_word, cells[1:]))
            if is_names and (len(axes) == 2 or (width > 3 and (mark or any(map(_FIELD_LIKE.search, cells))))):
                unknown = unknown or f"its header `{line.strip()[:80]}` has no {' or '.join(sorted(set('xyz') - axes))}"
    if unknown:
        raise FormatError(f"ambiguous: {unknown}. Name the coordinates x, y and z")
    return None


def _has_index(table: list[list[str]]) -> bool:
    """Whether the one column that a header leaves out is the first, as in pandas and R."""
    firsts = [cells[0] for cells in table]
    counting = all(map(str.isdecimal, firsts)) and all(int(a) < int(b) for a, b in pairwise(firsts))
    return any(cells[-1] for cells in table) and (counting or all(map(_is_word, firsts)))
