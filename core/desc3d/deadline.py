"""A time limit that long computations check as they go."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_end = ContextVar("deadline", default=math.inf)


class OutOfTimeError(Exception):
    """It never leaves the block of `deadline`."""


@contextmanager
def deadline(end: float) -> Iterator[None]:
    """Leave the block at the first `check_deadline` after `time.monotonic()` passes `end`, in any thread it uses."""
    token = _end.set(end)
    try:
        yield
    except OutOfTimeError:
        pass
    finally:
        _end.reset(token)


def has_deadline() -> bool:
    return _end.get() < math.inf


def check_deadline() -> None:
    if time.monotonic() > _end.get():
        raise OutOfTimeError
