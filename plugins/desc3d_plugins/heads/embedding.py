"""A linear embedding."""

from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Head, Layout, Port, Wiring


class Embedding(Head):
    """One linear layer over the whole code."""

    tiny = {"size": 8}

    class Config(Head.Config):
        size: int = Field(32, ge=1, le=2**20)
        unit: bool = Field(True, description="scale the result to unit length")

    config: Config

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.VECTOR, (config.size,))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.linear = nn.Linear(self.given.size, config.size)

    def forward(self, code: Tensor) -> Tensor:
        embedded: Tensor = self.linear(code.flatten(1))
        return nn.functional.normalize(embedded) if self.config.unit else embedded
