"""Compiling a kernel's own body for a GPU. It needs the extra `cuda`, and runs only when no compiled copy is cached."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any
from unittest.mock import patch

import numpy as np
from cuda.core import Program, ProgramOptions
from numba import cuda as _cuda

from desc3d.compute import warps
from desc3d.compute.compiling import python_function
from desc3d.compute.warps import WARP

cuda: Any = _cuda
types: Any = import_module("numba.cuda.types")

# numba-cuda 0.30 looks up an alias that NumPy 2.5 removed, once, when this module of its own is imported.
with patch.object(np, "row_stack", np.vstack, create=True):
    import_module("numba.cuda.np.arrayobj")

_ALL_LANES = 0xFFFFFFFF


def compile_ptx(body: Any, warp: bool, signature: tuple[Any, ...], capability: tuple[int, int]) -> tuple[str, str]:
    """The PTX of a grid of workers that each run `body` on their share of the items, and the name of its entry point.

    `signature` is that of (count, workers, shared arguments, scratch arrays), as `cuda_arguments` writes it.
    """
    work, rows_of, width = _for_device(body, warp), _taking_rows(len(signature[3])), WARP if warp else 1

    def grid_kernel(count: int, workers: int, shared: Any, scratch: Any) -> None:
        worker = cuda.grid(1) // width
        if worker < workers:
            work(count * worker // workers, count * (worker + 1) // workers, *(shared + rows_of(scratch, worker)))

    ptx, _ = cuda.compile_ptx(grid_kernel, tuple(map(_type_of, signature)), device=False, abi="numba", cc=capability)
    return ptx, re.findall(r"\.entry (\w+)", ptx)[0]


def assemble(ptx: str, capability: tuple[int, int]) -> bytes:
    """Machine code. The driver could assemble it too, but refuses PTX from a toolkit that is newer than itself."""
    options = ProgramOptions(arch="sm_{}{}".format(*capability))
    return bytes(Program(ptx, "ptx", options).compile("cubin").code)


def _type_of(described: Any) -> Any:
    if isinstance(described, tuple):
        return types.BaseTuple.from_types([_type_of(each) for each in described])
    name, *shape = described.split()
    scalar = getattr(types, "boolean" if name == "bool" else name)
    return types.Array(scalar, int(shape[0]), shape[1]) if shape else scalar


@cache
def _for_device(kernel: Any, warp: bool) -> Any:
    """A device function with the kernel's code, which calls device functions in place of kernels."""
    function = python_function(kernel)
    assert function is not None
    scope = dict(function.__globals__)
    for name in scope.keys() & function.__code__.co_names:
        twin = next((twin for single, twin in _FOR_A_WARP if scope[name] is single), None) if warp else None
        if twin or python_function(scope[name]):
            scope[name] = _for_device(twin or scope[name], warp)
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    return cuda.jit(device=True)(copy)


def _taking_rows(count: int) -> Any:
    """A device function that gives one row of each of `count` arrays. numba cannot loop over mixed types."""
    if not count:
        return cuda.jit(device=True)(lambda arrays, row: ())
    of_rest = _taking_rows(count - 1)
    return cuda.jit(device=True)(lambda arrays, row: (arrays[0][row],) + of_rest(arrays[1:], row))  # noqa: RUF005


def _lanes(start: Any, stop: Any = None) -> range:
    if stop is None:
        return range(type(start)(cuda.laneid), start, type(start)(WARP))
    return range(start + type(stop)(cuda.laneid), stop, type(stop)(WARP))


def _lane() -> Any:
    return np.uint64(cuda.laneid)


def _lane_count() -> Any:
    return np.uint64(WARP)


def _sync_lanes() -> None:
    cuda.syncwarp(_ALL_LANES)


def _lane_sum(value: Any) -> Any:
    for step in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(_ALL_LANES, value, step)
    return value


def _lane_max(value: Any) -> Any:
    for step in (16, 8, 4, 2, 1):
        value = max(value, cuda.shfl_xor_sync(_ALL_LANES, value, step))
    return value


def _count_lanes(flag: Any) -> tuple[Any, Any]:
    flags = np.uint32(cuda.ballot_sync(_ALL_LANES, flag))
    return np.uint64(cuda.popc(np.uint32(flags & ((1 << cuda.laneid) - 1)))), np.uint64(cuda.popc(flags))


def _accumulate(array: Any, index: Any, value: Any) -> None:
    cuda.atomic.add(array, index, value)


def _store_min(array: Any, index: Any, value: Any) -> None:
    if value < array[index]:  # most values are hidden already, and a load is cheaper
        cuda.atomic.min(array, index, value)


_FOR_A_WARP: list[tuple[Any, Callable[..., Any]]] = [
    (warps.lanes, _lanes),
    (warps.lane, _lane),
    (warps.lane_count, _lane_count),
    (warps.sync_lanes, _sync_lanes),
    (warps.lane_sum, _lane_sum),
    (warps.lane_max, _lane_max),
    (warps.count_lanes, _count_lanes),
    (warps.accumulate, _accumulate),
    (warps.store_min, _store_min),
]
