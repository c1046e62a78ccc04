"""Tables of text as people save them: XYZ, CSV, TXT and PTS."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError, NotAScanError
from desc3d.files import (
    COLOUR,
    NORMAL,
    Header,
    distinct_names,
    empty_columns,
    from_columns,
    named_by_content,
    parse_unit,
    usual_names,
)
from desc3d.geometry import Cloud
from desc3d_plugins.formats._common import check_count
from desc3d_plugins.formats._lines import count_lines, encoded, map_in_order, open_text, read_line, text_blocks
from desc3d_plugins.formats.text.cells import MOST_LINES_IN_A_CELL, is_blank, is_comment
from desc3d_plugins.formats.text.doubt import ends_in_totals, first_column_doubt
from desc3d_plugins.formats.text.layout import NAME_THEM, Layout, find_layout
from desc3d_plugins.formats.text.rows import Block, Kind, read_block

_HEAD_LINES, _HEAD_CHARACTERS = 200, 2**20
_MEASURES = (*COLOUR, *NORMAL, "alpha", "intensity", "classification")
# In an array of fixed width every row pays for the longest text, so longer ones stay Python's strings.
_WIDEST_TEXT = 16


def read(
    path: Path, names: Sequence[str] | None, counted: bool = False, usual: Sequence[tuple[str, ...]] = ()
) -> Cloud:
    """`names` are the user's. Without those or a header, the `usual` ones of the table's width serve.

    With `counted`, a line of one whole number promises that many points, as in PTS.
    """
    with open_text(path) as file:
        head = _head(file)
        if not (layout := find_layout(head, names)):
            if any(not is_blank(line) and not is_comment(line) for line in iter(lambda: read_line(file), "")):
                raise FormatError(f"it has no row with three numbers in its first {len(head)} lines")
            return Cloud(np.empty((0, 3)))
        parts = _read_blocks(file, layout, counted)
    counts = [int(line) for line in head[: layout.first - 1] if counted and line.strip().isdecimal()]
    counts += [count for part in parts for count in part.counts]
    columns = _joined(parts, layout)
    if counts:
        check_count(sum(counts), len(columns[0]))
    if ends_in_totals([columns[axis] for axis in layout.axes]):
        raise FormatError("its last row holds the totals of the others, and is no point. Delete that row")
    header = _units(layout)
    if header.height_scale != 1:  # a table that is written again has no place to say so
        columns[layout.axes[2]] *= header.height_scale
    return from_columns(_named(columns, layout, usual), header=replace(header, height_scale=1.0))


def _head(file: TextIO) -> list[str]:
    head, content, size = list[str](), 0, 0
    while content < _HEAD_LINES and (size < _HEAD_CHARACTERS or content < 3) and size < 16 * _HEAD_CHARACTERS:
        if not (line := read_line(file)):
            break
        head.append(line.removesuffix("\n"))
        content, size = content + (not is_blank(line) and not is_comment(line)), size + len(line) + 16
    return head


def _read_blocks(file: TextIO, layout: Layout, counted: bool) -> list[Block]:
    """All of one kind in each column. A late word makes a column text, and then the earlier blocks are read again."""
    names = usual_names(layout.names or [""] * layout.width)
    kinds = [Kind.MEASURE if name in _MEASURES else Kind.NUMBER for name in names]
    parts: dict[int, Block] = {}

    def read_one(numbered: tuple[int, bytes]) -> tuple[int, Block]:
        return numbered[0], read_block(numbered[1], numbered[0], layout, kinds, counted)

    while not parts or any(part.kinds != kinds for part in parts.values()):
        wanted = (
            own for own in _numbered_blocks(file, layout.first) if own[0] not in parts or parts[own[0]].kinds != kinds
        )
        for start, part in map_in_order(read_one, wanted):
            parts[start], kinds = part, list(map(max, kinds, part.kinds))
    return list(parts.values())


def _numbered_blocks(file: TextIO, start: int) -> Iterator[tuple[int, bytes]]:
    file.seek(0)
    for _ in range(start - 1):
        read_line(file)
    for text in text_blocks(file):
        quotes = text.count('"') if '"' in text else 0
        for _ in range(MOST_LINES_IN_A_CELL):  # so as not to end within a quoted cell
            if quotes % 2 == 0 or not (line := read_line(file)):
                break
            text, quotes = text + line.removesuffix("\n") + "\n", quotes + line.count('"')
        yield start, (block := encoded(text))
        start += count_lines(block)


def _joined(parts: list[Block], layout: Layout) -> list[NDArray[Any]]:
    """The blocks end to end. Each is freed once it is copied."""
    count, first = sum(len(part.columns[0]) for part in parts), parts[0].columns
    names = dict(zip(layout.axes, "xyz", strict=False))
    columns = list(empty_columns({names.get(n, f"_{n}"): own.dtype for n, own in enumerate(first)}, count).values())
    while parts:
        block = parts.pop().columns
        for column, values in zip(columns, block, strict=True):
            column[count - len(values) : count] = values
        count -= len(block[0])
    is_short = (own.dtype == object and max(map(len, own), default=0) <= _WIDEST_TEXT for own in columns)
    return [own.astype(str) if short else own for own, short in zip(columns, is_short, strict=True)]


def _named(columns: list[NDArray[Any]], layout: Layout, usual: Sequence[tuple[str, ...]]) -> dict[str, NDArray[Any]]:
    names = layout.names or [""] * layout.width
    if len(layout.axes) == 2:
        x, y = (columns[place] for place in layout.axes)
        if not layout.names and (np.all(np.diff(x) >= 0) or np.all(np.diff(x) <= 0)):
            raise NotAScanError(
                "ambiguous: the first of its two columns is sorted, as angles or times are. If they are coordinates,"
                " put the header x,y above them"
            )
        others = zip(distinct_names(["z", *names])[1:], columns, strict=True)
        fields = {name: own for n, (name, own) in enumerate(others) if n not in layout.axes and not _is_empty(own)}
        return {"x": x, "y": y, "z": np.zeros(len(x))} | fields
    # Separators that end the lines, or that are doubled, make no columns.
    kept = [n for n, own in enumerate(columns) if names[n] or n in layout.axes or not _is_empty(own)]
    if layout.names:
        return {name: columns[place] for place, name in enumerate(distinct_names(names)) if place in kept}
    axes, columns = [kept.index(place) for place in layout.axes], [columns[place] for place in kept]
    if axes == [0, 1, 2] and (known := next((own for own in usual if len(own) == len(columns)), None)):
        return dict(zip(known, columns, strict=True))
    named = named_by_content(columns, axes)
    if doubt := first_column_doubt(named):
        raise FormatError(f"ambiguous: it has no header, and {doubt}. {NAME_THEM}")
    return named


def _is_empty(column: NDArray[Any]) -> bool:
    return column.dtype.kind == "f" and bool(np.isnan(column[:1]).all() and np.isnan(column).all())


def _units(layout: Layout) -> Header:
    """A unit that only one axis states may be meant for all or not, so it says nothing."""
    if all(re.fullmatch("deg.*|°|dd", unit, re.IGNORECASE) for unit in layout.units[:2]):
        return Header(in_degrees=True)
    x, y, z = map(parse_unit, layout.units)
    if x and y and x != y:
        raise FormatError(f"its x is in {layout.units[0]} and its y in {layout.units[1]}. Give them one unit")
    return Header(unit=x, height_scale=z / x if z else 1.0) if x and y else Header()
