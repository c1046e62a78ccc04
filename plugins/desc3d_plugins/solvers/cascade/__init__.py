"""Consensus in passes that grow finer while the answer is in doubt, with a learned judge."""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from pydantic import Field
from scipy.special import softmax

from desc3d.geometry import Mask, Points, Scan, coarse_surface, move, polish, stiffness
from desc3d.interfaces import (
    AMBIGUOUS,
    NO_OVERLAP,
    NO_POSE,
    SLIDING,
    TOLERANCE,
    LearnedSolver,
    Look,
    Pass,
    Settings,
    Verdict,
)
from desc3d.threads import parallel_map
from desc3d_plugins.solvers.cascade.candidates import SAME, Candidates, promising
from desc3d_plugins.solvers.cascade.evidence import SNUG, TOUCHES, piercing
from desc3d_plugins.solvers.cascade.judge import Judge, Lesson
from desc3d_plugins.solvers.cascade.keypoints import keypoints
from desc3d_plugins.solvers.cascade.likeness import Likeness
from desc3d_plugins.solvers.consensus import Consensus, distinct

# In support radii: a pose is right if it is this near the truth, on the overlap.
_RIGHT = 0.3
_RIGHT_DEGREES = 7
# A look at fewer keypoints than this is meant for easy pairs. It weighs few poses, and does not look for the sensor.
_GLANCE = 700
_POSES_AT_A_GLANCE = 6
# Otherwise this many are proposed for each that is settled.
_PROPOSED = 4
# The chance of studying one more of the later passes, which are slow.
_STUDIED_FURTHER = 0.55
# Shared surfaces less stiff than this can slide along each other. Noise makes them seem stiffer, so a scan that
# is mostly covered, and has little else to be placed by, must also be stiff beyond its noise.
_STIFF, _STIFF_BEYOND_NOISE, _MOSTLY = 0.002, 0.0005, 0.6
# A scan that is covered this far is searched for a second pose, which is as good if it is this nearly as snug.
_COVERED, _AS_SNUG = 0.85, 0.95
# Parts that look alike may match well, yet leave this much of the rest passing through the other scan.
_PIERCING = 0.1


class Step(Settings):
    voxel: float = Field(gt=0.01, le=4, description="one keypoint in each voxel of this size, in radii")
    share: float = Field(1.0, gt=0, le=1, description="of those, this share, from the most bent surfaces")
    zoom: float = Field(1.0, ge=0.25, le=4, description="the support radius of this pass, in radii")


