"""How a table of text is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from desc3d.files.fields import unnamed, usual_names
from desc3d.files.formats.table import MOST_COLUMNS

MISSING = ("", "na", "n/a", "#n/a", "null", "none")
_FILLER, _COMMENTS = ' \t\r\n\x1a\xa0,;|"', ("#", "//", "%")
_PLAIN = r"(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?"
_GROUPED = r"\d{1,3}([.,' \xa0\u202f]\d{3})+([.,]\d*)?"
_NUMBER = re.compile(f"[-+\u2212]?({_PLAIN}|{_GROUPED})", re.IGNORECASE)
_FRACTION = re.compile(r"\d[^\w\s:/-]\d")


@dataclass(frozen=True)
class Layout:
    """`first` is the first line of points, from 1. `texts` marks the columns of words. No separator is white space."""

    first: int
    separator: str | None
    decimal_comma: bool
    texts: list[bool]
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
        if all(line.strip() == "0" or _header_in([line], None) for line in lines.values()):
            return None
        raise ValueError("not a table of points in UTF-8: it has no row with three numbers")
    shapes = [[_is_word(cell) for cell in cells] for cells in rows.values()]
    # A title may hold numbers too, but then also words where the rows have none.
    titles = 0
    while titles + 1 < len(shapes) and sum(shapes[titles]) > sum(shapes[-1]) and shapes.count(shapes[titles]) == 1:
        titles += 1
    first, width = list(rows)[titles], len(shapes[titles])
    if width > MOST_COLUMNS:
        raise ValueError(f"it has {width} columns, and {MOST_COLUMNS} is the limit")
    table = [cells for number, cells in rows.items() if number >= first and len(cells) == width]
    first = next(
        (
            number
            for number, line in lines.items()
            if number < first and _is_damaged_row(cells_of(line, separator), width)
        ),
        first,
    )
    names, texts = _header_in(head[: first - 1], separator, width), []
    for place, column in enumerate(zip(*table, strict=True)):
        words = sum(map(_is_word, column))
        texts.append(
            bool(words) and (names[place] not in ("x", "y", "z") if names else place > 2 or 2 * words > len(column))
        )
    comma = any("," in cell for cells in table for cell, text in zip(cells, texts, strict=True) if not text)
    return Layout(first, separator, comma, texts, names)


def _partings(lines: dict[int, str]) -> Iterable[tuple[str | None, dict[int, list[str]]]]:
    """For each separator that may be meant, the likeliest first, the lines that it parts into three numbers or more."""
    text = "".join(lines.values())
    tabbed = (cells_of(line, "\t") for line in lines.values() if "\t" in line)
    has_labels = any(
        sum(map(is_number, cells)) >= 3 and any(cell[:1].isalpha() and _is_word(cell) for cell in cells)
        for cells in tabbed
    )
    spaces: list[str | None] = ["\t", None] if has_labels else [None, "\t"]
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


def _header_in(lines: list[str], separator: str | None, width: int | None = None) -> list[str] | None:
    """The names in the last line that has an x, a y and a z."""
    for line in reversed(lines):
        bare = re.sub(r" ?(\([^()]*\)|\[[^\[\]]*\])", "", line.lstrip("#/% "))  # a unit is no column
        for mark in dict.fromkeys([separator, next((mark for mark in ";|\t," if mark in bare), None)]):
            names = usual_names(cells_of(bare, mark))
            if len(axes := set("xyz") & set(names)) < 2:
                continue
            fitting = width is None or len(names) in (width, width - 1)
            if len(axes) == 3 and fitting:
                return names if width is None else [*names, unnamed(width - 1)][:width]
            if has_content(line) and fitting:
                raise ValueError(f"ambiguous: its header `{line.strip()[:80]}` has no {min(set('xyz') - axes)}")
            if has_content(line) and len(axes) == 3 and axes & set(names[:2]):
                raise ValueError(f"ambiguous: its header names {len(names)} columns, and its rows have {width}")
    return None
