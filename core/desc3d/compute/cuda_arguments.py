"""A kernel's arguments as a GPU takes them: on the device, and flattened into parameters."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from desc3d.compute.arrays import Resident, empty

_ALIGNMENT = 256


def on_device(arguments: tuple[Any, ...], device: torch.device, stream: int) -> tuple[Any, ...]:
    """With a tensor for each NumPy array. All that are not resident there yet travel in one transfer."""
    place = device, stream
    known = tuple(each.copies.get(place, each.arrays) if isinstance(each, Resident) else each for each in arguments)
    tensors = iter(_uploaded([each for each in _leaves(known) if isinstance(each, np.ndarray)], device))

    def moved(given: Any) -> Any:
        if isinstance(given, tuple):
            return tuple(map(moved, given))
        return next(tensors) if isinstance(given, np.ndarray) else given

    result = tuple(map(moved, known))
    for given, copy in zip(arguments, result, strict=True):
        if isinstance(given, Resident):
            given.copies[place] = copy
    return result


def _uploaded(arrays: list[np.ndarray], device: torch.device) -> list[Tensor]:
    """Through pinned memory, so that the host does not wait for the kernels that are queued."""
    if not arrays:
        return []
    *starts, size = accumulate((-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays), initial=0)
    staged = torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
    for array, start in zip(arrays, starts, strict=True):
        np.ndarray(array.shape, array.dtype, staged.numpy(), start)[...] = array
    sent = empty((size,), np.uint8, device).copy_(staged, non_blocking=True)
    return [
        sent[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
        for array, start in zip(arrays, starts, strict=True)
    ]


def signature_of(given: Any) -> Any:
    """Nested tuples of types in words: "int64" for a number, "float32 2 C" for a contiguous matrix."""
    if isinstance(given, tuple):
        return tuple(map(signature_of, given))
    if isinstance(given, Tensor):
        return f"{str(given.dtype).removeprefix('torch.')} {given.dim()} {'C' if given.is_contiguous() else 'A'}"
    return np.asarray(given).dtype.name


def parameters_of(arguments: tuple[Any, ...]) -> np.ndarray:
    """One 64-bit word for each parameter. numba passes an array as two unused pointers, then its size and layout."""
    words: list[int] = []
    for leaf in _leaves(arguments):
        if isinstance(leaf, Tensor):
            width = leaf.element_size()
            words += 0, 0, leaf.numel(), width, leaf.data_ptr(), *leaf.shape, *(width * step for step in leaf.stride())
        else:
            words.append(int.from_bytes(np.asarray(leaf).tobytes(), "little"))
    return np.array(words, np.uint64)


def _leaves(given: tuple[Any, ...]) -> Iterator[Any]:
    for each in given:
        yield from _leaves(each) if isinstance(each, tuple) else (each,)
