"""Matrix products and other tensor operations for which a CPU has a faster way than torch's default."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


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
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        return (
            None if right is None else matmul(gradient, right.T),
            None if left is None else matmul(left.T, gradient),
            None,
        )
