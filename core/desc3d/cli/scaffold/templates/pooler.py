from pydantic import Field
from torch import Tensor

from desc3d.interfaces import Pooler


class Template(Pooler):
    """A smooth maximum over views, points or rotations."""

    class Config(Pooler.Config):
        sharpness: float = Field(4.0, gt=0, description="the higher, the nearer to the maximum")

    def forward(self, members: Tensor) -> Tensor:
        """(K, members, ...) -> (K, ...)."""
        weights: Tensor = (self.config.sharpness * members).softmax(1)
        return (weights * members).sum(1)
