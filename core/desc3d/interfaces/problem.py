"""What the steps of registration hand each other. Poses are (4, 4), from the source scan's units to the target's."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from desc3d.geometry import Points, Refinement, Scan
from desc3d.interfaces.correspondences import FeaturePair, Matches
from desc3d.interfaces.prior import NO_PRIOR, Prior

# The confidence from which a pose is more likely right than not, and a success unless the verifier asks for more.
SUCCESS = 0.5
# Poses that put a scan nearer than this to each other, in support radii, are one candidate.
SAME_POSE = 0.4


class Status(StrEnum):
    """The outcome of registering, as a stable word."""

    ALIGNED = "aligned"
    UNCERTAIN = "uncertain"
    NO_OVERLAP = "no-overlap"
    AMBIGUOUS = "ambiguous"
    DEGENERATE = "degenerate"
    MIRRORED = "mirrored"
    SCALE = "scale"
    ACCEPTED = "accepted"  # by the user, and never by a verifier

    @property
    def reason(self) -> str:
        """The same in words, for a verifier that has nothing more to say."""
        return _REASONS[self]


_REASONS = {
    Status.ALIGNED: "",
    Status.ACCEPTED: "",
    Status.UNCERTAIN: "too little evidence supports the pose; check it in a report, or use scans that share more",
    Status.NO_OVERLAP: "no overlap was found; check that the scans show the same place, or add a scan between them",
    Status.AMBIGUOUS: "ambiguous: another pose fits nearly as well; choose among the alternatives, or scan something"
    " that does not repeat",
    Status.DEGENERATE: "the shared surfaces are free to slide; include a corner or an object that both scans show",
    Status.MIRRORED: "one scan is a mirror image of the other, so no rigid pose fits; check the order and the signs of"
    " its axes, and negate one of them",
    Status.SCALE: "the scans differ in scale; bring them to one unit",
}


@dataclass(frozen=True)
class Problem:
    """Two scans at one level of the search.

    `matches` are what the solver works on. `features` is None if the caller gave correspondences and the verifier
    reads no descriptors, and at a level that tries a guess or planar scans on their geometry alone. A level that is not
    `thorough` has few keypoints, and is meant to settle easy pairs quickly. `most_hypotheses` is the solver's, and
    `earlier` is the outcome of the level before. All candidates agree with the caller's `prior`.

    A verifier can look for rival poses among other matches: `solve` gives the solver's best pose as it is, and `search`
    a few of its poses, coarsely refined.
    """

    source: Scan
    target: Scan
    matches: Matches
    features: FeaturePair | None
    thorough: bool
    most_hypotheses: int
    earlier: "Verification | None"
    rng: np.random.Generator
    solve: Callable[[Matches], Points | None]
    search: Callable[[Matches], Refinement]
    prior: Prior = NO_PRIOR


@dataclass(frozen=True)
class Verification:
    """(H,) `confidences` in [0, 1] for H `candidates`, which may include some from earlier levels.

    `status` is what speaks most against the best one, and is reported if that is no success; `reason` may put it in
    other words. `ceiling` caps the confidence for a cause that its odds do not show, such as symmetry. `state` is the
    verifier's own, for the next level. `alternatives` are the rows of other candidates that fit too, best first.
    """

    problem: Problem
    candidates: Refinement
    confidences: Points
    status: Status = Status.UNCERTAIN
    reason: str = ""
    ceiling: float = 1.0
    state: Any = None
    alternatives: tuple[int, ...] = ()

    @property
    def best(self) -> int:
        return int(np.argmax(self.confidences))

    @property
    def confidence(self) -> float:
        return float(min(self.confidences[self.best], self.ceiling))
