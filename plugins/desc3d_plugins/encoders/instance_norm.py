"""Instance norm and ReLU on images whose channels are last in memory."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from desc3d.compute import kernel

_EPSILON = 1e-5


def normalise_and_rectify(images: Tensor) -> Tensor:
    """Each channel of each (N, C, H, W) image to mean 0 and variance 1, then ReLU. May work in place."""
    count, channels, rows, columns = images.shape
    if images.requires_grad or not images.is_cpu:
        return functional.group_norm(images.float(), channels, eps=_EPSILON).relu_()
    # On a CPU, torch's own takes half as long as the convolutions in float32, and far longer in bfloat16.
    pixels = images.permute(0, 2, 3, 1).contiguous()
    raw = pixels.view(torch.uint16) if pixels.dtype == torch.bfloat16 else pixels
    # Several pixels side by side make the inner loops long enough to vectorise well.
    _normalise(raw.view(count, -1, channels * math.gcd(rows * columns, 8)).numpy(), channels)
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
def _normalise(images: Any, channels: int) -> None:
    _, rows, lanes = images.shape
    pixels = rows * lanes // channels
    centre, scale = np.empty(lanes, np.float32), np.empty(lanes, np.float32)
    sums, squares = np.empty(lanes, np.float32), np.empty(lanes, np.float32)
    for image in images:
        # Sums about one of the channel's own values do not cancel when it is nearly constant.
        for first in range(0, lanes, channels):
            for channel in range(channels):
                centre[first + channel] = _widen(image[rows // 2, channel])
        sums[:], squares[:] = 0, 0
        for row in range(rows):
            for lane in range(lanes):
                offset = _widen(image[row, lane]) - centre[lane]
                sums[lane] += offset
                squares[lane] += offset * offset
        for channel in range(channels):
            mean = square = 0.0
            for lane in range(channel, lanes, channels):
                mean, square = mean + sums[lane] / pixels, square + squares[lane] / pixels
            factor = 1 / math.sqrt(max(square - mean * mean, 0.0) + _EPSILON)
            for lane in range(channel, lanes, channels):
                centre[lane], scale[lane] = centre[lane] + mean, factor
        for row in range(rows):
            for lane in range(lanes):
                value = (_widen(image[row, lane]) - centre[lane]) * scale[lane]
                image[row, lane] = _narrow(value if value > 0 else np.float32(0), image[row, lane])
