"""How a table of text is laid out, judged from its first lines. Where that is in doubt, it is refused."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from desc3d.errors import FormatError, NotAScanError
from desc3d.files import QUALIFIER, parse_unit, squashed, usual_names
from desc3d_plugins.formats._common import MOST_COLUMNS
from desc3d_plugins.formats.text.cells import (
    PLAIN_NUMBER,
    Record,
    is_comment,
    is_number,
    is_word,
    records,
    split,
    unguarded,
    without_comment,
)

NAME_THEM = "Say what its columns are, in order, as with --columns id,y,x,z (in Python, columns=), or in a header"
_AXES = ("x", "y", "z")
_SEPARATORS = (";", "|", "\t", None, ",")
# A line with one of these is a title, even if it has a word for each column.
_PROSE = re.compile(
    r"\b(of|the|at|for|from|by|on|to|and|with|is|are|cloud|scan|survey|data|file)\b|[:=] ", re.IGNORECASE
)
_FRACTION = re.compile(r"\d[.,]\d")
# This many comments of three numbers each may describe an empty table. More are its rows.
_MOST_NOTES = 3
_FEWEST_PLANAR = 20

Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    first: int  # the number of the line where the rows begin, from 1
    separator: str | None  # None for white space
    width: int
    axes: list[int]  # the places of x, y and, unless it is a 2D scan, z
    decimal_comma: bool
    names: list[str] | None  # empty for a column that has none
    units: list[str]  # what the header says after the names of x, y and z
    header: list[str]  # its cells, which joined files repeat


def find_layout(head: list[str], columns: Sequence[str] | None) -> Layout | None:
    """None for a table with no rows. `columns` are the user's names."""
    if any("\0" in line.rstrip("\0") for line in head[:10]):
        raise FormatError("it is not UTF-8 text. If it is UTF-16 (`Unicode text`), save it as UTF-8")
    text = "".join(head)
    tables = {mark: _content(head, mark) for mark in _SEPARATORS if mark is None or mark in text}
    separator = max(tables, key=lambda mark: _regularity(tables[mark]))
    content = tables[separator]
    if not (width := _usual_width(content)):
        if not (planar := _planar_layout(tables)):
            _check_is_empty(head)
        return planar
    if width > MOST_COLUMNS:
        raise FormatError(f"it has {width} columns, and {MOST_COLUMNS} is the limit")
    first = next(own.number for own in content if len(own.cells) == width and _is_row(own.cells, width))
    rows = [own.cells for own in content if own.number >= first and len(own.cells) == width]
    above = list(records(head[: first - 1], separator))
    header, cells = _find_header(above, separator, rows)
    top = header.number if header else 0
    if header is None and _numbers_its_columns(rows):
        top, first, rows = first, first + 1, rows[1:]
    # Above a header, anything is a title. Below it, or without one, what may be a damaged row is read as one.
    below = [own for own in content if top < own.number < first]
    first = next((own.number for own in below if _is_row(split(own.text.replace('"', ""), separator)[0], width)), first)
    names = _aligned(cells, rows) if header else None
    units = next(
        (own.cells for own in below if header and len(own.cells) == len(cells) and _are_units(own.cells)), None
    )
    stated = (
        [f"{name} ({unit})" if unit else name for name, unit in zip(names, _aligned(units, rows), strict=True)]
        if names and units
        else names
    )
    if columns:
        names = _renamed(names or [""] * width, columns)
    elif header and (absent := set(_AXES) - set(usual_names(cells))):
        encoding = " It is not UTF-8, which may be why." * bool(re.search("[\udc80-\udcff]", header.text))
        shown = header.text.strip()[:80].encode(errors="replace").decode()
        raise FormatError(
            f"ambiguous: its header `{shown}` in line {header.number} has no {' or '.join(sorted(absent))}.{encoding}"
            f" {NAME_THEM}"
        )
    axes = [usual_names(names).index(axis) for axis in _AXES] if names else _first_numeric(rows)
    qualifiers = [_qualifier((names or [""] * width)[at]) or _qualifier((stated or [""] * width)[at]) for at in axes]
    if not columns and (re.match("n(or.*)?$", qualifiers[0], re.I) or re.match("e(ast.*)?$", qualifiers[1], re.I)):
        raise FormatError(f"ambiguous: its x is north or its y is east, which would mirror it. {NAME_THEM}")
    comma = _has_decimal_commas(rows, axes, separator, first)
    return Layout(first, separator, width, axes, comma, names, qualifiers, header.cells if header else [])


