"""Pieces of networks that several components share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.compute import matmul

Width = Annotated[int, Field(ge=1, le=2**20)]


def perceptron(widths: Sequence[int], last_gain: float = 1.0) -> nn.Sequential:
    """Linear layers from the first width to the last, with ReLU between them. Weights start He-normal."""
    linears = [nn.Linear(before, after) for before, after in pairwise(widths)]
    for linear in linears:
        nn.init.kaiming_normal_(linear.weight)
    with torch.no_grad():
        linears[-1].weight *= last_gain
    return nn.Sequential(*[layer for linear in linears for layer in (linear, nn.ReLU(inplace=True))][:-1])


def rectified(layer: Any, given: Tensor) -> Tensor:
    """ReLU of an `nn.Linear`. Outside autocast its product takes the faster way."""
    if given.dtype != torch.float32:
        return torch.relu_(layer(given))
    return torch.relu_(matmul(given.flatten(0, -2), layer.weight.T) + layer.bias).view(
        *given.shape[:-1], layer.out_features
    )
