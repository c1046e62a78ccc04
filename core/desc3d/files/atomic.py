"""Writes that either finish or leave no trace, and that replace a file only when asked to."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from desc3d.errors import InputError


def check_output(
    path: Path, replace: bool = False, inputs: Iterable[Path] = (), suffixes: tuple[str, ...] = ()
) -> None:
    """Refuse, before any work is done, a path that cannot or must not be written."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name must end in {suffixes[0]}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist or is read-only.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input; write the result somewhere else.")
    if path.exists() and not replace:
        raise InputError(
            f"{path} already exists. Choose another name, or replace it with --force (in Python, replace=True; for"
            " train, force=True)."
        )


@contextmanager
def atomically(path: Path, replace: bool = False) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    with TemporaryDirectory(".partial", ".", path.parent) as folder:
        yield (partial := Path(folder) / path.name)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        check_output(path, replace)
        partial.replace(path)


def write_atomically(path: Path, content: bytes, replace: bool = False) -> None:
    with atomically(path, replace) as partial:
        partial.write_bytes(content)
