"""The one registration pipeline, which pairs, many scans, evaluation and a verifier's training all run."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from desc3d import registry
from desc3d.deadline import has_deadline
from desc3d.features import DetectorSource, open_detector
from desc3d.geometry import Points, Refinement, Scan, coarse_surface, distinct_poses, inverse, overlap_of
from desc3d.geometry.overlap import count_overlapping, probes
from desc3d.interfaces import (
    NO_PRIOR,
    SAME_POSE,
    TOLERANCE,
    FeaturePair,
    LearnedVerifier,
    Level,
    Matches,
    Prior,
    Problem,
    Status,
    Verification,
    Verifier,
)
from desc3d.pipelines import Pipeline
from desc3d.pipelines.arguments import KEYPOINTS, check_count, seeded
from desc3d.registration.disambiguation import disambiguated
from desc3d.registration.estimate import Estimate
from desc3d.registration.extraction import extract
from desc3d.registration.focus import focused, is_worthwhile, within_reach
from desc3d.registration.planar import flattened, planar_hypotheses
from desc3d.registration.starts import starts_near

# Shortcuts are taken only from this confidence. Below it, they let mirrored and scaled scans pass.
_SURE = 0.99
# A first level with no more keypoints than this is meant for easy pairs.
_QUICK_KEYPOINTS = 700
# With fewer than this, it would miss the other poses of a symmetric shape, so it does not end the search.
_FEWEST_KEYPOINTS = 60
# A first try is made if neither scan has this many times the keypoints of the other.
_ALIKE = 3
# A scan that is covered this far may be symmetric, and a first try has too few keypoints to find its other poses.
_COVERED = 0.9
# The points and iterations of coarse refinement: for each of many candidates, for the leading few, and for a lone one.
_SCREENING, _CONVERGING, _LONE = (300, 6), (700, 15), (800, 20)
_LEADING = 10
# Floors and walls alone seldom give unrelated scans this much overlap.
_WIDE_OVERLAP = 0.5
_TOO_FEW = "too few keypoints match; check that any radius that you gave suits the scans' unit and spacing"
_NOT_NEAR = "no overlap was found near the initial pose; check that it is from source to target, or widen `within`"
_NO_MATCHES = Matches.between(np.empty((0, 3)), np.empty((0, 3)))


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

    def register(
        self,
        source: Scan,
        target: Scan,
        given: Matches | None = None,
        levels: int | None = None,
        prior: Prior = NO_PRIOR,
    ) -> Estimate:
        """Of two downsampled scans, from the caller's `given` matches if any, in at most so many `levels`."""
        *_, last = self.estimates(source, target, given, levels, prior)
        return last

    def estimates(
        self,
        source: Scan,
        target: Scan,
        given: Matches | None = None,
        levels: int | None = None,
        prior: Prior = NO_PRIOR,
    ) -> Iterator[Estimate]:
        """The last is the result. Under a deadline there is one for each level, since the next may be cut short."""
        problem, verification, estimate = None, None, None
        for problem, verification in self._undescribed(source, target, prior):
            yield (estimate := self.finish(problem, verification))
            if prior.planar or self._needs_no_descriptors(estimate):
                return
        # Where a guess holds so much overlap, no match would find another pose near it.
        if estimate and estimate.held and _overlaps_widely(source, target, np.asarray(estimate.pose)):
            return
        for problem, verification in self.search(source, target, given, levels, prior, verification):  # noqa: B020
            if has_deadline():
                yield self.finish(problem, verification)
        if problem is None or not has_deadline():
            yield self.finish(problem, verification)

    def search(
        self,
        source: Scan,
        target: Scan,
        given: Matches | None = None,
        levels: int | None = None,
        prior: Prior = NO_PRIOR,
        verification: Verification | None = None,
    ) -> Iterator[tuple[Problem, Verification | None]]:
        """Each level's problem, and the latest outcome if any pose has been found, until one is decided."""
        if levels is None and verification is None and given is None and (level := self.first_try(source, target)):
            problem, found = next(self._search(source, target, [level], None, prior, None))
            if found and found.confidence >= max(self.enough, _SURE) and not _covers(problem, found):
                yield problem, found
                return
            if found and found.ceiling < 1:  # it has rivals, which the next level may not find again
                verification = found
        yield from self._search(
            source, target, islice(self.detect(source, target, given), levels), given, prior, verification
        )

    def _search(
        self,
        source: Scan,
        target: Scan,
        levels: Iterable[Level | None],
        given: Matches | None,
        prior: Prior,
        verification: Verification | None,
    ) -> Iterator[tuple[Problem, Verification | None]]:
        rng = seeded(self.seed)
        for number, level in enumerate(levels):
            if level and not is_worthwhile(level, verification):
                continue
            features = self.describe(source, target, self.focus(level, verification, prior))
            matches = prior.filtered(self.match(features, given))
            thorough = number > 0 or features is None or features.fewest > _QUICK_KEYPOINTS
            problem = self.problem(source, target, prior, rng, matches, features, thorough, verification)
            if candidates := self.refine(problem, self.solve(problem)):
                verification = self.verify(problem, candidates)
            yield problem, verification
            is_final = features is None or thorough or features.fewest >= _FEWEST_KEYPOINTS
            if candidates and verification and verification.confidence >= self.enough and is_final:
                return

    def first_try(self, source: Scan, target: Scan) -> Level | None:
        """The solver's level for easy pairs. A small scan in a large one is never easy."""
        level = self.solver.first_try(source, target) if self.solver_chooses_keypoints else None
        if level is None:
            return None
        fewer, more = sorted([len(level.source), len(level.target)])
        return level if fewer >= _FEWEST_KEYPOINTS and more <= _ALIKE * fewer else None

    def detect(self, source: Scan, target: Scan, given: Matches | None = None) -> Iterable[Level | None]:
        """Lazily, coarse to fine. The one level is None if no step reads descriptors."""
        if given is not None and not self.verifier.reads_descriptors:
            return [None]
        levels = self.solver.levels(source, target) if self.solver_chooses_keypoints else None
        return self._detected(source, target) if levels is None else levels

    def focus(self, level: Level | None, earlier: Verification | None, prior: Prior) -> Level | None:
        """Denser keypoints seldom find a new place in a large scan. A new scale does, so that level sees all of it."""
        if level and prior.guess:
            level = within_reach(level, prior.guess)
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
        """(H, 4, 4) poses, perhaps none. Any guess is among them, or stands in for the solver's one pose."""
        guess, earlier = problem.prior.guess, problem.earlier
        guessed = guess.pose[None] if guess else np.empty((0, 4, 4))
        if not self.verifier.ranks:
            pose = problem.solve(problem.matches)
            return guessed if pose is None or not problem.prior.allows(pose[None])[0] else pose[None]
        # A quick level's candidates were not examined closely enough to be carried over as they are.
        carried = earlier.candidates.poses if earlier and not earlier.problem.thorough else guessed
        return np.concatenate([self.solver.hypotheses(problem), carried])

    def refine(self, problem: Problem, poses: Points) -> Refinement:
        """Without those that leave what the prior allows."""
        if self.verifier.ranks or not len(poses):
            return self._screen(problem, poses)
        rough = self.refiner.refine_coarsely(problem.source, problem.target, poses, *_LONE)
        refined = self.refiner.refine(problem.source, problem.target, rough.poses)
        return refined[problem.prior.allows(refined.poses)]

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        return self.verifier.verify(problem, candidates)

    def finish(self, last: Problem | None, verification: Verification | None) -> Estimate:
        """The winner and its alternatives, refined fully if they are not yet, and the verdict."""
        if verification is None:
            if last and last.prior.guess:
                return Estimate(last.prior.guess.pose, 0.0, Status.NO_OVERLAP, _NOT_NEAR, last)
            return Estimate(None, 0.0, Status.NO_OVERLAP, _TOO_FEW, last)
        found = self.verifier.conclude(verification)
        problem, poses = found.problem, found.candidates.poses[[found.best, *found.alternatives]]
        if self.verifier.ranks:
            refined = self.refiner.refine(problem.source, problem.target, poses).poses
            poses = np.where(problem.prior.allows(refined)[:, None, None], refined, poses)
        if problem.prior.planar:
            poses = np.array([flattened(pose) for pose in poses])
        if found.confidence >= self.verifier.threshold:
            return Estimate(poses[0], found.confidence, Status.ALIGNED, "", problem)
        status, reason = Status(found.status), found.reason
        if status == Status.ALIGNED or (
            status == Status.NO_OVERLAP and _overlaps_widely(problem.source, problem.target, poses[0])
        ):
            status, reason = Status.UNCERTAIN, ""
        confidences = found.confidences[list(found.alternatives)].clip(max=found.confidence).tolist()
        alternatives = tuple(zip(poses[1:], confidences, strict=True))
        if status == Status.NO_OVERLAP and problem.prior.guess:
            reason = _NOT_NEAR
        estimate = Estimate(poses[0], found.confidence, status, reason or status.reason, problem, alternatives)
        return disambiguated(estimate, self.refiner, self.verifier.threshold)

    def can_use(self, verifier: Verifier) -> bool:
        return not isinstance(verifier, LearnedVerifier) or verifier.fitted

    @property
    def enough(self) -> float:
        """The confidence at which no further level is tried."""
        return max(self.solver.enough if self.verifier.ranks else 0, self.verifier.threshold)

    def _undescribed(self, source: Scan, target: Scan, prior: Prior) -> Iterator[tuple[Problem, Verification | None]]:
        """As `search`, from a guess or from planar scans' outlines, if the verifier needs only geometry."""
        rounds: Iterable[Points] = ()
        if self.verifier.verifies_geometry and prior.planar:
            near = list(starts_near(prior.guess, source, target))[-1:] if prior.guess else []
            rounds = [np.concatenate([*near, planar_hypotheses(source, target, self.solver.most_hypotheses, prior)])]
        elif self.verifier.verifies_geometry and prior.guess:
            rounds = starts_near(prior.guess, source, target)
        for poses in rounds:
            problem = self.problem(source, target, prior, thorough=prior.planar)
            candidates = self._screen(problem, poses, converge=True)
            yield problem, self.verify(problem, candidates) if candidates else None

    def _needs_no_descriptors(self, estimate: Estimate) -> bool:
        is_sure = estimate.by_colour or estimate.confidence >= self.enough
        return estimate.status == Status.ALIGNED and not estimate.held and is_sure

    def _detected(self, source: Scan, target: Scan) -> Iterator[Level]:
        level = Level(source.derived(self, self._keypoints), target.derived(self, self._keypoints))
        yield level
        # A flat scan does not show which side its sensor was on, and the wrong one reverses its normals.
        if target.has_normals:
            yield replace(level, flipped=True)

    def _keypoints(self, scan: Scan) -> Points:
        return scan.points[self.detector.select(scan.points, self.count, 1.0, seeded(self.seed))]

    def problem(
        self,
        source: Scan,
        target: Scan,
        prior: Prior,
        rng: np.random.Generator | None = None,
        matches: Matches = _NO_MATCHES,
        features: FeaturePair | None = None,
        thorough: bool = False,
        earlier: Verification | None = None,
    ) -> Problem:
        rng = rng or seeded(self.seed)

        def solve(others: Matches) -> Points | None:
            return self.solver.solve(others, TOLERANCE, rng)

        def search(others: Matches) -> Refinement:
            quick = self.problem(source, target, prior, rng, prior.filtered(others))
            return self._screen(quick, self.solver.hypotheses(quick))

        most = self.solver.most_hypotheses
        return Problem(source, target, matches, features, thorough, most, earlier, rng, solve, search, prior)

    def _screen(self, problem: Problem, poses: Points, converge: bool = False) -> Refinement:
        """Coarsely refined, without those that end at an earlier one or outside the prior."""
        if not len(poses):
            return Refinement(poses, np.empty(0), np.empty((0, 6, 6)))
        refine = partial(self.refiner.refine_coarsely, problem.source, problem.target)
        candidates = refine(poses, *_SCREENING)
        if problem.thorough or converge:  # or two of the leading ones may be one pose that splits the odds
            candidates = refine(candidates.poses[:_LEADING], *_CONVERGING) + candidates[_LEADING:]
        candidates = candidates[problem.prior.allows(candidates.poses)]
        return candidates[distinct_poses(candidates.poses, coarse_surface(problem.source).points, SAME_POSE)]


def _covers(problem: Problem, found: Verification) -> bool:
    """Whether the smaller scan lies almost wholly on the other."""
    pair = problem.source, problem.target
    return count_overlapping(*pair, found.candidates.poses[found.best]) > _COVERED * probes(*pair)


def _overlaps_widely(source: Scan, target: Scan, pose: Points) -> bool:
    return max(overlap_of(source, target, pose), overlap_of(target, source, inverse(pose))) > _WIDE_OVERLAP
