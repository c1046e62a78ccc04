"""Choosing the pairs that are worth aligning, until the scans are one group or nothing likely is left."""

from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise

import numpy as np

from desc3d.geometry import Indices, Points, inverse
from desc3d.geometry.overlap import count_overlapping
from desc3d.interfaces import SUCCESS
from desc3d.progress import map_with_progress
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.pairs import EASY, QUICK, Pairs, ordered
from desc3d.registration.multiway.pose_graph import Edge
from desc3d.registration.multiway.ranking import similarity
from desc3d.registration.multiway.screening import Pair, merits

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
    def __init__(self, pairs: Pairs) -> None:
        self.pairs, self.scans = pairs, pairs.scans
        self._followed: set[tuple[Edge, int | None]] = set()

    def run(self) -> Groups:
        count, is_guessed = len(self.scans), self.pairs.guesses.poses is not None
        described = map_with_progress(self.pairs.descriptors, self.scans, self.pairs.bar, "describing")
        affinity = self.pairs.guesses.affinity(self.scans) if is_guessed else similarity(described)
        np.fill_diagonal(affinity, -np.inf)
        most_similar = np.argsort(-affinity, 1, kind="stable")[:, : min(_MOST_SIMILAR, count - 1)].tolist()
        alike = [(own, other) for own, others in enumerate(most_similar) for other in others]
        groups = self.pairs.grouped([pair for pair in pairwise(range(count)) if affinity[pair] > -np.inf], QUICK)
        alike = [pair for pair in alike if affinity[pair] > -np.inf and ordered(pair) not in self.pairs.estimates]
        # Inside a group, a pair can only close a loop or outvote a merge, and its scans are cleared already.
        inside = {pair for pair in alike if groups.labels[pair[0]] == groups.labels[pair[1]]}
        self.pairs.align(inside, 0 if is_guessed else EASY, diagnose=False)
        groups = self.pairs.grouped(set(alike) - inside, EASY)
        return self._connect(groups, affinity + _IN_ORDER * (np.eye(count, k=1) + np.eye(count, k=-1)))

    def _connect(self, groups: Groups, affinity: Points) -> Groups:
        """Rounds of likely pairs between the groups. The time to give up grows with the scans as the rest does."""
        fruitless, fewest = 0, len(self.scans)
        while left := groups.by_size()[1:]:
            fruitless, fewest = (0, len(left)) if len(left) < fewest else (fruitless + 1, fewest)
            if fruitless >= np.clip(len(self.scans) // (_SCANS_PER_ROUND * len(left) ** 0.5), 1, _MOST_ROUNDS):
                break
            self.pairs.screen({pair for rows in left for pair in self._unscreened(groups, rows, affinity)})
            for most, levels in (_TRIED_QUICKLY, QUICK), (_TRIED_FULLY, None):
                for choose in partial(self._promising, most=most), self._follow_ups:
                    if chosen := [pair for rows in groups.by_size()[1:] for pair in choose(groups, rows, levels)]:
                        groups = self.pairs.grouped(chosen, levels, diagnose=False)
                if len(groups.by_size()) <= len(left):  # the merged groups rank their pairs better
                    break
        return groups

    def _unscreened(self, groups: Groups, rows: Indices, affinity: Points) -> Iterator[Pair]:
        """The pairs between a group and the rest that look most alike."""
        own = np.where(groups.labels == groups.labels[rows[0]], -np.inf, affinity[rows])
        places, others = np.divmod(np.argsort(-own, None, kind="stable")[: np.isfinite(own).sum()], own.shape[1])
        pairs = (ordered((int(rows[place]), int(other))) for place, other in zip(places, others, strict=True))
        return islice(
            (pair for pair in pairs if pair not in self.pairs.screened),
            int(np.clip(_SCREENED * len(rows), *_SCREENED_IN_ALL)),
        )

    def _promising(self, groups: Groups, rows: Indices, levels: int | None, most: int) -> list[Pair]:
        """The screened pairs between a group and the rest that have not been tried so, the best first."""
        members = set(rows.tolist())
        fresh = {
            pair: hypotheses
            for pair, hypotheses in self.pairs.screened.items()
            if (pair[0] in members) != (pair[1] in members) and self.pairs.is_fresh(pair, levels)
        }
        priorities = merits(groups, fresh)
        for edge, confidence in self._weak_edges(groups, rows).items():
            if (pair := (edge.source, edge.target)) in fresh:
                priorities[pair] = priorities.get(pair, fresh[pair].merit) + _FOR_CONFIDENCE * confidence
        return sorted(priorities, key=lambda pair: -priorities[pair])[:most]

    def _weak_edges(self, groups: Groups, rows: Indices) -> dict[Edge, float]:
        """Those from a group to the rest that may be right, with their confidences."""
        label = groups.labels[rows[0]]
        return {
            edge: confidence
            for edge, confidence in self.pairs.confidences.items()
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
            fresh = [
                pair for pair, count in contacts.items() if count >= _CONTACT and self.pairs.is_fresh(pair, levels)
            ]
            yield from sorted(fresh, key=lambda pair: -contacts[pair])[:_FOLLOWED]
