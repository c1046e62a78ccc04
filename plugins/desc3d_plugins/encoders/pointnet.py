"""PointNet (Qi et al. 2017), without its alignment networks."""

from itertools import pairwise

from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Encoder, Layout, Port, Wiring
from desc3d_plugins._shared.layers import Width


class PointNet(Encoder):
    """One MLP for every member of a set, then the maximum. Its code is not equivariant."""

    brings = ("points", "flare")
    takes = (Layout.SET,)
    tiny = {"widths": [8, 8]}

    class Config(Encoder.Config):
        widths: list[Width] = Field([32, 64, 128], min_length=1, max_length=64)

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        return Port(Layout.VECTOR, (config.widths[-1],))

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        return 0, 3 * wiring.given.shape[0] * sum(config.widths)

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        layers: list[nn.Module] = []
        for before, after in pairwise([self.given.shape[1], *config.widths]):
            layers += [nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU()]
        self.shared = nn.Sequential(*layers[:-2])

    def forward(self, members: Tensor) -> Tensor:
        features: Tensor = self.shared(members.flatten(0, 1))
        return features.view(*members.shape[:2], -1).amax(1)