def _planar_layout(tables: dict[str | None, list[Record]]) -> Layout | None:
    """That of a 2D scan: two columns, under the header x, y or else with fractions, which a list of rows lacks."""
    for separator, content in tables.items():
        pairs = [own for own in content if sum(map(is_number, own.cells)) == 2]
        if len(pairs) < max(_FEWEST_PLANAR, len(content) / 2):
            continue
        width = Counter(len(own.cells) for own in pairs).most_common(1)[0][0]
        rows, above = [own.cells for own in pairs if len(own.cells) == width], content[: content.index(pairs[0])]
        named = next((own for own in above if set(usual_names(own.cells)) & set(_AXES) == {"x", "y"}), None)
        if any("z" in usual_names(own.cells) for own in above):
            continue
        header, filled = named.cells if named else [], [cell for cell in rows[0] if cell]
        if not header and not (filled == rows[0][:2] and any(_FRACTION.search(cell) for own in rows for cell in own)):
            continue
        # What may be a damaged row is read as one.
        below = (own for own in content if own.number > (named.number if named else 0))
        first = next(own.number for own in below if len(own.cells) == width and any(map(is_number, own.cells)))
        names = _aligned(header, rows) if header else None
        axes = [usual_names(names or ["x", "y"]).index(axis) for axis in "xy"]
        units = [_qualifier(names[at]) if names else "" for at in axes]
        comma = _has_decimal_commas(rows, axes, separator, first)
        return Layout(first, separator, width, axes, comma, names, [*units, ""], header)
    return None


def _content(head: list[str], separator: str | None) -> list[Record]:
    found = (own for own in records(head, separator) if not is_comment(own.text))
    return [own._replace(cells=without_comment(own, separator)) for own in found]


def _usual_width(content: list[Record]) -> int:
    """Of the lines with three numbers. In a tie the later ones count, since titles come first."""
    widths = Counter(len(own.cells) for own in reversed(content) if sum(map(is_number, own.cells)) >= 3)
    return max(widths, key=widths.__getitem__, default=0)


def _regularity(content: list[Record]) -> tuple[int, int, int]:
    """How well a separator explains the lines: how many rows are of one width, then other lines, then their numbers."""
    width = _usual_width(content)
    even = [own.cells for own in content if len(own.cells) == width]
    rows = [cells for cells in even if sum(map(is_number, cells)) >= 3]
    odd = sum(bool(cell) and not PLAIN_NUMBER.fullmatch(cell) for cells in rows[:20] for cell in cells)
    return len(rows), len(even), -odd


def _is_row(cells: list[str], width: int) -> bool:
    """Whether it may be one, even if damaged. Titles and headers are passed over, and rows never are."""
    numbers, words = [is_number(cell) for cell in cells], sum(map(is_word, cells))
    if words >= 3 and set(_AXES) <= set(usual_names(cells)):
        return False
    if any(all(numbers[place : place + 3]) for place in range(len(cells) - 2)):
        return True
    fractions = sum(number and bool(_FRACTION.search(cell)) for cell, number in zip(cells, numbers, strict=True))
    return (
        (sum(numbers) >= 2 and not words)
        or (len(cells) == width and sum(numbers) >= 3)
        or (abs(len(cells) - width) <= 2 <= fractions)
    )


def _check_is_empty(head: list[str]) -> None:
    marked = [line.lstrip("#/% ") for line in head if is_comment(line)]
    if max(_regularity(_content(marked, mark))[0] for mark in _SEPARATORS) > _MOST_NOTES:
        raise FormatError("ambiguous: all its rows begin like comments, with #, // or %. Remove those marks")
    content = _content(head, None)
    named = [any(set(_AXES) <= set(usual_names(cells)) for cells in _readings(own, None)) for own in content]
    if not all(is_header or own.cells == ["0"] for own, is_header in zip(content, named, strict=True)):
        error = FormatError if any(named) else NotAScanError
        raise error(f"not a table of points: it has no row with three numbers, from line {content[0].number} on")


def _readings(line: Record, separator: str | None) -> Rows:
    """A header's cells under the rows' separator and, since it may have another, under its own."""
    bare = re.sub(r"^\s*[#/%]+ *", "", line.text)
    marks = dict.fromkeys([separator, next((mark for mark in ";|\t," if mark in bare), None)])
    joined = re.sub(
        r"\s*(\([^()]*\)|\[[^\[\]]*\])", lambda unit: "".join(unit[1].split()), bare
    )  # stay with their names
    return [[unguarded(cell) for cell in split(bare if mark else joined, mark)[0]] for mark in marks]


