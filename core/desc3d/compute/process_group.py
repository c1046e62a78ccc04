"""The processes that `torchrun` started for one job."""

import atexit
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

Item = TypeVar("Item")

# Shares of a folder may take hours more or less. A process that dies is noticed at once, by its connection.
_PATIENCE = timedelta(days=2)


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must call the same methods in the same order. Alone, they cost nothing."""

    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls, wanted: bool = True) -> "ProcessGroup":
        """The caller's process group, or one made from `torchrun`'s variables, or this process alone."""
        if not (wanted and distributed.is_available()):
            return cls()
        if not distributed.is_initialized():
            if not distributed.is_torchelastic_launched() or os.environ.get("WORLD_SIZE", "1") == "1":
                return cls()
            # Imported later, as optimisers do, it would keep the group alive. Its threads can then abort Python's exit.
            import_module("torch.distributed.nn")
            distributed.init_process_group("gloo", timeout=_PATIENCE)
            atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_rank_0(self) -> bool:
        """Whether this is the one that writes and speaks."""
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's run of the items."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def gathered(self, own: Iterable[Item]) -> list[Item]:
        """The results for every `share`, in order."""
        everyone: list[Any] = [list(own)] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, everyone[0])
        return [item for items in everyone for item in items]

    def wait(self) -> None:
        self.gathered(())

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, and in one message."""
        if self.size > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            for tensor, mean in zip(tensors, (flat / self.size).split([x.numel() for x in tensors]), strict=True):
                tensor.copy_(mean.view(tensor.shape))

    @torch.no_grad()
    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dense = tensor.contiguous()
            distributed.broadcast(dense, 0)
            tensor.copy_(dense)
