"""Max pooling."""

from torch import Tensor

from desc3d.interfaces import Pooler


class Maximum(Pooler):
    """The largest value over views, members or grid cells. Over rotations, that leaves no trace of the pose."""

    def forward(self, members: Tensor) -> Tensor:
        return members.amax(1)
