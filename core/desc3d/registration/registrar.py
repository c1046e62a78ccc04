"""The one registration pipeline, which pairs, many scans, evaluation and a verifier's training all run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from desc3d import registry
from desc3d.features import DetectorSource, open_detector
from desc3d.geometry import Points, Refinement, Scan, coarse_surface, distinct_poses, inverse, overlap_of
from desc3d.interfaces import (
    SAME_POSE,
    TOLERANCE,
    FeaturePair,
    LearnedVerifier,
    Level,
    Matches,
    Problem,
    Status,
    Verification,
    Verifier,
)
from desc3d.pipelines import Pipeline
from desc3d.pipelines.arguments import KEYPOINTS, check_count, seeded
from desc3d.registration.extraction import extract
from desc3d.registration.focus import focused

# A first level with no more keypoints than this is meant for easy pairs.
_QUICK_KEYPOINTS = 700
# The points and iterations of coarse refinement: for each of many candidates, for the leading few, and for a lone one.
_SCREENING, _CONVERGING, _LONE = (300, 6), (700, 15), (800, 20)
_LEADING = 10
# Floors and walls alone seldom give unrelated scans this much overlap.
_WIDE_OVERLAP = 0.5
_TOO_FEW = "too few keypoints match; check that any radius that you gave suits the scans' unit and spacing"


@dataclass(frozen=True)
class Estimate:
    """A (4, 4) pose between two scans' own units, or None if the solver found none, and the last `problem`.

    `alternatives` are other poses that fit, each with its confidence.
    """

    pose: Points | None
    confidence: float
    status: Status
    reason: str
    problem: Problem | None
    alternatives: tuple[tuple[Points, float], ...] = ()


class Registrar:
    """Registers pairs of scans with a pipeline's components. A scan keeps its keypoints and features for the next pair.

    With `keypoints` or a `detector`, there is one level, of that detector's keypoints.
    """

    def __init__(
        self, pipeline: Pipeline, keypoints: int | None = None, detector: DetectorSource | None = None, seed: int = 0
    ) -> None:
        self.pipeline, self.seed = pipeline, seed
        self.solver, self.refiner, self.verifier = pipeline.solver, pipeline.refiner, pipeline.verifier
        self.detector = pipeline.detector if detector is None else open_detector(detector, pipeline.device)
        self.count = check_count(KEYPOINTS if keypoints is None else keypoints)
        self.solver_chooses_keypoints = keypoints is None and detector is None and pipeline.plan.detector.entry.default
        self.solver_chooses_matches = True
        if not self.can_use(self.verifier):
            default = registry.default("verifier").load()
            self.verifier = default(default.Config())
            self.solver_chooses_keypoints = self.solver_chooses_matches = False

    def register(self, source: Scan, target: Scan, given: Matches | None = None, levels: int | None = None) -> Estimate:
        """Of two downsampled scans, from the caller's `given` matches if any, in at most so many `levels`."""
        return self.finish(*self.search(source, target, given, levels))

    def search(
        self, source: Scan, target: Scan, given: Matches | None = None, levels: int | None = None
    ) -> tuple[Problem | None, Verification | None]:
        """The last level's problem, and the last outcome if the solver found any pose."""
        problem, verification, rng = None, None, seeded(self.seed)
        for number, level in enumerate(islice(self.detect(source, target, given), levels)):
            features = self.describe(source, target, self.focus(level, verification))
            matches = self.match(features, given)
            problem = self._problem(source, target, matches, features, number, verification, rng)
            if len(poses := self.solve(problem)):
                candidates = self.refine(problem, poses)
                verification = self.verify(problem, candidates)
                if self._is_decided(verification):
                    break
        return problem, verification

    def detect(self, source: Scan, target: Scan, given: Matches | None = None) -> Iterable[Level | None]:
        """Lazily, coarse to fine. The one level is None if no step reads descriptors."""
        if given is not None and not self.verifier.reads_descriptors:
            return [None]
        levels = self.solver.levels(source, target) if self.solver_chooses_keypoints else None
        return self._detected(source, target) if levels is None else levels

    def focus(self, level: Level | None, earlier: Verification | None) -> Level | None:
        """Denser keypoints seldom find a new place in a large scan. A new scale does, so that level sees all of it."""
        if level and earlier and earlier.problem.thorough and level.scale == 1 and not level.flipped:
            return focused(level, earlier)
        return level

    def describe(self, source: Scan, target: Scan, level: Level | None) -> FeaturePair | None:
        return None if level is None else extract(self.pipeline.checked(), source, target, level)

    def match(self, features: FeaturePair | None, given: Matches | None) -> Matches:
        if given is not None:
            return given
        assert features is not None
        return self.solver.match(features) if self.solver_chooses_matches else features.mutual()

    def solve(self, problem: Problem) -> Points:
        """(H, 4, 4) poses, perhaps none."""
        if not self.verifier.ranks:
            pose = problem.solve(problem.matches)
            return np.empty((0, 4, 4)) if pose is None else pose[None]
        poses, earlier = self.solver.hypotheses(problem), problem.earlier
        # A quick level's candidates were not examined closely enough to be carried over as they are.
        return np.concatenate([poses, earlier.candidates.poses]) if earlier and not earlier.problem.thorough else poses

    def refine(self, problem: Problem, poses: Points) -> Refinement:
        if self.verifier.ranks:
            return self._screen(problem, poses)
        rough = self.refiner.refine_coarsely(problem.source, problem.target, poses, *_LONE)
        return self.refiner.refine(problem.source, problem.target, rough.poses)

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        return self.verifier.verify(problem, candidates)

    def finish(self, last: Problem | None, verification: Verification | None) -> Estimate:
        """The winner and its alternatives, refined fully if they are not yet, and the verdict."""
        if verification is None:
            return Estimate(None, 0.0, Status.NO_OVERLAP, _TOO_FEW, last)
        found = self.verifier.conclude(verification)
        problem, poses = found.problem, found.candidates.poses[[found.best, *found.alternatives]]
        if self.verifier.ranks:
            poses = self.refiner.refine(problem.source, problem.target, poses).poses
        if found.confidence >= self.verifier.threshold:
            return Estimate(poses[0], found.confidence, Status.ALIGNED, "", problem)
        status, reason = Status(found.status), found.reason
        if status == Status.ALIGNED or (status == Status.NO_OVERLAP and _overlaps_widely(problem, poses[0])):
            status, reason = Status.UNCERTAIN, ""
        confidences = found.confidences[list(found.alternatives)].clip(max=found.confidence).tolist()
        alternatives = tuple(zip(poses[1:], confidences, strict=True))
        return Estimate(poses[0], found.confidence, status, reason or status.reason, problem, alternatives)

    def can_use(self, verifier: Verifier) -> bool:
        return not isinstance(verifier, LearnedVerifier) or verifier.fitted

    def _is_decided(self, verification: Verification) -> bool:
        enough = max(self.solver.enough if self.verifier.ranks else 0, self.verifier.threshold)
        return verification.confidence >= enough

    def _detected(self, source: Scan, target: Scan) -> Iterator[Level]:
        level = Level(source.derived(self, self._keypoints), target.derived(self, self._keypoints))
        yield level
        # A flat scan does not show which side its sensor was on, and the wrong one reverses its normals.
        if target.has_normals:
            yield replace(level, flipped=True)

    def _keypoints(self, scan: Scan) -> Points:
        return scan.points[self.detector.select(scan.points, self.count, 1.0, seeded(self.seed))]

    def _problem(
        self,
        source: Scan,
        target: Scan,
        matches: Matches,
        features: FeaturePair | None,
        number: int,
        earlier: Verification | None,
        rng: np.random.Generator,
    ) -> Problem:
        def solve(others: Matches) -> Points | None:
            return self.solver.solve(others, TOLERANCE, rng)

        thorough = number > 0 or features is None or features.fewest > _QUICK_KEYPOINTS
        search = partial(self._rivals, source, target, rng)
        return Problem(
            source, target, matches, features, thorough, self.solver.most_hypotheses, earlier, rng, solve, search
        )

    def _rivals(self, source: Scan, target: Scan, rng: np.random.Generator, matches: Matches) -> Refinement:
        quick = replace(self._problem(source, target, matches, None, 0, None, rng), thorough=False)
        poses = self.solver.hypotheses(quick)
        return self._screen(quick, poses) if len(poses) else Refinement(poses, np.empty(0), np.empty((0, 6, 6)))

    def _screen(self, problem: Problem, poses: Points) -> Refinement:
        """Coarsely refined, without those that end at an earlier one."""
        refine = partial(self.refiner.refine_coarsely, problem.source, problem.target)
        candidates = refine(poses, *_SCREENING)
        if problem.thorough:  # the leading ones converge fully, or two of them may be one pose that splits the odds
            candidates = refine(candidates.poses[:_LEADING], *_CONVERGING) + candidates[_LEADING:]
        return candidates[distinct_poses(candidates.poses, coarse_surface(problem.source).points, SAME_POSE)]


def _overlaps_widely(problem: Problem, pose: Points) -> bool:
    shares = overlap_of(problem.source, problem.target, pose), overlap_of(problem.target, problem.source, inverse(pose))
    return max(shares) > _WIDE_OVERLAP
