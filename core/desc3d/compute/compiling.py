"""Compiling kernels with numba, and keeping the result for later runs."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_OPTIONS: Any = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with numba, cached on disk and free of the GIL."""
    return _compiled(function)


def allocation_free[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` that makes and returns no array, and so need not count references to arrays.

    Those counts are atomic. In a loop with branches numba cannot drop them, and threads then contend for them.
    """
    return _compiled(function, _nrt=False, forceinline=True)


def _compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    compiled: Any = numba.njit(**_OPTIONS, **options)(function)
    if compiled is function:  # under NUMBA_DISABLE_JIT; hashes overflow on purpose
        compiled = np.errstate(all="ignore")(function)
        compiled.py_func = function
    else:
        with suppress(RuntimeError):  # with nowhere to write, it compiles in each run
            compiled._cache = _Cache(function)
    return cast(Function, compiled)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A few lines that kernels call in their innermost loops, where a call would count references to its arrays."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def python_function(value: Any) -> FunctionType | None:
    """The source of a kernel, or a plain function itself."""
    function = getattr(value, "py_func", value)
    return function if isinstance(function, FunctionType) else None


def fingerprint(*kernels: Any) -> str:
    """A digest of all that is compiled into the kernels: their code and constants, and those of all that they call."""
    return hashlib.sha256(repr([list(_parts(each, set())) for each in kernels]).encode()).hexdigest()


def _parts(value: Any, seen: set[FunctionType]) -> Iterator[Any]:
    if function := python_function(value):
        if function not in seen:
            seen.add(function)
            names = [name for code in _nested(function.__code__) for name in code.co_names]
            read = [function.__globals__.get(name) for name in names]
            read += [vars(module).get(name) for module in read if _is_own_module(module) for name in names]
            read += [cell.cell_contents for cell in function.__closure__ or ()]
            yield from _parts((function.__code__, function.__defaults__, *read), seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _parts(value.co_consts, seen)
    elif isinstance(value, tuple):
        for each in value:
            yield from _parts(each, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, int | float | complex | str | np.generic | None):
        yield value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_own_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and not value.__name__.startswith(("numpy", "numba", "math"))


class _Cache(FunctionCache):
    """numba checks only a kernel's own file, and so would keep a stale constant or callee from another."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self.function = function

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple(), fingerprint(self.function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := super().load_overload(signature, context)) is None:  # type: ignore[no-untyped-call]
            announce_compiling()
        return found


@cache
def announce_compiling() -> None:
    """Say once why the first run is slow."""
    logging.getLogger("desc3d").info("Compiling for this machine, which takes a few seconds. Later runs skip it.")
