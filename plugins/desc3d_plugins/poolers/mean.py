"""Mean pooling."""

from torch import Tensor

from desc3d.interfaces import Layout, Pooler


class Mean(Pooler):
    """The mean over views, members or voxels. The cells of a sphere or of SO(3) differ in size, so not over those."""

    takes = (Layout.IMAGES, Layout.SET, Layout.VOLUME)

    def forward(self, members: Tensor) -> Tensor:
        return members.mean(1)
