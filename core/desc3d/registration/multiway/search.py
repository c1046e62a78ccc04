"""Aligning the pairs that are worth it, until the scans are one group or nothing likely is left."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
from rich.progress import Progress

from desc3d.geometry import Floats, Indices, Scan, inverse
from desc3d.geometry.icp import share_among_threads
from desc3d.geometry.overlap import count_overlapping
from desc3d.interfaces import Verdict
from desc3d.pipelines.arguments import seeded
from desc3d.progress import map_with_progress
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.pose_graph import Edge
from desc3d.registration.multiway.ranking import similarity
from desc3d.registration.pairwise import Looker

Pair = tuple[int, int]

# Each scan is tried against this many that look most like it, with this many of the solver's looks.
_LIKEST, _QUICK = 6, 2
# Then, in rounds, each group but the largest against the rest: how many pairs, and how many looks. None means all.
_ROUNDS = ((10, _QUICK), (14, _QUICK), (3, None), (20, _QUICK), (3, None), (4, None))
# After each, its surest few links to other groups are followed up, by the few pairs that they would make overlap most.
_LEADS, _FOLLOWED, _FAINTEST, _CONTACT = 3, 3, 0.05, 100
# Beside the resemblance: what an earlier confidence of 1 adds to a pair's promise, and being neighbours in order.
_HOPE, _IN_ORDER = 1.0, 0.1


class Search:
    """`verdicts` holds the latest one of each (source, target) that was tried. The source is the later scan."""

    def __init__(self, scans: Sequence[Scan], looker: Looker, bar: Progress) -> None:
        self.scans, self.looker, self.bar = scans, looker, bar
        self.verdicts: dict[Pair, Verdict] = {}
        self._edges: dict[Pair, Edge] = {}
        self._exhausted: set[Pair] = set()
        self._followed: set[Edge] = set()

    @property
    def confidences(self) -> dict[Edge, float]:
        return {edge: self.verdicts[pair].confidence for pair, edge in self._edges.items()}

    def run(self) -> Groups:
        count = len(self.scans)
        promise = similarity(map_with_progress(self._describe, self.scans, self.bar, "describing"))
        np.fill_diagonal(promise, -np.inf)
        likest = np.argsort(-promise, 1, kind="stable")[:, : min(_LIKEST, count - 1)].tolist()
        alike = [(own, other) for own, others in enumerate(likest) for other in others]
        groups = self._try([*pairwise(range(count)), *alike], _QUICK)
        promise += _IN_ORDER * (np.eye(count, k=1) + np.eye(count, k=-1))
        for most, looks in _ROUNDS:
            hopes = promise.copy()
            for (source, target), verdict in self.verdicts.items():
                done = looks is not None or (source, target) in self._exhausted
                hopes[[source, target], [target, source]] += -np.inf if done else _HOPE * verdict.confidence
            hopes[groups.labels[:, None] == groups.labels] = -np.inf
            pairs: list[Pair] = []
            for rows in groups.by_size()[1:]:
                own = hopes[rows]
                # A large group has more places where it may connect.
                best = np.argsort(-own, None, kind="stable")[
                    : min(int(most * len(rows) ** 0.4), np.isfinite(own).sum())
                ]
                pairs += zip(rows[best // count].tolist(), (best % count).tolist(), strict=True)
            groups = self._try(pairs, looks) if pairs else groups
            if pairs := [pair for rows in groups.by_size()[1:] for pair in self._follow_ups(groups, rows)]:
                groups = self._try(pairs, None)
        return groups

    def _follow_ups(self, groups: Groups, rows: Indices) -> Iterator[Pair]:
        """A link that is too weak alone shows which other pairs would bear it out."""
        label, confidences = groups.labels[rows[0]], self.confidences
        weak = [
            edge
            for edge, confidence in confidences.items()
            if confidence > _FAINTEST
            and edge not in self._followed
            and (groups.labels[[edge.source, edge.target]] == label).sum() == 1
        ]
        for edge in sorted(weak, key=lambda edge: -confidences[edge])[: min(_LEADS, len(rows))]:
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
        share_among_threads(scan)
        looks = islice(self.looker.looks(scan, scan), _QUICK)
        return max((look.target.descriptors for look in looks), key=len)

    def _try(self, wanted: Iterable[Pair], looks: int | None) -> Groups:
        """The groups after these pairs too. They are grown anew, so that new links can outvote an earlier merge."""

        def align(pair: Pair) -> tuple[Verdict, Edge]:
            source, target = self.scans[pair[0]], self.scans[pair[1]]
            seen = islice(self.looker.looks(source, target), looks)
            verdict = self.looker.pipeline.solver.align(source, target, seen, seeded(self.looker.seed))
            return replace(verdict, weighed=None), Edge.measured(self.scans, *pair, verdict.pose)

        pairs = sorted({(max(pair), min(pair)) for pair in wanted})
        for pair, found in zip(pairs, map_with_progress(align, pairs, self.bar, "aligning pairs"), strict=True):
            self.verdicts[pair], self._edges[pair] = found
        self._exhausted.update(pairs if looks is None else ())
        groups = Groups(self.scans)
        groups.join(self.confidences)
        return groups
