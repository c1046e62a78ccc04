"""L1 sparsity, which UKPGAN's paper sets against its critic."""

from torch import Tensor

from desc3d.interfaces import Batch, Loss, Needs


class L1(Loss):
    """The mean saliency."""

    brings = ("saliency",)
    needs = Needs.SHAPES
    reads = ("scores",)

    def forward(self, batch: Batch) -> Tensor:
        return batch["scores"].sigmoid().mean()
