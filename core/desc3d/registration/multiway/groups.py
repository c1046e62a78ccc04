"""Growing groups of scans that share a frame, from pairwise poses of which some are false."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from desc3d.geometry import Indices, Points, Scan, coarse_surface, inverse
from desc3d.geometry.free_space import count_violations
from desc3d.interfaces import SUCCESS
from desc3d.registration.multiway.evidence import Evidence
from desc3d.registration.multiway.pose_graph import Edge, residuals

# In support radii: edges that differ by less speak for the same pose.
AGREE = 1.0
# Edges below this confidence lend no support.
_LEAST_CONFIDENCE = 0.2
# A false merge misplaces all of the smaller group, so it must be less likely by as many times, up to this.
_MOST_MISPLACED = 8
_NEIGHBOURS = 48
# Support is minus the log of the chance that all edges are wrong. If every point violates free space, this much is
# outweighed.
_VIOLATION_COST = 60
# What a few other edges may be expected to lend a right one, however weak it is.
_GOOD_SUPPORT = 5.0
_IN_VIEW = 300
# Scans that follow each other are merged as early as others with this much more support.
_FOR_ORDER = 4.0
# Only this many scans on each side can refute them. Further ones have drifted, and would refute a right edge too.
_AROUND = 4


@dataclass(frozen=True, eq=False)
class Proposal:
    """The first of the `edges` brings the group `moving` into the frame of the group `fixed`. The others agree."""

    moving: int
    fixed: int
    edges: list[Edge]
    support: float
    confidence: float
    priority: float


class Groups:
    """Each scan has a group's `label`, and a pose from its own units into that group's frame.

    `merge_edges` are the edges that the groups were merged by. `path_confidence[i, j]` is that of the least confident
    merge on the path from one scan to the other. A merge takes the confidence `threshold`, as a pair's success does.
    If it `is_symmetric`, some merges were refused because the scene's views fit in several places.
    """

    def __init__(self, scans: Sequence[Scan], threshold: float = SUCCESS) -> None:
        self.scans, self.threshold = scans, threshold
        self.labels = np.arange(len(scans))
        self.poses = np.tile(np.eye(4), (len(scans), 1, 1))
        self.merge_edges: list[Edge] = []
        self.is_symmetric = False
        self.path_confidence = np.eye(len(scans))
        self._evidence = Evidence({}, threshold)
        self._screened = np.empty((0, 2), int)
        self._radii = np.array([scan.derived(_bounding_radius, _bounding_radius) for scan in scans])

    def members(self, label: int) -> Indices:
        return np.flatnonzero(self.labels == label)

    def by_size(self) -> list[Indices]:
        """Each group's scans, the largest group first."""
        return sorted(map(self.members, np.unique(self.labels)), key=lambda rows: (-len(rows), rows[0]))

    def between(self, source: int, target: int) -> Points:
        return np.asarray(inverse(self.poses[target]) @ self.poses[source])

    def near(self, sources: Indices, targets: Indices, poses: Points) -> Iterator[tuple[int, int]]:
        """The pairs that may overlap under these poses, up to a limit for each source."""
        centres = poses[:, :3, 3]
        gaps, rows = KDTree(centres[targets]).query(centres[sources], range(1, min(_NEIGHBOURS, len(targets)) + 1))
        close = gaps < self._radii[sources, None] + self._radii[targets[rows]]
        return ((int(sources[i]), int(targets[rows[i, k]])) for i, k in np.argwhere(close))

    def join(
        self, confidences: Mapping[Edge, float], is_guessed: bool = False, screened: Iterable[tuple[int, int]] = ()
    ) -> None:
        """Merge groups, the best supported pose first, unless it puts surfaces where a sensor saw none.

        The `screened` pairs have no edge, but the edges were picked from among them.
        """
        across, self._evidence = defaultdict(list), Evidence(confidences, self.threshold, is_guessed)
        self._screened = np.array(list(screened), int).reshape(-1, 2)
        for edge in confidences:
            if (key := self._key(edge))[0] != key[1]:
                across[key].append(edge)
        queues = {key: self._proposals(edges) for key, edges in across.items()}
        while queues := {key: queue for key, queue in queues.items() if queue}:
            best = max(queues.values(), key=lambda queue: queue[0].priority).pop(0)
            poses = self.under(best.edges[0])
            if _VIOLATION_COST * self._violation(best.edges, poses) > best.support:
                continue
            self._merge(best, poses)
            stale = [key for key in across if {best.moving, best.fixed} & set(key)]
            edges = [edge for key in stale for edge in across.pop(key)]
            for key in stale:
                queues.pop(key, None)
            for edge in edges:
                if (key := self._key(edge))[0] != key[1]:
                    across[key].append(edge)
            queues |= {key: self._proposals(across[key]) for key in across if best.fixed in key}

    def is_plausible(self, edge: Edge, alike: int) -> bool:
        """Whether a merge by this edge could outweigh its free-space violation, if so many more like it agreed."""
        support = (1 + alike) * self._evidence.support([edge])
        return _VIOLATION_COST * self._violation([edge], self.under(edge)) < max(support, _GOOD_SUPPORT)

    def _merge(self, proposal: Proposal, poses: Points) -> None:
        moving, fixed, first = self.members(proposal.moving), self.members(proposal.fixed), proposal.edges[0]
        ways = np.minimum.outer(self.path_confidence[moving, first.source], self.path_confidence[first.target, fixed])
        ways = ways.clip(max=proposal.confidence)
        self.path_confidence[np.ix_(moving, fixed)], self.path_confidence[np.ix_(fixed, moving)] = ways, ways.T
        self.poses, self.labels[moving] = poses, proposal.fixed
        self.merge_edges += proposal.edges

    def _key(self, edge: Edge) -> tuple[int, int]:
        low, high = sorted(self.labels[[edge.source, edge.target]].tolist())
        return low, high

    def under(self, edge: Edge) -> Points:
        """The poses if an edge between two groups is right. Its source's group moves."""
        poses, rows = self.poses.copy(), self.members(self.labels[edge.source])
        poses[rows] = self.poses[edge.target] @ edge.pose @ inverse(self.poses[edge.source]) @ poses[rows]
        return poses

    def _proposals(self, edges: list[Edge]) -> list[Proposal]:
        """The different poses that the edges between two groups speak for, if well enough, the best first."""
        evidence, confidences = self._evidence, self._evidence.confidences
        left, found = (
            sorted((edge for edge in edges if confidences[edge] > _LEAST_CONFIDENCE), key=lambda x: -confidences[x]),
            [],
        )
        while left and confidences[left[0]] >= SUCCESS:
            first = left[0]
            moving, fixed = self.labels[[first.source, first.target]].tolist()
            agree = residuals(left, self.under(first)) < AGREE if len(left) > 1 else [True]
            agreeing = [edge for edge, same in zip(left, agree, strict=True) if same]
            left = [edge for edge, same in zip(left, agree, strict=True) if not same]
            support, follows = evidence.support(agreeing), any(map(evidence.follows, agreeing))
            screened = int((np.sort(self.labels[self._screened]) == self._key(first)).all(1).sum())
            confidence = 1 - evidence.chances(len(edges), screened, follows) * math.exp(-support)
            misplaced = 1 if follows else min(*(len(self.members(own)) for own in (moving, fixed)), _MOST_MISPLACED)
            if misplaced * (1 - confidence) < 1 - self.threshold:
                found.append(Proposal(moving, fixed, agreeing, support, confidence, support + _FOR_ORDER * follows))
        return sorted(found, key=lambda proposal: -proposal.priority)

    def _violation(self, edges: list[Edge], poses: Points) -> float:
        """Of what each group sees of the other, the share that violates free space: from both sides, if in doubt.

        Only the first edge's pair is left out, since the verifier has judged it. If every agreeing edge's pair were,
        the share would be that of the worst pairs, and would rise with the evidence for the merge.
        """
        verified = {edges[0].source, edges[0].target}
        sides = sorted(map(self.members, self.labels[[edges[0].source, edges[0].target]]), key=len)
        if in_order := next(filter(self._evidence.follows, edges), None):
            sides = [rows[np.argsort(abs(rows - in_order.source), kind="stable")[:_AROUND]] for rows in sides]
        inside, seen = 0.0, float(_IN_VIEW)
        for pair in self.near(sides[0], sides[1], poses):
            for own, other in () if set(pair) == verified else (pair, pair[::-1]):
                pose = inverse(poses[own]) @ poses[other]
                before, behind, in_view = count_violations(self.scans[other], self.scans[own], pose[None])[0]
                inside, seen = (
                    inside + (before if own in self._evidence.trusted_free_space else min(before, behind)),
                    seen + in_view,
                )
        return inside / seen


def _bounding_radius(scan: Scan) -> float:
    return float(np.quantile(np.linalg.norm(coarse_surface(scan).points, axis=1), 0.95))
