"""Angles inside kernels."""

import math

import numpy as np

from desc3d.compute import kernel

_PI, _HALF = np.float32(math.pi), np.float32(0.5)
# A least-squares fit of atan(t) / t in powers of t^2 on [0, 1], highest first.
_NODES = np.linspace(1e-6, 1, 64)
_ARCTANGENT = tuple(np.polyfit(_NODES**2, np.arctan(_NODES) / _NODES, 8).astype(np.float32))


@kernel
def angle_of(y: np.float32, x: np.float32) -> np.float32:
    """atan2 in [0, 2 pi], as a polynomial: unlike libm's, it vectorises."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), np.float32(1e-30))
    series = np.float32(0)
    for coefficient in _ARCTANGENT:
        series = series * ratio * ratio + coefficient
    angle = _HALF * _PI - series * ratio if abs(y) > abs(x) else series * ratio
    angle = _PI - angle if x < 0 else angle
    return _PI + _PI - angle if y < 0 else angle
