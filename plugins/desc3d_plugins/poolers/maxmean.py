"""The maximum beside the mean."""

from typing import Any

import torch
from torch import Tensor

from desc3d.compute import Operation
from desc3d.interfaces import Layout, Pooler, Port


class MaxMean(Pooler):
    """Both the largest value and the mean over the members, as one vector."""

    brings = ("embedding",)
    takes_bfloat16 = True

    @classmethod
    def gives(cls, config: Any, member: Port) -> Port:
        return Port(Layout.VECTOR, (2 * member.size,))

    def forward(self, members: Tensor) -> Tensor:
        return _MaxMean.call(members.flatten(2))


class _MaxMean(Operation):
    """torch's own backward pass of a maximum goes through booleans, and takes five times as long."""

    @staticmethod
    def forward(ctx: Any, members: Tensor) -> Tensor:
        largest = members.amax(1, keepdim=True)
        ctx.save_for_backward(members, largest)
        return torch.cat([largest[:, 0], members.sum(1) / members.shape[1]], 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        members, largest = ctx.saved_tensors
        of_largest, of_mean = gradient[:, None].chunk(2, 2)
        wins = torch.eq(members, largest, out=torch.empty_like(members))
        return wins.mul_(of_largest / wins.sum(1, keepdim=True)).add_(of_mean / members.shape[1])
