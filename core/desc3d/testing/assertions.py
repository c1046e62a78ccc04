"""How a check says that it failed, or could not be made."""

from collections.abc import Iterable

import torch
from torch import Tensor


class NotCheckedError(Exception):
    """The check does not apply here. The message says why."""


def require(holds: object, otherwise: str) -> None:
    """Unlike `assert`, this survives `python -O`."""
    if not holds:
        raise AssertionError(otherwise)


def require_close(found: Tensor, expected: Tensor, otherwise: str, tolerance: float = 1e-3) -> None:
    error = float((found.cpu().float() - expected).norm() / expected.norm().clamp(min=1e-12))
    require(error <= tolerance, f"{otherwise} (relative change {error:.2g})")


def require_gradients(parameters: Iterable[tuple[str, Tensor]]) -> None:
    for name, parameter in parameters:
        if parameter.requires_grad:
            gradient = torch.zeros(()) if parameter.grad is None else parameter.grad
            require(gradient.isfinite().all(), f"the gradient of {name} is not finite")
            # A normalisation or softmax after a bias cancels it.
            cancelled = name.endswith("bias") and parameter.grad is not None
            require(gradient.any() or cancelled, f"{name} gets no gradient")
