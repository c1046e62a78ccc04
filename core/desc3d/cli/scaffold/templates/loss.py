import torch
from pydantic import Field
from torch import Tensor

from desc3d.interfaces import Batch, Loss, Needs


class Template(Loss):
    """Pulls partners together, and pushes other places beyond a margin."""

    needs = Needs.PAIRS
    reads = ("descriptors",)

    class Config(Loss.Config):
        margin: float = Field(1.4, gt=0)

    def forward(self, batch: Batch) -> Tensor:
        """A scalar. Row i of the batch's first half is the same place as row i of its second."""
        anchors, partners = batch["descriptors"].chunk(2)
        distances = torch.cdist(anchors, partners)
        crowding: Tensor = (self.config.margin - distances).relu().square() * batch.apart
        return distances.diagonal().square().mean() + crowding.mean()
