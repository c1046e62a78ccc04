"""A multi-layer perceptron."""

from pydantic import Field
from torch import Tensor

from desc3d.interfaces import Encoder, Layout, Port, Wiring
from desc3d_plugins._shared.layers import Width, perceptron


class Mlp(Encoder):
    """Linear layers with ReLU between them, over the whole of any tensor."""

    tiny = {"widths": [16, 8]}

    class Config(Encoder.Config):
        widths: list[Width] = Field([64, 128], min_length=1, max_length=64)

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.VECTOR, (config.widths[-1],))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.layers = perceptron([self.given.size, *config.widths])

    def forward(self, signal: Tensor) -> Tensor:
        code: Tensor = self.layers(signal.flatten(1))
        return code