def _find_header(above: list[Record], separator: str | None, rows: Rows) -> tuple[Record | None, list[str]]:
    """The last line that names all three axes or, failing that, one that has a name for each column."""
    width, doubtful = len(rows[0]), list[tuple[Record, list[str]]]()
    filled = max(max((place + 1 for place, cell in enumerate(cells) if cell), default=0) for cells in rows)
    for line in reversed(above):
        uneven = None
        for cells in _readings(line, separator):
            names, words = usual_names(cells), [cell for cell in cells if is_word(cell)]
            axes, used = set(_AXES) & set(names), len(list(filter(None, cells)))
            if len(axes) == 3 and (len(cells) in (width, width - 1) or used == filled):
                return line, cells
            # The other names may hold spaces or, in a comment, be left out.
            if set(names[:3]) == set(_AXES) and (len(cells) > width or is_comment(line.text)):
                return line, cells[:3]
            if len(axes) == 3 and (axes & set(names[:2]) or not _PROSE.search(line.text)):
                uneven = len(cells)
            elif len(words) >= 3 and not _are_units(cells) and len(words) == used:
                is_parted = separator is not None and separator in line.text
                fits = used in (filled, filled - 1) or is_parted or len(axes) == 2
                if fits and (
                    len(axes) == 2 or not _PROSE.search(line.text) or (is_parted and not is_comment(line.text))
                ):
                    doubtful.append((line, cells))
        if uneven:
            raise FormatError(
                f"ambiguous: its header in line {line.number} names {uneven} columns, and its rows have {width}"
            )
    return doubtful[0] if doubtful else (None, [])


def _aligned(cells: list[str], rows: Rows) -> list[str]:
    """One for each column. A header may leave out a first one that numbers the rows, as in pandas and R."""
    width, firsts = len(rows[0]), [own[0] for own in rows]
    counting = all(map(str.isdecimal, firsts)) and all(int(a) < int(b) for a, b in pairwise(firsts))
    has_index = len(cells) == width - 1 and any(own[-1] for own in rows) and (counting or all(map(is_word, firsts)))
    return [*[""] * has_index, *cells, *[""] * width][:width]


def _renamed(names: list[str], columns: Sequence[str]) -> list[str]:
    if len(columns) > len(names):
        raise FormatError(f"{len(columns)} columns were named, and its rows have {len(names)}")
    given = [*columns, *[""] * (len(names) - len(columns))]
    axes = {usual: place for place, usual in enumerate(usual_names(given)) if usual in _AXES}
    stated = {usual: place for place, usual in enumerate(usual_names(names)) if usual in _AXES}
    if len(stated) == 3 and stated != axes:
        logging.getLogger("desc3d").warning("The given columns overrule the header %s.", ",".join(names)[:80])
    keys = {squashed(given[place]) for place in axes.values()}
    # A name that is left must not compete for an axis.
    left = [
        f"file_{name}" if place in stated.values() or squashed(name) in keys else name
        for place, name in enumerate(names)
    ]
    return [new or old for new, old in zip(given, left, strict=True)]


def _are_units(cells: list[str]) -> bool:
    return sum(parse_unit(cell) is not None for cell in cells) >= 3


def _qualifier(name: str) -> str:
    return found[0].strip(" _/()[]") if (found := QUALIFIER.search(name)) else ""


def _numbers_its_columns(rows: Rows) -> bool:
    """Whether the first is the header 0, 1, 2 that pandas gives to a bare array."""
    first, *rest = rows
    counts = [cell for cell in first if cell] == [str(place) for place in range(sum(map(bool, first)))]
    return counts and bool(rest) and all(_FRACTION.search(cell) for cells in rest[:5] for cell in cells[1:3])


def _first_numeric(rows: Rows) -> list[int]:
    columns = enumerate(zip(*rows, strict=True))
    places = [place for place, own in columns if sum(map(is_number, own)) >= max(sum(map(is_word, own)), 1)]
    if len(places) < 3:
        raise FormatError("it has no three columns of numbers")
    return places[:3]


def _has_decimal_commas(rows: Rows, axes: list[int], separator: str | None, first: int) -> bool:
    """Refuses coordinates whose every mark may as well group thousands."""
    cells = [own[place] for own in rows for place in axes if PLAIN_NUMBER.fullmatch(own[place])]
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if not marked:
        return separator == ";" and any("," in cell and is_number(cell) for own in rows for cell in own)
    comma = 2 * sum("," in cell for cell in marked) > len(marked)
    may_be_grouped = all(re.fullmatch(r"[-+\u2212]?([1-9]\d{0,2}[.,]\d{3}|\d{1,3})", cell) for cell in cells)
    # Semicolons suggest decimal commas, and a fixed number of decimals would leave no whole numbers.
    if may_be_grouped and (len(marked) < len(cells) if separator == ";" else comma):
        raise FormatError(
            f"ambiguous: from line {first} on, `{marked[0]}` and its like may have decimals or grouped thousands. Save"
            " it with decimal points, commas between the columns, and no grouping"
        )
    return comma
