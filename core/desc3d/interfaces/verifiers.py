"""Verifiers, which say how far to trust a pose."""

from typing import Any, ClassVar

from torch import nn

from desc3d.geometry import Points, Refinement
from desc3d.interfaces.component import Component
from desc3d.interfaces.problem import Problem, Verification


class Verifier(Component):
    """Gives each candidate pose a confidence. Implement `verify`. It may be called from several threads at once."""

    kind = "verifier"
    required: ClassVar[tuple[str, ...]] = ("verify",)
    # If true, it is given all of the solver's hypotheses, coarsely refined, and its confidences are probabilities. Only
    # the winner is then refined fully. Otherwise it is given the solver's one best pose, fully refined.
    ranks: ClassVar[bool] = False
    # Whether it needs `problem.features` even when the caller gives correspondences.
    reads_descriptors: ClassVar[bool] = False

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        """There is at least one candidate."""
        raise NotImplementedError


class LearnedVerifier(Verifier, nn.Module):
    """A verifier with buffers that are fitted once the stages are trained, and kept in the model file.

    Until it is `fitted`, the pipeline registers at the detector's keypoints, with the default verifier.
    """

    required: ClassVar[tuple[str, ...]] = ("fitted", "sample", "fit")

    @property
    def fitted(self) -> bool:
        raise NotImplementedError

    def sample(self, problem: Problem, candidates: Refinement, truth: Points | None) -> tuple[Any, Verification]:
        """A training sample from a pair whose true pose is known, or is None for unrelated scans; and a stand-in for
        what `verify` would return, whose confidence decides whether the next level is sampled too.
        """
        raise NotImplementedError

    def fit(self, samples: list[Any], seed: int) -> None:
        raise NotImplementedError
