"""How work reaches the hardware: devices, compiled kernels on threads, and matrix products."""

import os
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from desc3d.compiling import kernel as kernel
from desc3d.errors import InputError
from desc3d.threads import share_out, thread_count

# A NumPy array or, where kernels run on a device, a tensor there.
Array = Any

AUTO = "auto"
# Items differ in cost, so a thread that is done early takes another part.
_PARTS_PER_THREAD = 4
_CAPABILITY = torch.backends.cpu.get_cpu_capability()
_ONEDNN = torch.backends.mkldnn.is_available() and _CAPABILITY.startswith("AVX")


class Scratch(NamedTuple):
    """Among `launch`'s last arguments: an array that each thread has to itself. On a GPU a kernel cannot make one."""

    shape: tuple[int, ...]
    dtype: Any = np.float32


def pick_device(device: str | torch.device | None) -> torch.device:
    """The named device, checked to be usable. None is the CPU, and "auto" a CUDA device if there is one."""
    if device == AUTO:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device or "cpu")
    except (RuntimeError, TypeError):
        raise InputError(f"Cannot use device '{device}'. Name cpu, cuda or one such as cuda:1.") from None
    if chosen == torch.device("cuda") and "LOCAL_RANK" in os.environ:  # under torchrun, each takes its own
        chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
    try:
        probe = torch.zeros(1, device=chosen)
        probe.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = re.split(r"\. |\n", str(error))[0].rstrip(".")  # the rest is for torch's developers
        raise InputError(f"Cannot use device '{device}': {cause}.") from error
    return probe.device  # with its number


def kernel_device(place: str | torch.device | None) -> torch.device | None:
    """The `device` to launch kernels with. They join the networks only on a GPU that was named, and not "auto"."""
    return place if isinstance(place, torch.device) and place.type == "cuda" and find_spec("numba_cuda") else None


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 itself. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and _CAPABILITY == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def launch(
    body: Callable[..., None], count: int, *arguments: Any, grain: int = 128, device: torch.device | None = None
) -> None:
    """Run `body(first, last, *arguments)` over `range(count)`, giving each thread `grain` items or more.

    That is safe under threads and forks, which numba's own `parallel=True` is not. With a `device`, the same body runs
    there, and what it writes must come from `empty` or `zeros`.
    """
    if device is not None:
        import_module("desc3d.cuda").launch_on(device, body, count, arguments)
        return

    threads = max(min(thread_count(), count // grain), 1)
    parts = 1 if threads == 1 else min(count // grain, _PARTS_PER_THREAD * threads)

    def take(own: Iterator[int]) -> None:
        given = [np.empty(*each) if isinstance(each, Scratch) else each for each in arguments]
        for part in own:
            body(count * part // parts, count * (part + 1) // parts, *given)

    share_out(take, parts, threads - 1, thread_count() - 1)


def empty(shape: tuple[int, ...], dtype: Any = np.float32, device: torch.device | None = None) -> Array:
    """For a kernel that is launched with this `device` to write into."""
    if device is None:
        return np.empty(shape, dtype)
    return torch.empty(shape, dtype=getattr(torch, np.dtype(dtype).name), device=device)


def zeros(shape: tuple[int, ...], dtype: Any = np.float32, device: torch.device | None = None) -> Array:
    return np.zeros(shape, dtype) if device is None else empty(shape, dtype, device).zero_()


def on_host(array: Array) -> Any:
    """What a kernel wrote, as a NumPy array."""
    return array.cpu().numpy() if isinstance(array, Tensor) else array


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty(shape)`. NumPy asks Linux for huge pages, which makes first writes several times faster."""
    if like.is_cpu and like.dtype == torch.float32:
        return torch.from_numpy(np.empty(shape, np.float32))
    return like.new_empty(shape)


def argmin(table: Tensor) -> Tensor:
    """Along the last axis of a tensor without gradient. On a CPU, NumPy's is ten times as fast as torch's."""
    return torch.from_numpy(table.numpy().argmin(-1)) if table.is_cpu else table.argmin(-1)


class Operation(torch.autograd.Function):
    """A `torch.autograd.Function` with one result, and a typed way to call it."""

    @classmethod
    def call(cls, *arguments: Any) -> Tensor:
        return cast(Tensor, cast(Any, cls).apply(*arguments))


def matmul(left: Tensor, right: Tensor, relu: bool = False) -> Tensor:
    """`left @ right` for two matrices, then ReLU if asked.

    On x86 this goes through oneDNN, which is twice as fast as `torch.mm` on AMD cores.
    """
    if _ONEDNN and left.is_cpu and left.dtype == torch.float32 and left.numel() and right.numel():
        if torch.is_grad_enabled() and (left.requires_grad or right.requires_grad):
            return _OneDnnProduct.call(left, right, relu)
        return _onednn_product(left, right, relu)
    return torch.relu_(left @ right) if relu else left @ right


def _onednn_product(left: Tensor, right: Tensor, relu: bool) -> Tensor:
    # oneDNN falls back to a very slow loop for a matrix that is dense in neither order.
    weight = right.T if right.T.is_contiguous() else right.contiguous().T
    product = torch.ops.mkldnn._linear_pointwise(left, weight, None, "relu" if relu else "none", [], "")
    return cast(Tensor, product)


class _OneDnnProduct(Operation):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, relu: bool) -> Tensor:
        product = _onednn_product(left, right, relu)
        wants_left, wants_right, _ = ctx.needs_input_grad
        ctx.save_for_backward(left if wants_right else None, right if wants_left else None, product if relu else None)
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        left, right, rectified = ctx.saved_tensors
        if rectified is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        return (
            None if right is None else matmul(gradient, right.T),
            None if left is None else matmul(left.T, gradient),
            None,
        )
