"""Naming a device, and what it can do."""

import os
import re
from functools import cache
from importlib.util import find_spec

import torch

from desc3d.errors import InputError

AUTO = "auto"


def pick_device(device: str | torch.device | None) -> torch.device:
    """The named device, checked to be usable. None is the CPU, and "auto" a CUDA device if there is one."""
    if device == AUTO:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device or "cpu")
    except (RuntimeError, TypeError):
        raise InputError(f"Cannot use device '{device}'. Name cpu, cuda or one such as cuda:1.") from None
    try:
        if chosen == torch.device("cuda") and "LOCAL_RANK" in os.environ:  # under torchrun, each takes its own
            chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
            torch.cuda.set_device(chosen)  # or each would also hold a context on the first, where NCCL then hangs
        probe = torch.zeros(1, device=chosen)
        probe.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = re.split(r"\. |\n", str(error))[0].rstrip(".")  # the rest is for torch's developers
        raise InputError(f"Cannot use device '{device}': {cause}.") from error
    return probe.device  # with its number


def kernel_device(device: torch.device | None) -> torch.device | None:
    """The `device` to launch kernels with. They join the networks on a GPU if the extra `cuda` is installed."""
    return device if device is not None and device.type == "cuda" and _has_cuda_extra() else None


@cache
def _has_cuda_extra() -> bool:
    return find_spec("numba_cuda") is not None


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 itself. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
