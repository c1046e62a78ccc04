"""Errors that are the caller's to fix. The command prints them without a traceback and exits with 2."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, spec, name or argument that cannot be used. The message names the cause."""


class MismatchError(InputError):
    """A component cannot take what the stages before it give."""


class OutputError(InputError, OSError):
    """A write failed. The message names the file and the cause."""


class FormatError(Exception):
    """What a format found wrong with a file or a cloud. `read` and `write` add the file's name to the message."""


class NotAScanError(FormatError):
    """A file that has a scan's suffix but is something else, such as notes."""


class LossWarning(UserWarning):
    """A file or a merged cloud will not hold something as it was, or another program is known to misread it."""


def cause_of(error: BaseException) -> str:
    """The first line of a library's message, to end a sentence with."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def nearest_names(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known names closest to a mistyped one, or all of them if none is close."""
    choices = sorted(set(known))
    close = get_close_matches(name.lower(), choices, n=3, cutoff=0.6)
    return f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(choices) or 'none'}."
