"""An embedding."""

from itertools import pairwise

from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Head, Layout, Port, Wiring
from desc3d_plugins._shared.layers import Width, rectified


class Embedding(Head):
    """One linear layer over the whole code, after any hidden ones."""

    tiny = {"size": 8}

    class Config(Head.Config):
        size: int = Field(32, ge=1, le=2**20)
        widths: list[Width] = Field([], max_length=64, description="of hidden layers with ReLU")
        unit: bool = Field(True, description="scale the result to unit length")

    config: Config

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.VECTOR, (config.size,))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        widths = [self.given.size, *config.widths]
        self.hidden = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(widths))
        self.linear = nn.Linear(widths[-1], config.size)

    def forward(self, code: Tensor) -> Tensor:
        code = code.flatten(1)
        for layer in self.hidden:
            code = rectified(layer, code)
        embedded: Tensor = self.linear(code)
        return nn.functional.normalize(embedded) if self.config.unit else embedded
