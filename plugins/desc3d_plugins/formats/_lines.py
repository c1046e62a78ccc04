"""Lines of numbers, read and written in blocks by Arrow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import blocks, empty_columns, fits, is_text
from desc3d.geometry import Points
from desc3d.threads import parallel_map, thread_count
from desc3d_plugins.formats._common import check_count

LONGEST_LINE = 2**18
_BLOCK_CHARACTERS, _BLOCK_CELLS = 2**19, 2**16


def open_text(path: Path) -> TextIO:
    """Bytes that are not UTF-8 survive as surrogates, which `encoded` restores."""
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def read_line(file: TextIO) -> str:
    if len(line := file.readline(LONGEST_LINE + 1)) > LONGEST_LINE:
        raise FormatError(f"a line is longer than {LONGEST_LINE} characters")
    return line


def text_blocks(file: TextIO) -> Iterator[str]:
    """The rest of the file, in whole lines that each end in a newline."""
    while block := file.read(_BLOCK_CHARACTERS):
        block += read_line(file)
        yield block if block.endswith("\n") else block + "\n"


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # five times as fast as `bytes.count`


def map_in_order[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """On several threads, with only a few items in memory at a time."""
    for batch in batched(items, 4 * min(thread_count(), 4)):
        yield from parallel_map(work, batch)


def parse_block(block: bytes, separator: str | None, is_number: Sequence[bool], missing: Sequence[str] = ()) -> Any:
    """An Arrow table of float64 and strings, or None if a line does not fit. No separator means white space."""
    if separator:
        return _parsed(block, separator, is_number, ["", *missing])
    if b"\t" not in block and (table := _parsed(block, " ", is_number, list(missing))) is not None:
        import pyarrow.compute as compute

        texts = (own for own, number in zip(table.columns, is_number, strict=True) if not number)
        if all(compute.min(compute.binary_length(own)).as_py() for own in texts):  # else two spaces made an empty cell
            return table
    return None if b'"' in block else _parsed(_squeezed(block), " ", is_number, list(missing))


def _parsed(block: bytes, separator: str, is_number: Sequence[bool], missing: list[str]) -> Any:
    import pyarrow as arrow
    from pyarrow import csv

    kinds = {str(place): arrow.float64() if own else arrow.string() for place, own in enumerate(is_number)}
    # A copy, since Arrow's reading thread may be the last to let go of it, and must not need Python's lock at exit.
    own = arrow.allocate_buffer(len(block), arrow.system_memory_pool())
    memoryview(own).cast("B")[:] = block
    try:
        return csv.read_csv(
            arrow.BufferReader(own),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=list(kinds)),
            csv.ParseOptions(delimiter=separator, quote_char=b'"' in block and '"'),
            csv.ConvertOptions(check_utf8=False, column_types=kinds, null_values=missing),
            arrow.system_memory_pool(),
        )
    except arrow.ArrowInvalid:
        return None


def _squeezed(block: bytes) -> bytes:
    """With one space between cells, and none around them."""
    codes = np.frombuffer(block.replace(b"\t", b" "), np.uint8)
    blank = codes == ord(" ")
    codes = codes[~blank | np.append(False, ~blank[:-1] & (codes[:-1] != ord("\n")))]
    return bytes(codes.tobytes().replace(b" \n", b"\n"))


def as_floats(column: Any) -> NDArray[np.float64]:
    """An Arrow column of float64, with NaN for nulls. Arrow's own conversion imports pandas where that is installed."""
    column = column.combine_chunks() if hasattr(column, "chunks") else column
    if column.null_count:
        column = column.fill_null(arrow_array(np.array([np.nan]))[0])
    return np.frombuffer(column.buffers()[1], np.float64, len(column), 8 * column.offset)


def number_rows(block: str | bytes) -> Points:
    """(N, K), from lines of K numbers that white space parts. Empty lines and comments after # are passed over."""
    block = encoded(block) if isinstance(block, str) else block
    width = len(block[: block.find(b"\n")].split())
    if width and (table := parse_block(block, None, [True] * width)) is not None:
        return np.stack([as_floats(column) for column in table.columns], 1)
    lines = [line for line in block.decode(errors="replace").splitlines() if line.partition("#")[0].strip()]
    return np.loadtxt(lines, ndmin=2) if lines else np.empty((0, 0))


