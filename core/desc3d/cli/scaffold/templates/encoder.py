from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Encoder, Layout, Port, Wiring


class Template(Encoder):
    """Averages a sphere signal along each circle of latitude, then applies two linear layers."""

    takes = (Layout.SPHERE,)

    class Config(Encoder.Config):
        width: int = Field(128, ge=1, description="of the hidden layer")
        size: int = Field(32, ge=2, description="of the code")

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.VECTOR, (config.size,))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        shells, rows, _ = self.given.shape
        self.hidden = nn.Linear(shells * rows, config.width)
        self.last = nn.Linear(config.width, config.size)

    def forward(self, signal: Tensor) -> Tensor:
        """(K, shells, rows, columns) -> (K, size)."""
        return nn.functional.normalize(self.last(self.hidden(signal.mean(3).flatten(1)).relu()))
