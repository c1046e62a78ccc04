"""The second launcher: a kernel's own body, on one CUDA thread for each item. It needs the extra `cuda`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba import cuda as _cuda

from desc3d.compute.arrays import Scratch, empty

cuda: Any = _cuda

# Items branch differently and share no memory, so they fill warps only once each multiprocessor has this many.
_WARPS, _WARP = 8, 32
_FEWEST_BLOCKS = 128  # numba warns of fewer
_SCRATCH_BYTES = 2**30


def launch_on(device: torch.device, body: Callable[..., None], count: int, arguments: Sequence[Any]) -> None:
    """Tensors are used in place. NumPy arrays are copied to the device, so the body may only read them."""
    scratch = [each for each in arguments if isinstance(each, Scratch)]
    size = sum(np.prod(each.shape) * np.dtype(each.dtype).itemsize for each in scratch)
    workers = min(count, max(int(_SCRATCH_BYTES // max(size, 1)), 1))
    if workers:
        shared = _each_array(arguments[: len(arguments) - len(scratch)], lambda array: _uploaded(array, device))
        own = [empty((workers, *each.shape), each.dtype, device) for each in scratch]
        _start(device, grid_kernel(body, len(scratch)), count, workers, shared, own)


def _start(device: torch.device, kernel: Any, count: int, workers: int, shared: Any, own: Any) -> None:
    block = min(-(-workers // (_WARPS * torch.cuda.get_device_properties(device).multi_processor_count)), _WARP)
    with cuda.gpus[device.index]:
        # On torch's stream, so that it is ordered with the operations around it, and with the reuse of their memory.
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        arrays = _each_array((shared, own), lambda tensor: cuda.as_cuda_array(tensor, sync=False))
        kernel[max(-(-workers // block), _FEWEST_BLOCKS), block, stream](count, workers, *arrays)


def _uploaded(array: Any, device: torch.device) -> torch.Tensor:
    return (
        array.detach() if isinstance(array, torch.Tensor) else torch.tensor(np.ascontiguousarray(array), device=device)
    )


def _each_array(given: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(given, tuple | list):
        return tuple(_each_array(each, change) for each in given)
    return change(given) if isinstance(given, np.ndarray | torch.Tensor) else given


@cache
def grid_kernel(body: Any, scratches: int) -> Any:
    rows_of = _taking_rows(scratches)

    def run(count: int, workers: int, shared: Any, own: Any) -> None:
        worker = cuda.grid(1)
        if worker < workers:
            body(count * worker // workers, count * (worker + 1) // workers, *(shared + rows_of(own, worker)))

    return cuda.jit(run)


def _taking_rows(count: int) -> Any:
    """A compiled function that gives one row of each of `count` arrays. numba cannot loop over mixed types."""
    if not count:
        return numba.njit(lambda arrays, row: ())
    of_rest = _taking_rows(count - 1)
    return numba.njit(lambda arrays, row: (arrays[0][row],) + of_rest(arrays[1:], row))  # noqa: RUF005
