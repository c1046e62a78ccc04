"""Aligning and screening the pairs of one project, and the groups that their edges give."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from rich.progress import Progress

from desc3d.compute import ProcessGroup
from desc3d.geometry import Floats, Scan, fine_surface
from desc3d.geometry.surface import with_normals
from desc3d.interfaces import SUCCESS, FeaturePair
from desc3d.progress import map_with_progress
from desc3d.registration.diagnosis import diagnosed
from desc3d.registration.estimate import Estimate
from desc3d.registration.multiway.folds import discontinuities
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.guesses import Guesses
from desc3d.registration.multiway.journal import Journal
from desc3d.registration.multiway.pose_graph import Edge
from desc3d.registration.multiway.screening import Hypotheses, Pair
from desc3d.registration.priors import Known
from desc3d.registration.registrar import Registrar

# The solver's levels for an easy try, and for a quick one. None means all.
EASY, QUICK = 1, 2


class Pairs:
    """Keyed by (source, target), where the source is the later scan.

    `estimates` holds each pair's latest registration, and `screened` its unrefined poses from matches alone.
    """

    def __init__(
        self,
        scans: Sequence[Scan],
        registrar: Registrar,
        bar: Progress,
        guesses: Guesses | None = None,
        journal: Journal | None = None,
        processes: ProcessGroup | None = None,
    ) -> None:
        self.scans, self.registrar, self.bar = scans, registrar, bar
        self.guesses, self.journal = guesses or Guesses(Known()), journal or Journal()
        self.processes = processes or ProcessGroup()
        self.estimates: dict[Pair, Estimate] = {}
        self._edges: dict[Pair, Edge] = {}
        self.screened: dict[Pair, Hypotheses] = {}
        self._tried: set[tuple[Pair, int | None]] = set()
        self._undiagnosed: dict[Pair, int | None] = {}
        self._discontinuities: set[int] = set()

    @property
    def confidences(self) -> dict[Edge, float]:
        """Without the edges across a discontinuity, which would fold a symmetric scene."""
        trusted = (pair for pair in self._edges if not self._crosses_a_discontinuity(*pair))
        return {self._edges[pair]: self.estimates[pair].confidence for pair in trusted}

    def _crosses_a_discontinuity(self, source: int, target: int) -> bool:
        return source - target > 1 and any(target < scan <= source for scan in self._discontinuities)

    def is_fresh(self, pair: Pair, levels: int | None) -> bool:
        return not ({(pair, levels), (pair, None)} & self._tried or self._crosses_a_discontinuity(*pair))

    def screen(self, wanted: set[Pair]) -> None:
        def hypotheses(pair: Pair) -> Hypotheses:
            scans, prior = [self.scans[end] for end in pair], self.guesses.prior(self.scans, *pair)
            return Hypotheses.of(self.registrar, scans[0], scans[1], self._features(*scans), prior)

        pairs = sorted(wanted)
        self.screened.update(zip(pairs, self._shared_out(hypotheses, pairs, "screening pairs"), strict=True))

    def descriptors(self, scan: Scan) -> Floats:
        with_normals(fine_surface(scan))  # threads must not fit them as they meet them
        if self.guesses.poses is not None:
            return np.empty((0, 0), np.float32)
        return self._features(scan, scan).target.descriptors

    def _features(self, source: Scan, target: Scan) -> FeaturePair:
        """At the quick level with the most keypoints. The scans keep those of each."""
        levels = islice(self.registrar.detect(source, target), QUICK)
        described = (self.registrar.describe(source, target, level) for level in levels)
        return max(filter(None, described), key=lambda features: features.fewest)

    def grouped(self, wanted: Iterable[Pair], levels: int | None, diagnose: bool = True) -> Groups:
        """The groups after these pairs too. They are grown anew, so that new edges can outvote an earlier merge.

        Without `diagnose`, a pair is checked for a mirror image or another scale only once a merge rests on it.
        """
        pairs = self.align(wanted, levels, diagnose)
        self._undiagnosed |= dict.fromkeys(() if diagnose else pairs, levels)
        while True:
            groups = Groups(self.scans, self.registrar.verifier.threshold)
            groups.join(self.confidences, self.guesses.poses is not None, self.screened.keys() - self.estimates.keys())
            merging = [(edge.source, edge.target) for edge in groups.merge_edges]
            due = [pair for pair in merging if pair in self._undiagnosed and self.estimates[pair].confidence >= SUCCESS]
            if due:
                own = self._undiagnosed[due[0]]
                self.align([pair for pair in due if self._undiagnosed[pair] == own], own, diagnose=True)
            elif found := discontinuities(groups, self.confidences) - self._discontinuities:
                self._discontinuities |= found
            else:
                groups.is_symmetric = bool(self._discontinuities)
                return groups

    def align(self, wanted: Iterable[Pair], levels: int | None, diagnose: bool) -> list[Pair]:
        def measured(pair: Pair) -> tuple[Estimate, Edge]:
            estimate = self.journal.known.get((*pair, levels, diagnose)) or self._estimate(pair, levels, diagnose)
            return estimate, Edge.measured(self.scans, *pair, np.eye(4) if estimate.pose is None else estimate.pose)

        pairs = sorted(pair for pair in set(map(ordered, wanted)) if not self._crosses_a_discontinuity(*pair))
        for pair, found in zip(pairs, self._shared_out(measured, pairs, "aligning pairs"), strict=True):
            self.estimates[pair], self._edges[pair] = found
            self._undiagnosed.pop(pair, None)
            self._tried.add((pair, levels))
        return pairs

    def _shared_out[Result](self, work: Callable[[Pair], Result], pairs: list[Pair], what: str) -> list[Result]:
        own = map_with_progress(work, self.processes.share(pairs), self.bar, what) if pairs else []
        return self.processes.gathered(own)

    def _estimate(self, pair: Pair, levels: int | None, diagnose: bool) -> Estimate:
        source, target = self.scans[pair[0]], self.scans[pair[1]]
        prior = self.guesses.prior(self.scans, *pair)
        estimate = self.registrar.register(source, target, None, levels, prior)
        if levels == EASY and SUCCESS <= estimate.confidence < self.registrar.enough:
            # The first level has few rivals and no free space, so a likely pose is not yet an edge.
            estimate = self.registrar.register(source, target, None, QUICK, prior)
        if estimate.confidence >= SUCCESS and diagnose:
            estimate = diagnosed(self.registrar, source, target, estimate, None)
        self.journal.add((*pair, levels, diagnose), estimate)
        return replace(estimate, problem=None)


def ordered(pair: Pair) -> Pair:
    return max(pair), min(pair)
