"""Writes that either finish or leave no trace, and that replace a file only when asked to."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from threading import Event

from filelock import FileLock

from desc3d.errors import InputError, OutputError

_DRAFT_PREFIX, _DRAFT_SUFFIX = ".desc3d-", ".partial"
_LOCK, _CONTENT = "lock", "content"
_FLUSH_SECONDS = 0.002


def check_output(
    path: Path, replace: bool = False, inputs: Iterable[Path] = (), suffixes: tuple[str, ...] = ()
) -> None:
    """Refuse, before any work is done, a path that cannot or must not be written."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name must end in {suffixes[0]}.")
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        found = None
    except OSError as error:  # a name that is too long, or links in a loop
        raise _failure(path, error) from error
    if found and not stat.S_ISREG(found.st_mode):
        raise InputError(f"{path} is a {'folder' if path.is_dir() else 'device or pipe'}; name a file to write.")
    folder = path.resolve().parent if path.is_symlink() else path.parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {folder} does not exist or is read-only.")
    if found and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input; write the result somewhere else.")
    if found and not replace:
        raise InputError(
            f"{path} already exists. Choose another name, or replace it with --force (in Python, replace=True; for"
            " train, force=True)."
        )


@contextmanager
def atomically(path: Path, replace: bool = False) -> Iterator[Path]:
    """A temporary file of the same name, which takes the place of `path` once it is whole.

    A link's target is replaced, and keeps its permissions. A failure of the file system is an `OutputError`.
    """
    check_output(path, replace)
    target = path.resolve()
    try:
        with _draft_folder(target.parent) as folder:
            with _flushed(draft := folder / path.name):
                yield draft
            check_output(path, replace)
            _copy_permissions(target, draft)
            draft.replace(target)
    except OutputError:
        raise
    except OSError as error:
        raise _failure(path, error) from error


def write_atomically(path: Path, content: bytes, replace: bool = False) -> None:
    with atomically(path, replace) as draft:
        draft.write_bytes(content)


def _failure(path: Path, cause: OSError) -> OutputError:
    error = OutputError(f"Cannot write {path}: {cause.strerror or cause}.")
    error.errno = cause.errno
    return error


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    """Private, and locked for as long as this process uses it."""
    _remove_abandoned(parent)
    folder = Path(mkdtemp(_DRAFT_SUFFIX, _DRAFT_PREFIX, parent))
    try:
        with FileLock(folder / _LOCK):
            (folder / _CONTENT).mkdir()
            yield folder / _CONTENT
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _flushed(draft: Path) -> Iterator[None]:
    """Have it on the disk by the end. Flushing starts while it is still written, which hides most of the wait."""
    done = Event()

    def flush() -> None:
        with draft.open("r+b") as file:
            os.fsync(file.fileno())

    def keep_flushing() -> None:
        while not done.wait(_FLUSH_SECONDS):
            with suppress(FileNotFoundError, PermissionError):  # it is not there yet, or Windows has locked it
                flush()

    with ThreadPoolExecutor(1) as pool:
        flushing = pool.submit(keep_flushing)
        try:
            yield
        finally:
            done.set()
    flushing.result()  # the system reports a failed flush only once
    flush()


def _remove_abandoned(parent: Path) -> None:
    """The drafts of killed processes, whose locks died with them. One with no content yet is about to be locked."""
    for folder in parent.glob(f"{_DRAFT_PREFIX}*{_DRAFT_SUFFIX}"):
        with suppress(OSError):  # which filelock's Timeout is
            if not folder.is_symlink() and (folder / _CONTENT).exists():
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder / _CONTENT)
                shutil.rmtree(folder)


def _copy_permissions(old: Path, new: Path) -> None:
    if not old.exists():
        return
    found = old.stat()
    mode = stat.S_IMODE(found.st_mode)
    if hasattr(os, "chown"):
        for owner, group in (-1, found.st_gid), (found.st_uid, -1):
            with suppress(OSError):
                os.chown(new, owner, group)
        if new.stat().st_gid != found.st_gid:  # another group must not gain that one's rights
            mode &= ~stat.S_IRWXG
    if hasattr(os, "getxattr"):
        with suppress(OSError):
            os.setxattr(new, "system.posix_acl_access", os.getxattr(old, "system.posix_acl_access"))
    new.chmod(mode)