class Cascade(Consensus, LearnedSolver):
    """Each pass proposes poses, settles them by ICP, and has the judge weigh their matches, contact and free space.

    Until the judge is fitted, it works as `consensus` does.
    """

    class Config(Consensus.Config):
        steps: list[Step] = Field(
            [
                Step(voxel=0.45, share=0.55),
                Step(voxel=0.24, share=0.7),
                Step(voxel=0.125, share=0.7),
                Step(voxel=0.125, share=0.6, zoom=0.5),
            ],
            min_length=1,
            max_length=16,
            description="the passes of `register`, each with `voxel`, `share` and `zoom`",
        )
        poses: int = Field(64, ge=1, le=4096, description="settled and judged in a pass")
        enough: float = Field(0.95, gt=0, le=1, description="the confidence at which no further pass is made")

    config: Config

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.judge = Judge()

    def schedule(self, source: Scan, target: Scan) -> Iterator[Pass]:
        for step in self.config.steps:
            choose = partial(keypoints, voxel=step.voxel, share=step.share)
            ours, theirs = parallel_map(
                methodcaller("derived", (keypoints, step.voxel, step.share), choose), [source, target]
            )
            yield Pass(ours, theirs, step.zoom)

    def passes(self, source: Scan, target: Scan) -> Iterator[Pass] | None:
        return self.schedule(source, target) if self.judge.fitted else None

    def align(self, source: Scan, target: Scan, looks: Iterable[Look], rng: np.random.Generator) -> Verdict:
        if not self.judge.fitted:
            return super().align(source, target, looks, rng)
        latest = None
        for candidates in self._rounds(source, target, looks):
            chances = softmax(np.append(self.judge.log_odds(candidates.evidence()), 0))
            best = int(chances[:-1].argmax())
            latest = candidates, chances, best
            if chances[best] >= self.config.enough:
                break
        if latest is None:
            return NO_POSE
        candidates, chances, best = latest
        pose, confidence = candidates.fit.poses[best], float(chances[best])
        doubt = NO_OVERLAP if chances[-1] > 1 - chances[-1] - confidence else AMBIGUOUS
        firmness, coverage = candidates.fit.stiffness[best, 0], candidates.coverage(best)
        if firmness < _STIFF or (coverage > _MOSTLY and stiffness(source, target, pose) < _STIFF_BEYOND_NOISE):
            confidence, doubt = min(confidence, 0.45 * min(firmness / _STIFF, 1)), SLIDING
        elif piercing(candidates.contacts)[best] > _PIERCING:
            confidence, doubt = min(confidence, 0.4), NO_OVERLAP
        elif coverage > _COVERED and self._has_twin(candidates, best):
            confidence, doubt = min(confidence, 0.25), AMBIGUOUS
        return Verdict.on(candidates.looks[-1].matches, polish(source, target, pose)[0], confidence, doubt)

    def study(
        self, source: Scan, target: Scan, looks: Iterable[Look], truth: Points | None, rng: np.random.Generator
    ) -> list[Lesson]:
        lessons = []
        for candidates in self._rounds(source, target, looks):
            right = _are_right(source, target, candidates.fit.poses, truth)
            lessons.append(Lesson(candidates.evidence(), right))
            support = np.log1p(candidates.likeness[:, 0])
            if right.any() and support[right].max() > support[~right].max(initial=2) + 1:
                break  # a fitted judge would have stopped too
            if len(lessons) > 1 and rng.random() > _STUDIED_FURTHER:
                break
        return lessons

    def fit(self, studies: list[Any], seed: int) -> None:
        if lessons := [lesson for study in studies for lesson in study]:
            self.judge.fit(lessons, seed)

    def _rounds(self, source: Scan, target: Scan, looks: Iterable[Look]) -> Iterator[Candidates]:
        """After each look, its poses with the best of the earlier ones."""
        earlier, count = None, self.config.poses
        for number, look in enumerate(looks):
            fewest = min(len(look.source.places), len(look.target.places))
            if fewest < 3:
                continue
            seen = (*(earlier.looks if earlier else ()), Likeness(look))
            thorough = number > 0 or fewest > _GLANCE
            poses, support = self.propose(
                seen[-1].matches, TOLERANCE, _PROPOSED * count if thorough else _POSES_AT_A_GLANCE
            )
            if thorough:
                poses = poses[promising(source, target, poses, support, count)]
            if earlier and not earlier.sighted:
                poses, earlier = np.concatenate([poses, earlier.fit.poses]), None
            if len(poses):
                fresh = Candidates.settled(source, target, poses, seen, thorough)
                yield (earlier := fresh.with_best_of(earlier, count // 2) if earlier else fresh)

    def _has_twin(self, candidates: Candidates, best: int) -> bool:
        """Whether another pose fits as well, as with a symmetric object. Copies of one scan would not propose it."""
        source, target, pose = candidates.source, candidates.target, candidates.fit.poses[best]
        side = candidates.smaller
        proposed, _ = self.propose(candidates.looks[-1].elsewhere(pose), TOLERANCE, _POSES_AT_A_GLANCE)
        pools = [candidates, *([Candidates.settled(source, target, proposed, (), False)] if len(proposed) else [])]
        poses = np.concatenate([pose[None], *(pool.fit.poses for pool in pools)])
        rows = distinct(poses, coarse_surface(source).points, 2 * SAME)[1:] - 1
        overlapping, snug = candidates.contacts[side, best, [TOUCHES, SNUG]]
        # Among few points, two counts differ this much by chance.
        chance = 2 * np.sqrt(snug * (1 - snug / overlapping))
        return bool(
            np.any(np.concatenate([pool.contacts[side, :, SNUG] for pool in pools])[rows] > _AS_SNUG * snug - chance)
        )


def _are_right(source: Scan, target: Scan, poses: Points, truth: Points | None) -> Mask:
    if truth is None:
        return np.zeros(len(poses), np.bool_)
    points = coarse_surface(source).points[::8]
    shared = points[target.tree.query(move(points, truth))[0] < TOLERANCE]
    gaps = (poses - truth)[:, :3] @ np.c_[shared, np.ones(len(shared))].T
    cosines = (np.einsum("hij,ij->h", poses[:, :3, :3], truth[:3, :3]) - 1) / 2
    return np.asarray(
        (np.square(gaps).sum((1, 2)) < _RIGHT**2 * len(shared)) & (cosines > np.cos(np.radians(_RIGHT_DEGREES)))
    )
