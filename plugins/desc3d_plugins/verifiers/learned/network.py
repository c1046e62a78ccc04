"""A small network that turns features into the odds that a pose is the right one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from desc3d.geometry import Indices, Mask, Points
from desc3d.interfaces import TrainingSample

# Several networks are fitted together and averaged, which evens out their luck.
_NETWORKS, _HIDDEN = 4, 16
_STEPS, _SAMPLES_A_STEP = 1500, 300
# Noise on the standardised features while fitting, so that no one measure is trusted too far.
_NOISE = 0.05
_MOST_ODDS = 30


class Network(nn.Module):
    """A linear rule plus one hidden layer. Its weights are buffers, since no loss of the pipeline moves them.

    A feature whose sign is 1 can only raise the odds, and one of -1 only lower them. That keeps it sensible on
    scans unlike any that it was fitted on.
    """

    def __init__(self, signs: Indices) -> None:
        super().__init__()
        self.signs, size = signs, len(signs)
        # The rows of `statistics` are the features' lowest and highest values, their means and their spreads.
        shapes = {"statistics": (4, size), "first": (_NETWORKS, size + 1, 1 + _HIDDEN), "last": (_NETWORKS, _HIDDEN, 1)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_load_state_dict_pre_hook(_widen)  # type: ignore[no-untyped-call]

    @property
    def fitted(self) -> bool:
        return bool(self.get_buffer("statistics").any())

    def log_odds(self, features: Points) -> Points:
        """(H,), against there being no right pose among the candidates."""
        (low, high, mean, spread), first, last = (buffer.cpu().double() for buffer in self.buffers())
        return _forward((torch.from_numpy(features).clip(low, high) - mean) / spread, first, last).mean(0).numpy()

    @torch.enable_grad()
    def fit(
        self, samples: Sequence[TrainingSample], seed: int, batch: int = _SAMPLES_A_STEP, negative_weight: float = 1.0
    ) -> None:
        """By `listwise_loss`. A sample has (H, F) "features" for the candidates of one level, and (H,) "right"."""
        rng = torch.Generator().manual_seed(seed)
        features = torch.from_numpy(np.concatenate([each["features"] for each in samples])).float()
        statistics = torch.stack([features.amin(0), features.amax(0), features.mean(0), features.std(0, False) + 0.05])
        features = (features - statistics[2]) / statistics[3]
        owner = _owners([each["right"] for each in samples])
        signs = torch.tensor([*self.signs, 0])[:, None]
        first = (0.1 * torch.randn(self.get_buffer("first").shape, generator=rng)).requires_grad_()
        last = torch.full(self.get_buffer("last").shape, 0.3, requires_grad=True)
        adam = torch.optim.Adam([first, last])
        for step in range(_STEPS):
            adam.param_groups[0]["lr"] = 0.05 * (1 - step / _STEPS)
            drawn = torch.rand(len(samples), generator=rng) < batch / len(samples)
            rows = drawn[owner]
            noisy = features[rows] + _NOISE * torch.randn(int(rows.sum()), len(self.signs), generator=rng)
            right = [samples[row]["right"] for row in np.flatnonzero(drawn).tolist()]
            adam.zero_grad()
            listwise_loss(_forward(noisy, first, last), right, negative_weight).backward()
            adam.step()
            with torch.no_grad():
                first.masked_fill_(first * signs < 0, 0)
                last.clamp_(min=0)
        for buffer, value in zip(self.buffers(), (statistics, first.detach(), last.detach()), strict=True):
            buffer.copy_(value)


def listwise_loss(log_odds: Tensor, right: Sequence[Mask], negative_weight: float = 1.0) -> Tensor:
    """The negative log probability of each list's right candidates or, where it has none, of there being none.

    The (networks, N) log odds are those of all the lists' candidates in turn, and `right` has a mask for each list. A
    list with no right candidate counts `negative_weight` times.
    """
    odds, zeros = log_odds.clamp(-_MOST_ODDS, _MOST_ODDS).exp(), torch.zeros(len(log_odds), len(right))
    is_right, owner = torch.from_numpy(np.concatenate(right)), _owners(right)
    total, wanted = (zeros.index_add(1, owner, each) for each in (odds, odds * is_right))
    hopeless = wanted == 0
    return ((total.log1p() - (wanted + hopeless).log()) * torch.where(hopeless, negative_weight, 1.0)).mean()


def _owners(lists: Sequence[Mask]) -> Tensor:
    return torch.from_numpy(np.repeat(np.arange(len(lists)), [len(each) for each in lists]))


def _forward(standardised: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """(networks, H) log odds."""
    sums = nn.functional.pad(standardised, (0, 1), value=1.0) @ first
    return (sums[..., :1] + sums[..., 1:].tanh() @ last)[..., 0]


def _widen(network: Network, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A network that was fitted to fewer features gives the later ones no weight."""
    statistics, first = state.get(f"{prefix}statistics"), state.get(f"{prefix}first")
    if statistics is not None and first is not None and (missing := len(network.signs) - statistics.shape[-1]) > 0:
        state[f"{prefix}statistics"] = nn.functional.pad(statistics, (0, missing), value=float(statistics.any()))
        weights = nn.functional.pad(first[:, :-1], (0, 0, 0, missing))
        state[f"{prefix}first"] = torch.cat([weights, first[:, -1:]], 1)
