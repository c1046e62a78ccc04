"""Lines of a table as cells, and what a cell holds."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#wert!")
MISSING: tuple[str, ...] = ("", "na", "n/a", "null", "none", "-nan(ind)", "nan(ind)", "1.#qnan", "-1.#qnan", "-1.#ind")
MISSING += _SPREADSHEET_ERRORS
COMMENTS = ("#", "//", "%")
MOST_LINES_IN_A_CELL = 100
_FILLER = ' \t\r\n\x1a\xa0,;|"\0'
_PLAIN = r"[-+\u2212]?((\d+([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)"
_GROUPED = r"[-+\u2212]?\d{1,3}([.,'\u2019 \xa0\u202f]\d{3})+([.,]\d*)?"
PLAIN_NUMBER = re.compile(_PLAIN, re.IGNORECASE | re.ASCII)
_NUMBER = re.compile(f"{_PLAIN}|{_GROUPED}", re.IGNORECASE | re.ASCII)
# A spreadsheet runs a cell that begins like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")


class Record(NamedTuple):
    """A line, or several that a quoted cell spans. `number` is the first one's."""

    number: int
    text: str
    cells: list[str]
    is_open: bool  # it has a quote that is never closed


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in MISSING


def is_blank(line: str) -> bool:
    return not line.strip(_FILLER)


def is_comment(line: str) -> bool:
    line = line.lstrip(" \t")
    return line.startswith(COMMENTS) and not line.lower().startswith(_SPREADSHEET_ERRORS)


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def split(text: str, separator: str | None) -> tuple[list[str], bool]:
    """The cells, and whether a quote is left open. No separator means white space."""
    if '"' not in text:
        return [cell.strip() for cell in text.split(separator)], False
    if not separator:
        text = re.sub(r'("[^"]*")|\s', lambda found: found[1] or " ", text.strip())
    cells = next(csv.reader([text + "\n"], delimiter=separator or " ", skipinitialspace=True))
    is_open = cells[-1].endswith("\n")
    return [cell.strip() for cell in cells], is_open


def records(lines: Sequence[str], separator: str | None, start: int = 1) -> Iterator[Record]:
    """Of all lines that are not blank. A quoted cell may span lines, unless several of those could be rows."""
    place = 0
    while place < len(lines):
        first, text = place, lines[place]
        place += 1
        if is_blank(text):
            continue
        cells, is_open = split(text, separator)
        if is_open and not is_comment(text) and (end := _end_of_record(lines, first, separator)):
            place, text = end, "\n".join(lines[first:end])
            cells, is_open = split(text, separator)
        yield Record(start + first, text, cells, is_open)


def _end_of_record(lines: Sequence[str], first: int, separator: str | None) -> int | None:
    rows = 0
    for end, line in enumerate(lines[first : first + MOST_LINES_IN_A_CELL], first + 1):
        rows += sum(map(is_number, split(line.replace('"', ""), separator)[0])) >= 3
        if rows > 1:
            break
        if '"' in line and not split("\n".join(lines[first:end]), separator)[1]:
            return end
    return None


def without_comment(record: Record, separator: str | None) -> list[str]:
    """The cells before a comment that follows three numbers, as in `1 2 3 # seen`."""
    if " #" in (text := record.text.replace("\t#", " #") if not separator else record.text):
        cells, is_open = split(text.partition(" #")[0], separator)
        if not is_open and sum(map(is_number, cells)) >= 3 and (not separator or is_number(cells[-1])):
            return cells
    return record.cells
