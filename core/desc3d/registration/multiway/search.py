"""Aligning the pairs that are worth it, until the scans are one group or nothing likely is left."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
from rich.progress import Progress

from desc3d.compute import ProcessGroup
from desc3d.geometry import Floats, Indices, Points, Scan, fine_surface, inverse
from desc3d.geometry.overlap import count_overlapping
from desc3d.geometry.surface import with_normals
from desc3d.interfaces import SUCCESS, FeaturePair
from desc3d.progress import map_with_progress
from desc3d.registration.diagnosis import diagnosed
from desc3d.registration.estimate import Estimate
from desc3d.registration.multiway.folds import tears
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.guesses import Guesses
from desc3d.registration.multiway.journal import Journal
from desc3d.registration.multiway.pose_graph import Edge
from desc3d.registration.multiway.ranking import similarity
from desc3d.registration.multiway.screening import Hypotheses, Pair, merits
from desc3d.registration.priors import Known
from desc3d.registration.registrar import Registrar

# The solver's levels for an easy try, and for a quick one. None means all.
_EASY, _QUICK = 1, 2
# Each scan gets an easy try against this many that look most like it.
_MOST_SIMILAR = 6
# In a round, for each group but the largest: the pairs screened for each of its scans, and the fewest and most in all.
_SCREENED, _SCREENED_IN_ALL = 6, (12, 144)
# Of those, the ones that are tried quickly, and fully.
_TRIED_QUICKLY, _TRIED_FULLY = 2, 2
# Rounds without a merge end the search: one for so many scans, fewer if many groups are left, and up to a limit.
_SCANS_PER_ROUND, _MOST_ROUNDS = 8, 8
# The most confident edges to other groups are followed up, by the pairs that they would make overlap most.
_WEAK_EDGES, _FOLLOWED, _LEAST_CONFIDENCE, _CONTACT = 2, 3, 0.1, 100
# What a confidence of 1 adds to a pair's merit, and being neighbours in order to its similarity.
_FOR_CONFIDENCE, _IN_ORDER = 3.0, 0.1


class Search:
    """`estimates` holds the latest one of each (source, target) that was tried. The source is the later scan."""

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
        self._screened: dict[Pair, Hypotheses] = {}
        self._tried: set[tuple[Pair, int | None]] = set()
        self._undiagnosed: dict[Pair, int | None] = {}
        self._followed: set[tuple[Edge, int | None]] = set()
        self._tears: set[int] = set()

    @property
    def confidences(self) -> dict[Edge, float]:
        """Without the edges across a tear, which would fold a symmetric scene."""
        trusted = (pair for pair in self._edges if not self._crosses_a_tear(*pair))
        return {self._edges[pair]: self.estimates[pair].confidence for pair in trusted}

    def _crosses_a_tear(self, source: int, target: int) -> bool:
        return source - target > 1 and any(target < tear <= source for tear in self._tears)

    def run(self) -> Groups:
        count, is_guessed = len(self.scans), self.guesses.poses is not None
        described = map_with_progress(self._describe, self.scans, self.bar, "describing")
        affinity = self.guesses.affinity(self.scans) if is_guessed else similarity(described)
        np.fill_diagonal(affinity, -np.inf)
        most_similar = np.argsort(-affinity, 1, kind="stable")[:, : min(_MOST_SIMILAR, count - 1)].tolist()
        alike = [(own, other) for own, others in enumerate(most_similar) for other in others]
        groups = self._try([pair for pair in pairwise(range(count)) if affinity[pair] > -np.inf], _QUICK)
        alike = [pair for pair in alike if affinity[pair] > -np.inf and _ordered(pair) not in self.estimates]
        # Inside a group, a pair can only close a loop or outvote a merge, and its scans are cleared already.
        inside = {pair for pair in alike if groups.labels[pair[0]] == groups.labels[pair[1]]}
        self._align(inside, 0 if is_guessed else _EASY, diagnose=False)
        groups = self._try(set(alike) - inside, _EASY)
        return self._connect(groups, affinity + _IN_ORDER * (np.eye(count, k=1) + np.eye(count, k=-1)))

    def _connect(self, groups: Groups, affinity: Points) -> Groups:
        """Rounds of likely pairs between the groups. The time to give up grows with the scans as the rest does."""
        fruitless, fewest = 0, len(self.scans)
        while left := groups.by_size()[1:]:
            fruitless, fewest = (0, len(left)) if len(left) < fewest else (fruitless + 1, fewest)
            if fruitless >= np.clip(len(self.scans) // (_SCANS_PER_ROUND * len(left) ** 0.5), 1, _MOST_ROUNDS):
                break
            self._screen({pair for rows in left for pair in self._unscreened(groups, rows, affinity)})
            for most, levels in (_TRIED_QUICKLY, _QUICK), (_TRIED_FULLY, None):
                pairs = [pair for rows in groups.by_size()[1:] for pair in self._promising(groups, rows, levels)[:most]]
                groups = self._try(pairs, levels, diagnose=False) if pairs else groups
                if pairs := [pair for rows in groups.by_size()[1:] for pair in self._follow_ups(groups, rows, levels)]:
                    groups = self._try(pairs, levels, diagnose=False)
                if len(groups.by_size()) <= len(left):  # the merged groups rank their pairs better
                    break
        return groups

    def _unscreened(self, groups: Groups, rows: Indices, affinity: Points) -> Iterator[Pair]:
        """The pairs between a group and the rest that look most alike."""
        own = np.where(groups.labels == groups.labels[rows[0]], -np.inf, affinity[rows])
        places, others = np.divmod(np.argsort(-own, None, kind="stable")[: np.isfinite(own).sum()], own.shape[1])
        pairs = (_ordered((int(rows[place]), int(other))) for place, other in zip(places, others, strict=True))
        return islice(
            (pair for pair in pairs if pair not in self._screened),
            int(np.clip(_SCREENED * len(rows), *_SCREENED_IN_ALL)),
        )

    def _screen(self, wanted: set[Pair]) -> None:
        def screen(pair: Pair) -> Hypotheses:
            scans, prior = [self.scans[end] for end in pair], self.guesses.prior(self.scans, *pair)
            return Hypotheses.of(self.registrar, scans[0], scans[1], self._features(*scans), prior)

        pairs = sorted(wanted)
        self._screened.update(zip(pairs, self._shared_out(screen, pairs, "screening pairs"), strict=True))

    def _promising(self, groups: Groups, rows: Indices, levels: int | None) -> list[Pair]:
        """The screened pairs between a group and the rest that have not been tried so, the best first."""
        members = set(rows.tolist())
        fresh = {
            pair: hypotheses
            for pair, hypotheses in self._screened.items()
            if (pair[0] in members) != (pair[1] in members) and self._is_fresh(pair, levels)
        }
        priorities = merits(groups, fresh)
        for edge, confidence in self._weak_edges(groups, rows).items():
            if (pair := (edge.source, edge.target)) in fresh:
                priorities[pair] = priorities.get(pair, fresh[pair].merit) + _FOR_CONFIDENCE * confidence
        return sorted(priorities, key=lambda pair: -priorities[pair])

    def _is_fresh(self, pair: Pair, levels: int | None) -> bool:
        return not ({(pair, levels), (pair, None)} & self._tried or self._crosses_a_tear(*pair))

    def _weak_edges(self, groups: Groups, rows: Indices) -> dict[Edge, float]:
        """Those from a group to the rest that may be right, with their confidences."""
        label = groups.labels[rows[0]]
        return {
            edge: confidence
            for edge, confidence in self.confidences.items()
            if confidence > _LEAST_CONFIDENCE
            and (groups.labels[[edge.source, edge.target]] == label).sum() == 1
            and groups.is_plausible(edge, _FOLLOWED)
        }

    def _follow_ups(self, groups: Groups, rows: Indices, levels: int | None) -> Iterator[Pair]:
        """An edge that is too weak alone shows which other pairs would bear it out. A likely one gets all levels."""
        confidences = self._weak_edges(groups, rows)
        weak = [
            edge
            for edge in confidences
            if (levels or confidences[edge] >= SUCCESS) and (edge, levels) not in self._followed
        ]
        for edge in sorted(weak, key=lambda edge: -confidences[edge])[: min(_WEAK_EDGES, len(rows))]:
            self._followed.add((edge, levels))
            poses, sides = (
                groups.under(edge),
                [groups.members(groups.labels[end]) for end in (edge.source, edge.target)],
            )
            contacts = {
                (max(pair), min(pair)): count_overlapping(
                    self.scans[pair[0]], self.scans[pair[1]], inverse(poses[pair[1]]) @ poses[pair[0]]
                )
                for pair in groups.near(sides[0], sides[1], poses)
            }
            fresh = [pair for pair, count in contacts.items() if count >= _CONTACT and self._is_fresh(pair, levels)]
            yield from sorted(fresh, key=lambda pair: -contacts[pair])[:_FOLLOWED]

    def _describe(self, scan: Scan) -> Floats:
        with_normals(fine_surface(scan))  # threads must not fit them as they meet them
        if self.guesses.poses is not None:
            return np.empty((0, 0), np.float32)
        return self._features(scan, scan).target.descriptors

    def _features(self, source: Scan, target: Scan) -> FeaturePair:
        """At the quick level with the most keypoints. The scans keep those of each."""
        levels = islice(self.registrar.detect(source, target), _QUICK)
        described = (self.registrar.describe(source, target, level) for level in levels)
        return max(filter(None, described), key=lambda features: features.fewest)

    def _try(self, wanted: Iterable[Pair], levels: int | None, diagnose: bool = True) -> Groups:
        """The groups after these pairs too. They are grown anew, so that new edges can outvote an earlier merge.

        Without `diagnose`, a pair is checked for a mirror image or another scale only once a merge rests on it.
        """
        pairs = self._align(wanted, levels, diagnose)
        self._undiagnosed |= dict.fromkeys(() if diagnose else pairs, levels)
        while True:
            groups = Groups(self.scans, self.registrar.verifier.threshold)
            groups.join(self.confidences, self.guesses.poses is not None, self._screened.keys() - self.estimates.keys())
            merging = [(edge.source, edge.target) for edge in groups.merge_edges]
            due = [pair for pair in merging if pair in self._undiagnosed and self.estimates[pair].confidence >= SUCCESS]
            if due:
                own = self._undiagnosed[due[0]]
                self._align([pair for pair in due if self._undiagnosed[pair] == own], own, diagnose=True)
            elif found := tears(groups, self.confidences) - self._tears:
                self._tears |= found
            else:
                groups.is_symmetric = bool(self._tears)
                return groups

    def _align(self, wanted: Iterable[Pair], levels: int | None, diagnose: bool) -> list[Pair]:
        def align(pair: Pair) -> tuple[Estimate, Edge]:
            estimate = self.journal.known.get((*pair, levels, diagnose)) or self._estimate(pair, levels, diagnose)
            return estimate, Edge.measured(self.scans, *pair, np.eye(4) if estimate.pose is None else estimate.pose)

        pairs = sorted(pair for pair in set(map(_ordered, wanted)) if not self._crosses_a_tear(*pair))
        for pair, found in zip(pairs, self._shared_out(align, pairs, "aligning pairs"), strict=True):
            self.estimates[pair], self._edges[pair] = found
            self._undiagnosed.pop(pair, None)
            self._tried.add((pair, levels))
        return pairs

    def _shared_out[Result](self, work: Callable[[Pair], Result], pairs: list[Pair], what: str) -> list[Result]:
        own = map_with_progress(work, self.processes.share(pairs), self.bar, what) if pairs else []
        return self.processes.gathered(own)

    def _estimate(self, pair: Pair, levels: int | None, diagnose: bool) -> Estimate:
        source, target = self.scans[pair[0]], self.scans[pair[1]]
        estimate = self.registrar.register(source, target, None, levels, self.guesses.prior(self.scans, *pair))
        if estimate.confidence >= SUCCESS and diagnose:
            estimate = diagnosed(self.registrar, source, target, estimate, None)
        self.journal.add((*pair, levels, diagnose), estimate)
        return replace(estimate, problem=None)


def _ordered(pair: Pair) -> Pair:
    return max(pair), min(pair)
