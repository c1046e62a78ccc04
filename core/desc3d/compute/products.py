"""Matrix products and other tensor operations for which a CPU has a faster way than torch's default."""

from functools import cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor


@cache
def _has_onednn() -> bool:
    """Its product is private to torch, so it is used only where it is there and gives the right answer."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return False
    square = torch.tensor([[1.0, -2.0], [3.0, 4.0]], dtype=torch.float32, device="cpu")
    try:
        with torch.autocast("cpu", enabled=False):
            return _onednn_product(square, square, relu=True).tolist() == [[0, 0], [15, 10]]
    except (AttributeError, RuntimeError, TypeError):
        return False


def takes_cpu_path(tensor: Tensor) -> bool:
    """Whether to use kernels, tiles and oneDNN on it. A graph that is being traced must hold plain operators."""
    return tensor.is_cpu and not (torch.compiler.is_compiling() or cast(Any, torch.jit).is_tracing())


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty(shape)`. NumPy asks Linux for huge pages, which makes first writes several times faster."""
    if takes_cpu_path(like) and like.dtype == torch.float32:
        return torch.from_numpy(np.empty(shape, np.float32))
    return like.new_empty(shape)


def argmin(table: Tensor) -> Tensor:
    """Along the last axis of a tensor without gradient. On a CPU, NumPy's is ten times as fast as torch's."""
    return torch.from_numpy(table.numpy().argmin(-1)) if takes_cpu_path(table) else table.argmin(-1)


class Operation(torch.autograd.Function):
    """A `torch.autograd.Function` with one result, and a typed way to call it."""

    @classmethod
    def call(cls, *arguments: Any) -> Tensor:
        return cast(Tensor, cast(Any, cls).apply(*arguments))


def matmul(left: Tensor, right: Tensor, relu: bool = False) -> Tensor:
    """`left @ right` for two matrices, then ReLU if asked.

    On x86 this goes through oneDNN, which is twice as fast as `torch.mm` on AMD cores.
    """
    if takes_cpu_path(left) and left.dtype == torch.float32 and left.numel() and right.numel() and _has_onednn():
        if torch.is_grad_enabled() and (left.requires_grad or right.requires_grad):
            return _OneDnnProduct.call(left, right, relu)
        return _onednn_product(left, right, relu)
    return torch.relu_(left @ right) if relu else left @ right


def exact_matmul(left: Tensor, right: Tensor) -> Tensor:
    """As `matmul`, in full float32 even where the program has allowed TF32, whose 10 bits cannot rank distances."""
    if left.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return (left.double() @ right.double()).float()
    return matmul(left, right)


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
            gradient = gradient * rectified.sign()
        return (
            None if right is None else matmul(gradient, right.T),
            None if left is None else matmul(left.T, gradient),
            None,
        )
