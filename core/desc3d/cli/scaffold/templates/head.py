from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Head, Layout, Port, Wiring


class Template(Head):
    """A linear map, scaled by a learned gate, to a vector of unit length."""

    class Config(Head.Config):
        size: int = Field(32, ge=2)

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.VECTOR, (config.size,))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.linear = nn.Linear(self.given.size, 2 * config.size)

    def forward(self, code: Tensor) -> Tensor:
        """(K, ...) -> (K, size)."""
        return nn.functional.normalize(nn.functional.glu(self.linear(code.flatten(1))))
