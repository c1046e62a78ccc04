"""The arrays that kernels read and write: NumPy's on the CPU, tensors on a GPU."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# A NumPy array or, where kernels run on a device, a tensor there.
Array = Any


class Scratch(NamedTuple):
    """Among `launch`'s last arguments: an array that each thread has to itself. On a GPU a kernel cannot make one."""

    shape: tuple[int, ...]
    dtype: Any = np.float32


class Resident:
    """Among `launch`'s arguments: arrays that never change, which the kernel gets as a tuple. Sent to a GPU once."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self.arrays = arrays
        self.copies: dict[Any, tuple[Tensor, ...]] = {}

    def __reduce__(self) -> Any:
        return Resident, self.arrays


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
