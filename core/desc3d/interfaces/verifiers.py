"""Verifiers, which say how far to trust a pose."""

from typing import Any, ClassVar

import numpy as np
from torch import nn

from desc3d.geometry import Points, Refinement, Scan
from desc3d.interfaces.component import Component
from desc3d.interfaces.problem import SUCCESS, Problem, Verification

# Named arrays, so that it can be stored while a fit is under way.
TrainingSample = dict[str, np.ndarray]


class Verifier(Component):
    """Gives each candidate pose a confidence. Implement `verify`. It may be called from several threads at once."""

    kind = "verifier"
    required: ClassVar[tuple[str, ...]] = ("verify",)
    # If true, it is given all of the solver's hypotheses, coarsely refined, and its confidences are probabilities. Only
    # the winner is then refined fully. Otherwise it is given the solver's one best pose, fully refined.
    ranks: ClassVar[bool] = False
    # Whether it needs `problem.features` even when the caller gives correspondences.
    reads_descriptors: ClassVar[bool] = False
    # The confidence from which a pose is a success.
    threshold: float = SUCCESS
    # And from which `verify_instances` makes it an instance.
    instance_threshold: float = SUCCESS

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    @property
    def verifies_geometry(self) -> bool:
        """Whether it can judge candidates with no features and no matches. A good guess is then never described."""
        return False

    @property
    def verifies_instances(self) -> bool:
        """Whether it has `verify_instances`. Otherwise `find` registers the model near each likely candidate."""
        return False

    def verify_instances(self, model: Scan, scene: Scan, candidates: Refinement) -> Points:
        """(H,): for each pose by itself, the probability that the scene holds the model there."""
        raise NotImplementedError

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        """There is at least one candidate."""
        raise NotImplementedError

    def conclude(self, verification: Verification) -> Verification:
        """The last level's outcome, after checks that are too slow for every level, such as a search for rivals."""
        return verification


class LearnedVerifier(Verifier, nn.Module):
    """A verifier with buffers that are fitted once the stages are trained, and kept in the model file.

    Until it is `fitted`, the pipeline registers at the detector's keypoints, with the default verifier.
    """

    required: ClassVar[tuple[str, ...]] = ("fitted", "sample", "fit")

    @property
    def fitted(self) -> bool:
        raise NotImplementedError

    def sample(self, problem: Problem, candidates: Refinement, truths: Points) -> tuple[TrainingSample, Verification]:
        """A training sample from a pair with (T, 4, 4) right poses, of which unrelated scans have none; and a stand-in
        for what `verify` would return, whose confidences decide whether and where the next level is sampled.
        """
        raise NotImplementedError

    def fit(self, samples: list[TrainingSample], seed: int) -> None:
        raise NotImplementedError

    def sample_instances(self, model: Scan, scene: Scan, candidates: Refinement, truths: Points) -> TrainingSample:
        """As `sample`, for `verify_instances`. Only a spec that has `train.instance_data` needs it."""
        raise NotImplementedError

    def fit_instances(self, samples: list[TrainingSample], seed: int) -> None:
        raise NotImplementedError
