"""The spherical CNN (Cohen et al. 2018), as Spezialetti et al. 2019 use it to encode a patch."""

from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.compute import takes_cpu_path
from desc3d.harmonics import Rectifier, SO3Transform, SphereTransform, spectrum_size
from desc3d.interfaces import Encoder, Layout, MismatchError, Port, Wiring
from desc3d_plugins.encoders.correlation import Correlation, SpectralNorm, Support, support_rotations

Channels = Annotated[int, Field(ge=1, le=2**20)]
Bandwidth = Annotated[int, Field(ge=2, le=1024)]

# Coefficients held at a time when describing on a CPU, so that each layer finds its input in the cache.
_TILE = 2**20


class S2CNN(Encoder):
    """Sphere signals to a function on SO(3) that rotates with them. It leaves the spectrum only for ReLU."""

    brings = ("spherical", "flare")
    takes = (Layout.SPHERE,)
    fallback = {"code_channels": 32}  # pooling over rotations leaves one number for each channel
    tiny = {"layers": 1, "channels": 4, "bandwidth": 3, "oversampling": 2, "code_bandwidth": 3}

    class Config(Encoder.Config):
        layers: int = Field(3, ge=1, le=64, description="hidden layers: correlation, batch norm and ReLU")
        channels: Channels | list[Channels] = Field(32, description="of all hidden layers, or of each")
        bandwidth: Bandwidth | list[Bandwidth] = Field(4, description="of all hidden layers, or of each")
        code_channels: Channels | None = Field(1, description="of the last, linear layer; null leaves that layer out")
        code_bandwidth: Bandwidth = 4
        oversampling: int = Field(0, ge=0, le=64, description="ReLU's grid is this much finer, in bandwidth")
        support: Support = Field("near", description="where filters have weights")
        unit: bool = Field(False, description="scale the code to unit length")

        def sizes(self) -> list[tuple[int, int]]:
            """The channels and bandwidth of each layer's output."""
            columns = [x if isinstance(x, list) else [x] * self.layers for x in (self.channels, self.bandwidth)]
            if any(len(column) != self.layers for column in columns):
                raise MismatchError(f"its lists of channels and bandwidths need {self.layers} values (`layers`)")
            last = [(self.code_channels, self.code_bandwidth)] if self.code_channels else []
            return [*zip(*columns, strict=True), *last]

    config: Config

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        channels, bandwidth = config.sizes()[-1]
        return Port(Layout.SO3, (channels, *[2 * bandwidth] * 3), given.turns)

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        once = 2 * wiring.given.bandwidth**2 * 4 * config.sizes()[0][1] ** 2
        each, before = 0, 1
        for channels, bandwidth in config.sizes():
            grid = bandwidth + config.oversampling
            # Filters and their gradients, the support's Wigner matrices, and the transform's table.
            once += (2 * before * channels + 3 * 192) * spectrum_size(bandwidth) + 48 * grid**4
            each += 2 * channels * (2 * grid) ** 3
            before = channels
        return once, each

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        sizes = [(self.given.shape[0], self.given.bandwidth), *config.sizes()]
        self.sphere = SphereTransform(min(sizes[0][1], sizes[1][1]), self.given.bandwidth)
        self.correlations = nn.ModuleList()
        for layer, (before, after) in enumerate(pairwise(sizes)):
            rotations = support_rotations(config.support, before[1], on_sphere=layer == 0)
            channels, bandwidths = zip(before, after, strict=True)
            self.correlations.append(Correlation(channels, bandwidths, rotations, on_sphere=layer == 0))
        hidden = sizes[1 : config.layers + 1]
        self.norms = nn.ModuleList(SpectralNorm(channels) for channels, _ in hidden)
        # A ReLU returns only the degrees that the next layer reads.
        outputs = [bandwidth for _, bandwidth in (*sizes[1:], sizes[-1])][: config.layers + 1]
        self.rectifiers = nn.ModuleList(
            Rectifier(own, min(own, after), own + config.oversampling) for own, after in pairwise(outputs)
        )
        self.output = SO3Transform(sizes[-1][1])
        self.tile = max(4, _TILE // max(channels * spectrum_size(b) for channels, b in hidden))

    def forward(self, signal: Tensor) -> Tensor:
        if takes_cpu_path(signal) and not self.training:
            return torch.cat([self._encode(tile) for tile in signal.split(self.tile)])
        return self._encode(signal)

    def _encode(self, signal: Tensor) -> Tensor:
        count = signal.shape[0]
        spectrum = self.sphere.analyse(signal.flatten(0, 1))
        for layer, correlation in enumerate(self.correlations):
            spectrum = correlation(spectrum.unflatten(1, (count, -1)))
            if layer < len(self.norms):
                spectrum = self.rectifiers[layer](self.norms[layer](spectrum).flatten(1))
        spectrum = spectrum.view(len(spectrum), count, -1)
        if self.config.unit:
            spectrum = spectrum * torch.rsqrt(spectrum.square().sum(0).sum(1, keepdim=True) + 1e-12)
        return torch.unflatten(self.output.synthesise(spectrum.flatten(1)), 0, (count, -1))
