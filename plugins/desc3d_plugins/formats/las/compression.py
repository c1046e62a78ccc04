"""LAZ's compressed points. `description` is the content of the file's LASzip record."""

import io
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import lazrs
import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import blocks
from desc3d.threads import thread_count

_CHUNK = 50_000  # points that are compressed together, in most files
_FEWEST_FOR_A_WORKER = 400_000
_UNCHUNKED = 1


@contextmanager
def _panics_as_errors() -> Iterator[None]:
    """Rust's panics are no `Exception`, so they would pass every handler."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise lazrs.LazrsError(str(error)) from error


def most_points(file: BinaryIO, description: bytes) -> int | None:
    """How many its chunks can hold, if it has a table of them. The file stays where it is: at the points."""
    if int.from_bytes(description[:2], "little") == _UNCHUNKED:
        raise FormatError("it was compressed by LASzip 1, which cannot be read. Convert it with `laszip` first")
    start = file.tell()
    try:
        with suppress(lazrs.LazrsError), _panics_as_errors():
            return sum(count for count, _ in lazrs.read_chunk_table(file, lazrs.LazVlr(description)))
        return None
    finally:
        file.seek(start)


def decompressed(file: BinaryIO, description: bytes, count: int, row: int, has_table: bool) -> Iterator[NDArray[Any]]:
    """The bytes of the points in batches, each valid until the next."""
    with _panics_as_errors(), _worker("decompress", file, description, count * has_table, row) as worker:
        source = worker.stdout.readinto if worker else lazrs.LasZipDecompressor(file, description).decompress_many
        buffer = np.empty(min(_batch(), count) * row, np.uint8)
        for rows in blocks(count, _batch()):
            part = buffer[: (rows.stop - rows.start) * row]
            if source(part) not in (None, len(part)):
                raise lazrs.LazrsError("it ends early")
            yield part


def compress(file: BinaryIO, description: bytes, count: int, row: int, batches: Iterable[NDArray[Any]]) -> None:
    file.flush()
    with _panics_as_errors(), _worker("compress", file, description, count, row) as worker:
        if worker:
            with suppress(BrokenPipeError):
                worker.stdin.writelines(batches)
            errors = worker.communicate()[1].decode(errors="replace").strip()
            if worker.returncode:
                raise lazrs.LazrsError(errors.rpartition("\n")[2])
        else:
            compressor = lazrs.LasZipCompressor(file, lazrs.LazVlr(description))
            for batch in batches:
                compressor.compress_many(batch)
            compressor.done()
    file.seek(0, io.SEEK_END)


def _batch() -> int:
    return _CHUNK * min(2 * thread_count(), 16)


@contextmanager
def _worker(action: str, file: BinaryIO, description: bytes, count: int, row: int) -> Iterator[Any]:
    """None if it would not pay, or if Python is embedded in another program and so cannot be started."""
    if (
        count < _FEWEST_FOR_A_WORKER
        or thread_count() == 1
        or not Path(sys.executable).name.lower().startswith("python")
    ):
        yield None
        return
    script, library = Path(__file__).with_name("worker.py"), Path(lazrs.__file__).parents[1]
    arguments = script, library, action, file.name, file.tell(), description.hex(), count * row, _batch() * row
    pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    settings = os.environ | {"RAYON_NUM_THREADS": str(thread_count())}
    with subprocess.Popen(
        [sys.executable, "-P", "-S", *map(str, arguments)], env=settings, pipesize=2**20, **pipes
    ) as worker:
        try:
            yield worker
        finally:
            worker.kill()
