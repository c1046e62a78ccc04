"""Aligning the pairs that are worth it, until the scans are one group or nothing likely is left."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
from rich.progress import Progress

from desc3d.compute import ProcessGroup
from desc3d.geometry import Floats, Indices, Scan, fine_surface, inverse
from desc3d.geometry.overlap import count_overlapping
from desc3d.geometry.surface import with_normals
from desc3d.interfaces import SUCCESS
from desc3d.progress import map_with_progress
from desc3d.registration.diagnosis import diagnosed
from desc3d.registration.estimate import Estimate
from desc3d.registration.multiway.folds import tears
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.guesses import Guesses
from desc3d.registration.multiway.journal import Journal
from desc3d.registration.multiway.pose_graph import Edge
from desc3d.registration.multiway.ranking import similarity
from desc3d.registration.priors import Known
from desc3d.registration.registrar import Registrar

Pair = tuple[int, int]

# Each scan is tried against this many that look most like it, with this many of the solver's levels.
_MOST_SIMILAR, _QUICK = 6, 2
# The levels for two scans that are already in one group.
_EASY = 1
# Then, in rounds, each group but the largest against the rest: how many pairs, and how many levels. None means all.
_ROUNDS = ((10, _QUICK), (14, _QUICK), (3, None), (20, _QUICK), (3, None), (4, None))
# After each, its most confident edges to other groups are followed up, by the pairs that they would make overlap most.
_WEAK_EDGES, _FOLLOWED, _LEAST_CONFIDENCE, _CONTACT = 3, 3, 0.05, 100
# Beside the similarity: what an earlier confidence of 1 adds to a pair's priority, and being neighbours in order.
_FOR_CONFIDENCE, _IN_ORDER = 1.0, 0.1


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
        self._exhausted: set[Pair] = set()
        self._followed: set[Edge] = set()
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
        # Inside a group, a pair can only close a loop or outvote a merge, which an easy one does as well.
        inside = {pair for pair in alike if groups.labels[pair[0]] == groups.labels[pair[1]]}
        self._align(inside, 0 if is_guessed else _EASY)
        groups = self._try(set(alike) - inside, _QUICK)
        affinity += _IN_ORDER * (np.eye(count, k=1) + np.eye(count, k=-1))
        for most, levels in _ROUNDS:
            priorities = affinity.copy()
            for (source, target), estimate in self.estimates.items():
                done = levels is not None or (source, target) in self._exhausted
                priorities[[source, target], [target, source]] += (
                    -np.inf if done else _FOR_CONFIDENCE * estimate.confidence
                )
            priorities[groups.labels[:, None] == groups.labels] = -np.inf
            pairs: list[Pair] = []
            for rows in groups.by_size()[1:]:
                own = priorities[rows]
                # A large group has more places where it may connect.
                best = np.argsort(-own, None, kind="stable")[
                    : min(int(most * len(rows) ** 0.4), np.isfinite(own).sum())
                ]
                pairs += zip(rows[best // count].tolist(), (best % count).tolist(), strict=True)
            groups = self._try(pairs, levels) if pairs else groups
            if pairs := [pair for rows in groups.by_size()[1:] for pair in self._follow_ups(groups, rows)]:
                groups = self._try(pairs, None)
        return groups

    def _follow_ups(self, groups: Groups, rows: Indices) -> Iterator[Pair]:
        """An edge that is too weak alone shows which other pairs would bear it out."""
        label, confidences = groups.labels[rows[0]], self.confidences
        weak = [
            edge
            for edge, confidence in confidences.items()
            if confidence > _LEAST_CONFIDENCE
            and edge not in self._followed
            and (groups.labels[[edge.source, edge.target]] == label).sum() == 1
        ]
        for edge in sorted(weak, key=lambda edge: -confidences[edge])[: min(_WEAK_EDGES, len(rows))]:
            self._followed.add(edge)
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
            fresh = [pair for pair, count in contacts.items() if count >= _CONTACT and pair not in self._exhausted]
            yield from sorted(fresh, key=lambda pair: -contacts[pair])[:_FOLLOWED]

    def _describe(self, scan: Scan) -> Floats:
        with_normals(fine_surface(scan))  # threads must not fit them as they meet them
        if self.guesses.poses is not None:
            return np.empty((0, 0), np.float32)
        levels = islice(self.registrar.detect(scan, scan), _QUICK)
        described = (self.registrar.describe(scan, scan, level) for level in levels)
        return max((features.target.descriptors for features in described if features), key=len)

    def _try(self, wanted: Iterable[Pair], levels: int | None) -> Groups:
        """The groups after these pairs too. They are grown anew, so that new edges can outvote an earlier merge."""
        self._align(wanted, levels)
        while True:
            groups = Groups(self.scans, self.registrar.verifier.threshold)
            groups.join(self.confidences, is_guessed=self.guesses.poses is not None)
            if not (found := tears(groups, self.confidences) - self._tears):
                groups.is_symmetric = bool(self._tears)
                return groups
            self._tears |= found

    def _align(self, wanted: Iterable[Pair], levels: int | None) -> None:
        def align(pair: Pair) -> tuple[Estimate, Edge]:
            estimate = self.journal.known.get((*pair, levels)) or self._estimate(pair, levels)
            return estimate, Edge.measured(self.scans, *pair, np.eye(4) if estimate.pose is None else estimate.pose)

        pairs = sorted(pair for pair in set(map(_ordered, wanted)) if not self._crosses_a_tear(*pair))
        own = map_with_progress(align, self.processes.share(pairs), self.bar, "aligning pairs") if pairs else []
        for pair, found in zip(pairs, self.processes.gathered(own), strict=True):
            self.estimates[pair], self._edges[pair] = found
        self._exhausted.update(pairs if levels is None else ())

    def _estimate(self, pair: Pair, levels: int | None) -> Estimate:
        source, target = self.scans[pair[0]], self.scans[pair[1]]
        estimate = self.registrar.register(source, target, None, levels, self.guesses.prior(self.scans, *pair))
        # Scans of one group have already been cleared of being mirrored or scaled.
        if estimate.confidence >= SUCCESS and (levels is None or levels > _EASY):
            estimate = diagnosed(self.registrar, source, target, estimate, None)
        self.journal.add((*pair, levels), estimate)
        return replace(estimate, problem=None)


def _ordered(pair: Pair) -> Pair:
    return max(pair), min(pair)
