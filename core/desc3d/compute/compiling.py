"""Compiling kernels with numba, and keeping the result for later runs."""

import hashlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_choosing_folder = threading.Lock()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with numba, cached on disk and free of the GIL."""
    options: Any = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled, folder = numba.njit(**options)(function), _cache_folder(function.__module__.partition(".")[0])
    settings: Any = numba.config
    with _choosing_folder:  # numba has no argument for the folder, and reads its setting only here
        theirs, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
        try:
            with suppress(RuntimeError):  # with nowhere to write, it compiles in each run
                compiled.enable_caching()
        finally:
            settings.CACHE_DIR = theirs
    return cast(Function, compiled)


@cache
def _cache_folder(package: str) -> Path:
    """Named by the source of all kernels that the package's may call. numba checks only a kernel's own file."""
    home, digest = Path(__file__).parent, hashlib.sha256()
    for root in dict.fromkeys([home, *map(Path, getattr(sys.modules.get(package), "__path__", ()))]):
        for source in map(Path.read_bytes, sorted(root.rglob("*.py"))):
            digest.update(source if b"@kernel" in source or b"numba" in source else b"")
    usual = home / "__pycache__" if os.access(home, os.W_OK) else user_cache_path("desc3d")
    return Path(os.environ.get("NUMBA_CACHE_DIR") or usual) / f"kernels-{digest.hexdigest()[:16]}"


class _Announcer(event.Listener):
    """Says once why the first run is slow."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("desc3d"):
            self.said = True
            logging.getLogger("desc3d").info(
                "Compiling for this machine, which takes a few seconds. Later runs skip it."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
