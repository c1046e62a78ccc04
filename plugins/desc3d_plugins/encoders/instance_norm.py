"""Instance norm and ReLU on images whose channels are last in memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from desc3d.compute import Operation, kernel, launch, takes_cpu_path
from desc3d.geometry import Floats

_EPSILON = 1e-5


def normalise_and_rectify(images: Tensor) -> Tensor:
    """Each channel of each (N, C, H, W) image to mean 0 and variance 1, then ReLU."""
    if not takes_cpu_path(images):
        # torch's own norms would reorder the channels, twice.
        variance, mean = torch.var_mean(images.float(), (2, 3), correction=0, keepdim=True)
        scale = torch.rsqrt(variance + _EPSILON)
        return torch.addcmul(-mean * scale, images, scale).relu_()
    # On a CPU, torch's own takes longer than the convolutions.
    return _NormaliseAndRectify.call(images.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)


class _NormaliseAndRectify(Operation):
    @staticmethod
    def forward(ctx: Any, pixels: Tensor) -> Tensor:
        result = torch.empty_like(pixels)
        ctx.moments = np.empty((len(pixels), 2, pixels.shape[3]), np.float32)
        launch(_normalise, len(pixels), _raw(pixels), ctx.moments, _raw(result))
        ctx.save_for_backward(pixels)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (pixels,) = ctx.saved_tensors
        result = torch.empty_like(pixels)
        launch(_backward, len(pixels), _raw(pixels), ctx.moments, _raw(gradient.contiguous()), _raw(result))
        return result


def _raw(pixels: Tensor) -> Any:
    """(N, pixels, channels) for a kernel. NumPy has no bfloat16, so that goes as its bits."""
    pixels = pixels.detach().flatten(1, 2)
    return (pixels.view(torch.uint16) if pixels.dtype == torch.bfloat16 else pixels).numpy()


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
def _normalise(first: int, last: int, images: Any, moments: Floats, result: Any) -> None:
    """`moments` gets each image's centres and scales."""
    _, pixels, channels = images.shape
    centre, scale = np.empty(channels, np.float32), np.empty(channels, np.float32)
    sums, squares, zero = np.empty(channels), np.empty(channels), np.float32(0)
    for image in range(first, last):
        own, out = images[image], result[image]
        sums[:], squares[:] = 0, 0
        for pixel in range(pixels):
            for c in range(channels):
                wide = np.float64(_widen(own[pixel, c]))  # float32 sums would lose two digits
                sums[c] += wide
                squares[c] += wide * wide
        for c in range(channels):
            mean = sums[c] / pixels
            centre[c], scale[c] = mean, 1 / np.sqrt(abs(squares[c] / pixels - mean * mean) + _EPSILON)
            moments[image, 0, c], moments[image, 1, c] = centre[c], scale[c]
        for pixel in range(pixels):
            for c in range(channels):
                value = (_widen(own[pixel, c]) - centre[c]) * scale[c]
                out[pixel, c] = _narrow(value if value > zero else zero, own[pixel, c])


@kernel
def _backward(first: int, last: int, images: Any, moments: Floats, gradient: Any, result: Any) -> None:
    _, pixels, channels = images.shape
    plain, weighted = np.empty(channels, np.float32), np.empty(channels, np.float32)
    zero, share = np.float32(0), np.float32(1 / pixels)
    for image in range(first, last):
        own, slopes, out, centre, scale = (
            images[image],
            gradient[image],
            result[image],
            moments[image, 0],
            moments[image, 1],
        )
        plain[:], weighted[:] = 0, 0
        for pixel in range(pixels):
            for c in range(channels):
                value, slope = (_widen(own[pixel, c]) - centre[c]) * scale[c], _widen(slopes[pixel, c])
                slope = slope if value > zero else zero
                plain[c] += slope
                weighted[c] += slope * value
        for pixel in range(pixels):
            for c in range(channels):
                value, slope = (_widen(own[pixel, c]) - centre[c]) * scale[c], _widen(slopes[pixel, c])
                slope = (slope if value > zero else zero) - share * (plain[c] + value * weighted[c])
                out[pixel, c] = _narrow(scale[c] * slope, own[pixel, c])
