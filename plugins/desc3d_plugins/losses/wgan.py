"""UKPGAN's sparsity loss: a Wasserstein critic with a gradient penalty (You et al. 2022)."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from scipy.special import betaincinv
from torch import Tensor
from torch.func import functional_call

from desc3d.interfaces import Batch, Group, Loss, Needs, Wiring
from desc3d_plugins._shared.layers import Width, perceptron

_QUANTILES = 2**12


class Wgan(Loss):
    """A critic pushes each shape's saliencies towards draws from a Beta prior, which are nearly all 0 or 1.

    The gradient is the game's. The value is their exact Wasserstein distance from the prior, since the game's
    own drifts, and could not tell which model to keep.
    """

    brings = ("saliency",)
    needs = Needs.SHAPES
    reads = ("scores",)
    exact_gradient = False
    tiny = {"points": 32, "widths": [16]}

    class Config(Loss.Config):
        alpha: float = Field(0.01, gt=0, description="a share alpha / (alpha + beta) of the points is on")
        beta: float = Field(0.05, gt=0)
        critic: Literal["vector", "pointwise"] = Field(
            "pointwise", description="one MLP on all saliencies, or the mean of one on each"
        )
        points: int = Field(2048, ge=1, le=2**16, description="the saliencies that the critic is shown at a time")
        widths: list[Width] = Field([32, 32], max_length=64, description="of the critic's hidden layers")
        rate: float = Field(3.0, gt=0, description="the critic's learning rate, as a multiple of the detector's")
        penalty: float = Field(1.0, ge=0, description="on a gradient of the critic longer than 1")
        exact: float = Field(
            0.0,
            ge=0,
            description="the weight of the exact distance's own gradient, which holds each cloud to the prior",
        )

    config: Config
    prior: Tensor

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        self.critic = perceptron([config.points if config.critic == "vector" else 1, *config.widths, 1], last_gain=0.1)
        # Drawing from quantiles avoids the usual gamma draws, which underflow at such small parameters.
        quantiles = betaincinv(config.alpha, config.beta, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
        self.register_buffer("prior", torch.tensor(quantiles, dtype=torch.float32), persistent=False)

    def groups(self) -> list[Group]:
        return [Group(list(self.critic.parameters()), rate=self.config.rate)]

    def forward(self, batch: Batch) -> Tensor:
        saliency = batch["scores"].view(len(batch.patches), -1).sigmoid()
        count, device = saliency.shape[1], saliency.device
        ideal = self.prior[(2 * torch.arange(count, device=device) + 1) * _QUANTILES // (2 * count)]
        distance = (saliency.sort(1).values - ideal).abs().mean()
        if not saliency.requires_grad:
            return distance
        game = self._game(saliency[:, torch.randperm(max(count, self.config.points))[: self.config.points] % count])
        # A pointwise critic sees only the pooled saliencies, so shapes could take the share of scans.
        steering = game + self.config.exact * distance
        return distance.detach() + steering - steering.detach()

    def _game(self, fake: Tensor) -> Tensor:
        """The detector's loss under a frozen critic, plus the critic's on saliencies that it cannot change."""
        frozen = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        fooling = -self._judge(fake, frozen)
        fake, real = fake.detach(), self.prior[torch.randint(_QUANTILES, fake.shape)]
        between = fake.lerp(real, torch.rand_like(fake[:, :1])).requires_grad_()
        (slopes,) = torch.autograd.grad(self._judge(between).sum(), between, create_graph=True)
        steepness: Tensor = (slopes.norm(dim=1) - 1).relu().square()
        return (fooling + self._judge(fake) - self._judge(real) + self.config.penalty * steepness).mean()

    def _judge(self, saliency: Tensor, weights: dict[str, Tensor] | None = None) -> Tensor:
        """(shapes,) from (shapes, points)."""
        shown = saliency if self.config.critic == "vector" else saliency[..., None]
        scores: Tensor = functional_call(self.critic, weights or {}, shown)
        return scores.flatten(1).mean(1)
