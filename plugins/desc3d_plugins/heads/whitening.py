"""Whitening by the running covariance of the training batches."""

import torch
from pydantic import Field
from torch import Tensor

from desc3d.interfaces import Head, Layout, MismatchError, Port, Wiring

# Its matrices grow with the square of this, and each training step factors one.
_MOST_NUMBERS = 4096


class Whitening(Head):
    """Decorrelates a vector, so that its few strongest directions do not decide every distance. It needs no loss."""

    takes = (Layout.VECTOR,)
    keeps_statistics = True

    class Config(Head.Config):
        shrinkage: float = Field(0.003, gt=0, description="the share of the total variance added in each direction")
        memory: int = Field(10000, ge=2, description="roughly how many of the latest keypoints the statistics cover")

    config: Config
    seen: Tensor
    mean: Tensor
    covariance: Tensor
    matrix: Tensor

    @classmethod
    def gives(cls, config: Config, given: Port) -> Port:
        if given.size > _MOST_NUMBERS:
            raise MismatchError(f"it takes at most {_MOST_NUMBERS} numbers, and is given {given}")
        return Port(Layout.VECTOR, given.shape)

    @classmethod
    def footprint(cls, config: Config, wiring: Wiring) -> tuple[int, int]:
        assert wiring.given
        return 5 * wiring.given.size**2, 2 * wiring.given.size

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.register_buffer("seen", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(self.given.size))
        self.register_buffer("covariance", torch.zeros(self.given.size, self.given.size))
        self.register_buffer("matrix", torch.eye(self.given.size))

    def forward(self, code: Tensor) -> Tensor:
        whitened = (code - self.mean) @ self.matrix
        if self.training:
            self._update(code.detach())
        return whitened

    def _update(self, code: Tensor) -> None:
        """The buffers are replaced, not changed, since the backward pass still needs the earlier matrix."""
        self.seen = self.seen.clamp(max=self.config.memory) + len(code)
        share, offset = len(code) / self.seen, code.mean(0) - self.mean
        within = torch.lerp(self.covariance, code.T.cov(correction=0), share)
        self.mean, self.covariance = self.mean + share * offset, within + share * (1 - share) * offset.outer(offset)
        identity = torch.eye(len(offset), device=code.device)
        floor = self.config.shrinkage * self.covariance.diagonal().sum() + 1e-12
        factor = torch.linalg.cholesky_ex(self.covariance + floor * identity).L
        inverse = torch.linalg.solve_triangular(factor, identity, upper=False).T
        # A total variance of 1, as descriptors of unit length have, for which the pair losses' scales are meant.
        self.matrix = (inverse * torch.rsqrt((self.covariance @ inverse * inverse).sum() + 1e-6)).contiguous()
