from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Decoder, Wiring


class Template(Decoder):
    """Two linear layers that give all points at once."""

    brings = ("chamfer",)

    class Config(Decoder.Config):
        width: int = Field(256, ge=1, description="of the hidden layer")

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.hidden = nn.Linear(self.given.size, config.width)
        self.last = nn.Linear(config.width, 3 * config.points)

    def forward(self, code: Tensor) -> Tensor:
        """(rows, ...) -> (rows, points, 3)."""
        points: Tensor = self.last(self.hidden(code.flatten(1)).relu())
        return points.tanh().view(len(code), -1, 3)
