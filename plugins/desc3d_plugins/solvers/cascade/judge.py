"""A small network that turns evidence into the odds that a pose is the right one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from desc3d.geometry import Mask, Points
from desc3d_plugins.solvers.cascade.evidence import AGAINST, FOR, NEUTRAL

SIZE = FOR + AGAINST + NEUTRAL
# Several networks are fitted side by side and averaged, which evens out their luck.
_NETWORKS, _HIDDEN = 4, 16
_STEPS, _LESSONS_A_STEP = 600, 400
# Noise on the standardised evidence while fitting, so that no one measure is trusted too far.
_NOISE = 0.2
_MOST_ODDS = 30


@dataclass(frozen=True)
class Lesson:
    """The (H, SIZE) evidence for the candidates of one pass, and which of them are right."""

    evidence: Points
    right: Mask


class Judge(nn.Module):
    """A linear rule plus one hidden layer. Its weights are buffers, since no loss of the pipeline moves them.

    Evidence for a pose can only raise its odds, and evidence against it only lower them. That keeps it sensible on
    scans unlike any that it studied.
    """

    def __init__(self) -> None:
        super().__init__()
        # The rows of `statistics` are the evidence's lowest and highest values, its mean and its spread.
        shapes = {"statistics": (4, SIZE), "first": (_NETWORKS, SIZE + 1, 1 + _HIDDEN), "last": (_NETWORKS, _HIDDEN, 1)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    @property
    def fitted(self) -> bool:
        return bool(self.get_buffer("statistics").any())

    def log_odds(self, evidence: Points) -> Points:
        """(H,), against there being no right pose among the candidates."""
        (low, high, mean, spread), first, last = (buffer.cpu().double() for buffer in self.buffers())
        return _network((torch.from_numpy(evidence).clip(low, high) - mean) / spread, first, last).mean(0).numpy()

    @torch.enable_grad()
    def fit(self, lessons: Sequence[Lesson], seed: int) -> None:
        """Maximise the probability of each lesson's right candidates or, where it has none, of there being none."""
        rng = torch.Generator().manual_seed(seed)
        evidence = torch.from_numpy(np.concatenate([each.evidence for each in lessons])).float()
        statistics = torch.stack([evidence.amin(0), evidence.amax(0), evidence.mean(0), evidence.std(0, False) + 0.05])
        evidence = (evidence - statistics[2]) / statistics[3]
        right = torch.from_numpy(np.concatenate([each.right for each in lessons]))
        owner = torch.arange(len(lessons)).repeat_interleave(torch.tensor([len(each.right) for each in lessons]))
        hopeless = torch.tensor([not each.right.any() for each in lessons])
        signs = torch.tensor([1] * FOR + [-1] * AGAINST + [0] * (NEUTRAL + 1))[:, None]
        first = (0.1 * torch.randn(self.get_buffer("first").shape, generator=rng)).requires_grad_()
        last = torch.full(self.get_buffer("last").shape, 0.3, requires_grad=True)
        adam, zeros = torch.optim.Adam([first, last]), torch.zeros(_NETWORKS, len(lessons))
        for step in range(_STEPS):
            adam.param_groups[0]["lr"] = 0.05 * (1 - step / _STEPS)
            drawn = torch.rand(len(lessons), generator=rng) < _LESSONS_A_STEP / len(lessons)
            rows = drawn[owner]
            noisy = evidence[rows] + _NOISE * torch.randn(int(rows.sum()), SIZE, generator=rng)
            odds = _network(noisy, first, last).clamp(-_MOST_ODDS, _MOST_ODDS).exp()
            total, wanted = (zeros.index_add(1, owner[rows], each)[:, drawn] for each in (odds, odds * right[rows]))
            adam.zero_grad()
            (total.log1p() - (wanted + hopeless[drawn]).log()).mean().backward()
            adam.step()
            with torch.no_grad():
                first.masked_fill_(first * signs < 0, 0)
                last.clamp_(min=0)
        for buffer, value in zip(self.buffers(), (statistics, first.detach(), last.detach()), strict=True):
            buffer.copy_(value)


def _network(standardised: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """(networks, H) log odds."""
    sums = nn.functional.pad(standardised, (0, 1), value=1.0) @ first
    return (sums[..., :1] + sums[..., 1:].tanh() @ last)[..., 0]
