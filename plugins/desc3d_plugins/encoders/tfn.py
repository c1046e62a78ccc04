"""A tensor field network (Thomas et al. 2018) from e3nn's layers, on the edges between a keypoint and its points."""

import torch
from pydantic import Field
from torch import Tensor, nn

from desc3d.harmonics import SO3Transform
from desc3d.interfaces import Encoder, Layout, MismatchError, Port, Wiring
from desc3d_plugins._shared.layers import Width, perceptron


class TensorField(Encoder):
    """Points to a function on SO(3) that rotates exactly with them, in whatever order they come.

    Each layer convolves the points into the keypoint's irreducible features, with filters that are spherical harmonics
    times learned radial functions. After the first, those also depend on what the keypoint's features are at the point.
    """

    brings = ("points", "flare")
    takes = (Layout.SET,)
    fallback = {"code_channels": 32}  # pooling over rotations leaves one number for each channel
    tiny = {"layers": 2, "channels": 4, "bandwidth": 3, "width": 8}

    class Config(Encoder.Config):
        layers: int = Field(2, ge=1, le=64)
        channels: int = Field(16, ge=1, le=2**12, description="the copies of each degree in a layer")
        bandwidth: int = Field(4, ge=2, le=12, description="degrees below this are used")
        shells: int = Field(
            8, ge=2, le=256, description="the Gaussians over distance from which radial functions are made"
        )
        width: Width = Field(32, description="of a radial function's hidden layer")
        code_channels: int = Field(2, ge=1, le=2**12)

    config: Config

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        if given.shape[1] != 3:
            raise MismatchError(f"it takes points, and is given {given}")
        return Port(Layout.SO3, (config.code_channels, *[2 * config.bandwidth] * 3), given.turns)

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        each_point = 3 * (config.width + config.bandwidth * (config.channels + config.bandwidth))
        return 0, config.layers * wiring.given.shape[0] * each_point

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        with torch.device("cpu"):  # e3nn computes while it builds, which the meta device cannot
            from e3nn import o3  # not before a pipeline needs it, since that takes a second
            from e3nn.nn import BatchNorm

            degrees = o3.Irreps.spherical_harmonics(config.bandwidth - 1)
            features = o3.Irreps([(config.channels, irrep) for _, irrep in degrees])
            # A degree's block of an SO(3) spectrum is as many copies of that degree as it has components.
            spectrum = o3.Irreps([(config.code_channels * irrep.dim, irrep) for _, irrep in degrees])
            self.harmonics = o3.SphericalHarmonics(degrees, normalize=True, normalization="component")
            self.mixing = nn.ModuleList(
                nn.Sequential(o3.Linear(features, features), BatchNorm(features)) for _ in range(config.layers)
            )
            self.to_code = o3.Linear(features, spectrum)
        self.radial = nn.ModuleList(
            perceptron([config.shells + (layer > 0) * config.channels, config.width, features.num_irreps])
            for layer in range(config.layers)
        )
        self.output = SO3Transform(config.bandwidth)
        self.sizes = [irrep.dim for _, irrep in degrees]

    def forward(self, points: Tensor) -> Tensor:
        from e3nn.math import soft_one_hot_linspace

        shells = soft_one_hot_linspace(points.norm(dim=2), 0, 1, self.config.shells, "gaussian", cutoff=False)
        shells = shells * self.config.shells**0.5
        harmonics = self.harmonics(points.roll(-1, 2))  # e3nn's basis is ours if its axes are our y, z, x
        features = None
        for radial, mixing in zip(self.radial, self.mixing, strict=True):
            given = shells if features is None else torch.cat([shells, self._at_points(features, harmonics)], 2)
            update = mixing(self._convolved(radial(given), harmonics))
            features = update if features is None else (features + update) / 2**0.5
        blocks = self._blocks(self.to_code(features), [self.config.code_channels * size for size in self.sizes])
        spectrum = torch.cat([block.unflatten(1, (self.config.code_channels, -1)).mT.flatten(2) for block in blocks], 2)
        code = self.output.synthesise(spectrum.flatten(0, 1).T) / spectrum.shape[2] ** 0.5
        return torch.unflatten(code, 0, (points.shape[0], -1))

    def _blocks(self, features: Tensor, copies: list[int]) -> list[Tensor]:
        """For each degree, (K, copies, 2l+1)."""
        parts = features.split([count * size for count, size in zip(copies, self.sizes, strict=True)], 1)
        return [part.unflatten(1, (count, -1)) for part, count in zip(parts, copies, strict=True)]

    # These two are e3nn's tensor products with a scalar on one side. As matrix products, they hold no feature per edge.
    def _convolved(self, weights: Tensor, harmonics: Tensor) -> Tensor:
        pairs = zip(weights.split(self.config.channels, 2), harmonics.split(self.sizes, 2), strict=True)
        return torch.cat([(own.mT @ degree).flatten(1) for own, degree in pairs], 1) / weights.shape[1]

    def _at_points(self, features: Tensor, harmonics: Tensor) -> Tensor:
        """(K, points, channels): each channel as a function on the sphere, in the points' directions."""
        coefficients = torch.cat(self._blocks(features, [self.config.channels] * len(self.sizes)), 2)
        return harmonics @ coefficients.mT / self.config.bandwidth