class Lines:
    """A text file that is read by single lines, and by runs of rows. Empty lines and comments are passed over."""

    def __init__(self, blocks: Iterable[str], path: Path) -> None:
        self._blocks, self._left, self._size = iter(blocks), b"", path.stat().st_size

    def _take(self, count: int) -> Iterator[bytes]:
        """Blocks that have so many lines in all, or fewer at the end of the file."""
        while count and (block := self._left or self._next_block()):
            lines, end = count_lines(block), len(block)
            if lines > count:
                lines, end = count, int(np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))[count - 1]) + 1
            count, self._left = count - lines, block[end:]
            yield block[:end]

    def _next_block(self) -> bytes:
        return encoded(next(self._blocks, ""))

    def words(self) -> list[str]:
        """Those of the next line, or none at the end of the file."""
        while block := self._left or self._next_block():
            end = block.index(b"\n") + 1
            self._left = block[end:]
            if words := block[:end].decode(errors="replace").partition("#")[0].split():
                return words
        return []

    def runs[Rows: Sequence[Any] | Points](self, count: int, parse: Callable[[bytes], Rows]) -> Iterator[Rows]:
        """What `parse` makes of the next `count` rows, block by block."""
        while count and (block := self._left or self._next_block()):
            self._left = block
            for rows in map_in_order(parse, self._take(count)):
                count -= len(rows)
                if len(rows):
                    yield rows

    def columns(self, count: int, names: list[str] | Callable[[int], list[str]]) -> dict[str, NDArray[Any]]:
        """The next `count` rows, under `names`, which may depend on their width."""
        named = names if callable(names) else lambda _: names
        held, columns = 0, None
        for rows in self.runs(count, number_rows):
            if columns is None:
                most = min(count, self._size // rows.shape[1])  # a header may promise more than the file has room for
                columns = empty_columns(dict.fromkeys(named(rows.shape[1]), np.float64), most)
            if len(columns) != rows.shape[1]:
                raise FormatError(
                    f"truncated or uneven: it has {rows.shape[1]} values in a row, and needs {len(columns)}"
                )
            for column, values in zip(columns.values(), rows.T, strict=True):
                column[held : held + len(rows)] = values
            held += len(rows)
        check_count(count, held)
        return columns or dict.fromkeys(named(3), np.empty(0))


def write_lines(
    file: BinaryIO, columns: Sequence[NDArray[Any]], between: str | list[str] = " ", start: str = "", end: str = "\n"
) -> None:
    """A line for each row. Numbers get the digits that give them back exactly, and text gets quotes."""
    import pyarrow as arrow
    import pyarrow.compute as compute

    marks = [start, *([between] * (len(columns) - 1) if isinstance(between, str) else between), end]
    for place in (place for place, column in enumerate(columns) if is_text(column)):
        marks[place], marks[place + 1] = marks[place] + '"', '"' + marks[place + 1]
    *fixed, nothing = arrow_array(np.array([*marks, ""], object))

    def formatted(rows: slice) -> Any:
        pieces = [fixed[0]]
        for column, mark in zip(columns, fixed[1:], strict=True):
            cells = arrow_array(column[rows])
            pieces += [
                compute.replace_substring(cells, '"', '""') if is_text(column) else cells.cast(arrow.string()),
                mark,
            ]
        return string_contents(compute.binary_join_element_wise(*pieces, nothing))[1]

    file.writelines(map_in_order(formatted, blocks(len(columns[0]), _BLOCK_CELLS // len(columns) + 1)))


def string_contents(cells: Any) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Of an Arrow array: where each string begins and the last one ends, and the bytes."""
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return starts, np.frombuffer(data or b"", np.uint8)[: starts[-1]]


def arrow_array(column: NDArray[Any]) -> Any:
    """From buffers, so that text need not be valid UTF-8 and pandas is not imported."""
    import pyarrow as arrow

    if is_text(column):
        cells = [encoded(str(cell)) for cell in column.tolist()]
        buffers = [
            None,
            arrow.py_buffer(np.cumsum([0, *map(len, cells)], dtype=np.int32)),
            arrow.py_buffer(b"".join(cells)),
        ]
        return arrow.Array.from_buffers(arrow.string(), len(cells), buffers)
    kind: Any = np.uint64 if column.dtype.kind == "u" else np.int64
    if column.dtype.kind == "f" and not (
        fits(column[:8], kind) and fits(column, kind)
    ):  # large ones would get exponents
        kind = np.float64
    values = np.ascontiguousarray(column, kind)
    return arrow.Array.from_buffers(arrow.from_numpy_dtype(values.dtype), len(values), [None, arrow.py_buffer(values)])
