"""Instance norm and ReLU on images whose channels are last in memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from desc3d.compute import kernel

_EPSILON = 1e-5


def normalise_and_rectify(images: Tensor) -> Tensor:
    """Each channel of each (N, C, H, W) image to mean 0 and variance 1, then ReLU. May work in place."""
    if images.requires_grad or not images.is_cpu:
        return functional.group_norm(images.float(), images.shape[1], eps=_EPSILON).relu_()
    # On a CPU, torch's own takes half as long as the convolutions in float32, and far longer in bfloat16.
    pixels = images.permute(0, 2, 3, 1).contiguous()
    raw = pixels.view(torch.uint16) if pixels.dtype == torch.bfloat16 else pixels
    _normalise(raw.flatten(1, 2).numpy())
    return pixels.permute(0, 3, 1, 2)


@kernel
def _widen(stored: Any) -> Any:
    """A float32 from itself, or from the bits of a bfloat16."""
    if isinstance(stored, np.uint16):
        return np.uint32(np.uint32(stored) << np.uint32(16)).view(np.float32)
    return stored


@kernel
def _narrow(value: Any, like: Any) -> Any:
    if isinstance(like, np.uint16):
        return np.uint16((np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16))
    return value


@kernel
def _normalise(images: Any) -> None:
    """In place, on (N, pixels, channels)."""
    count, pixels, channels = images.shape
    centre, scale = np.empty(channels, np.float32), np.empty(channels, np.float32)
    sums, squares, zero = np.empty(channels), np.empty(channels), np.float32(0)
    for image in range(count):
        sums[:], squares[:] = 0, 0
        for pixel in range(pixels):
            for c in range(channels):
                wide = np.float64(_widen(images[image, pixel, c]))  # float32 sums would lose two digits
                sums[c] += wide
                squares[c] += wide * wide
        for c in range(channels):
            mean = sums[c] / pixels
            centre[c], scale[c] = mean, 1 / np.sqrt(abs(squares[c] / pixels - mean * mean) + _EPSILON)
        for pixel in range(pixels):
            for c in range(channels):
                stored = images[image, pixel, c]
                value = (_widen(stored) - centre[c]) * scale[c]
                images[image, pixel, c] = _narrow(value if value > zero else zero, stored)
