"""Launching a kernel's own body on a GPU, through the driver, from machine code that is cached on disk.

numba's own launcher types every argument on every call, and would compile again in each process.
"""

import hashlib
import math
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver
from platformdirs import user_cache_path

from desc3d.compute.arrays import Scratch, empty
from desc3d.compute.compiling import announce_compiling, fingerprint
from desc3d.compute.cuda_arguments import on_device, parameters_of, signature_of
from desc3d.compute.warps import WARP

# Several times what the largest GPU runs at once. More would only need more scratch memory.
_MOST_THREADS, _SCRATCH_BYTES = 2**19, 2**30
_WARPS_PER_BLOCK = 4
# Threads with an item each branch differently, so they share a warp only once there are this many warps.
_FEWEST_WARPS = 1024
_MOST_CACHED = 500


def launch_on(
    device: torch.device, body: Callable[..., None], count: int, arguments: tuple[Any, ...], warp: bool
) -> None:
    """Tensors are used in place. NumPy arrays are copied to the device, so the body may only read them."""
    scratch = [each for each in arguments if isinstance(each, Scratch)]
    size = sum(math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in scratch)
    width = WARP if warp else 1
    workers = min(count, _MOST_THREADS // width, max(_SCRATCH_BYTES // max(size, 1), 1))
    if workers:
        stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
        shared = on_device(arguments[: len(arguments) - len(scratch)], device, stream)
        given = count, workers, shared, tuple(empty((workers, *each.shape), each.dtype, device) for each in scratch)
        block = WARP * _WARPS_PER_BLOCK if warp else min(-(-workers // _FEWEST_WARPS), WARP)
        _start(device, stream, (body, warp, signature_of(given)), -(-workers * width // block), block, given)


def _start(device: torch.device, stream: int, variant: Any, blocks: int, block: int, given: Any) -> None:
    """On torch's stream, so that it is ordered with the operations around it, and with the reuse of their memory."""
    words = parameters_of(given)
    pointers = words.ctypes.data + 8 * np.arange(len(words), dtype=np.uint64)
    _checked(driver.cuCtxPushCurrent(_context(device.index)))
    try:
        function = _loaded(variant, device)
        _checked(driver.cuLaunchKernel(function, blocks, 1, 1, block, 1, 1, 0, stream, pointers.ctypes.data, 0))
    finally:
        _checked(driver.cuCtxPopCurrent())


@cache
def _context(index: int) -> Any:
    """The one that torch uses."""
    return _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(index))))


@cache
def _loaded(variant: Any, device: torch.device) -> Any:
    name, code = machine_code(variant, torch.cuda.get_device_capability(device))
    return _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(code)), name))


def machine_code(variant: Any, capability: tuple[int, int]) -> tuple[bytes, bytes]:
    """The entry point's name and the cubin of a (body, warp, signature), compiled unless it is in the cache."""
    body, warp, signature = variant
    key = repr((fingerprint(body), warp, signature, capability, _compiler()))
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("desc3d")) / "cuda-kernels"
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError):
        name, _, code = path.read_bytes().partition(b"\n")
        return name, code
    from desc3d.compute.cuda_compiling import assemble, compile_ptx  # numba's CUDA target takes a second to import

    announce_compiling()
    ptx, entry = compile_ptx(body, warp, signature, capability)
    name, code = entry.encode(), assemble(ptx, capability)
    with suppress(OSError):  # with nowhere to write, it compiles in each run
        _store(path, name + b"\n" + code)
    return name, code


@cache
def _compiler() -> tuple[str, bytes]:
    return version("numba-cuda"), Path(__file__).with_name("cuda_compiling.py").read_bytes()


def _store(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
    for oldest in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MOST_CACHED]:
        oldest.unlink()


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA error: {status.name}")
    return values[0] if values else None
