"""The chamfer distance, by `pytorch3d.loss.chamfer_distance`."""

from torch import Tensor

from desc3d.interfaces import Batch, Loss


class Chamfer(Loss):
    """The same value as the built-in `chamfer`: the mean distance to the other set's nearest point, both ways."""

    brings = ("folding",)
    reads = ("decoded", "target")
    requires = ("pytorch3d",)

    def forward(self, batch: Batch) -> Tensor:
        from pytorch3d.loss import chamfer_distance

        squares, _ = chamfer_distance(batch["decoded"], batch["target"], point_reduction=None, batch_reduction=None)
        return sum(side.clamp(min=1e-12).sqrt().mean() for side in squares)
