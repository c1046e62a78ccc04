"""How much the edges of one project say, beside what its own right edges look like."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from desc3d.registration.multiway.pose_graph import Edge

# An edge's support is at most this, and this more if one scan lies wholly on the other. So several outvote one.
_MOST_SUPPORT, _FOR_OVERLAP = 2.5, 10.0
# Edges from this confidence show how much ghosting there is where a pose is right, with this sensor and in this scene.
_SURE, _LITTLE_GHOSTING = 0.99, 0.005
# Right edges stay within this many times that share. Look-alike places fit less cleanly.
_LEEWAY = 2.5
# Over this range of curved overlap, ghosting stops counting against an edge: it is a thin part's other face.
_CURVED = 0.05, 0.1
# A scan's free space is believed if right poses put under this share of the points in view into it.
_CLEAR = 0.03
# Pairs are picked for looking alike, so each try is a chance of this many. A scan that follows another has few.
_PER_TRY, _PER_SCREENED, _IN_ORDER_CHANCES = 2.0, 0.5, 4.0
# The scans are in the order of their capture if this share of those next to each other align.
_IN_ORDER = 0.4
# Consecutive scans that overlap by less than this share of the median are taken for a break in the sequence.
_USUAL_OVERLAP = 2 / 3


class Evidence:
    """Support is minus the log of the chance that all of some edges are wrong.

    If the poses were guessed, only pairs that should overlap were tried, and their number adds no doubt.
    """

    def __init__(self, confidences: Mapping[Edge, float], threshold: float, is_guessed: bool = False) -> None:
        self.confidences, self.is_guessed = confidences, is_guessed
        own = defaultdict(list)
        for edge in (sure := [edge for edge, confidence in confidences.items() if confidence >= _SURE]):
            own[edge.source].append(_ghosting([edge]))
            own[edge.target].append(_ghosting([edge]))
        self._usual = float(np.median([_ghosting([edge]) for edge in sure])) if sure else math.inf
        # A scan of another sensor or place has its own: that of its cleanest edge, if it has several.
        self._own = {scan: min(shares) for scan, shares in own.items() if len(shares) > 2}
        seen = defaultdict(list)
        for edge in sure:
            seen[edge.source].append(edge.violations[0])
            seen[edge.target].append(edge.violations[1])
        sums = {scan: np.sum(counts, 0) for scan, counts in seen.items()}
        # A flat scan's sensor may have been put behind it. Partners that lie only behind it rule that out.
        self.trusted_free_space = {
            scan for scan, (before, behind, in_view) in sums.items() if before < min(behind / 3, _CLEAR * in_view)
        }
        successes = [confidence >= threshold for edge, confidence in confidences.items() if _is_consecutive(edge)]
        self.is_ordered = len(successes) > 2 and bool(np.mean(successes) >= _IN_ORDER)
        overlaps = [
            x.overlap for x, confidence in confidences.items() if _is_consecutive(x) and confidence >= threshold
        ]
        self._least_overlap = _USUAL_OVERLAP * float(np.median(overlaps or [0]))
        # A long, unbroken order is less likely to break at any one place.
        break_odds = (successes.count(False) + 1) / (successes.count(True) + 1)
        self._in_order_chances = float(np.clip(10 * _IN_ORDER_CHANCES * break_odds, 1, _IN_ORDER_CHANCES))

    def support(self, edges: Sequence[Edge]) -> float:
        """Of edges that agree on a pose, the best first. A scan that misleads one edge misleads the next alike."""
        total, uses = 0.0, Counter[int]()
        for edge in edges:
            p_wrong = max(1 - self.confidences[edge], math.exp(-_MOST_SUPPORT - _FOR_OVERLAP * edge.overlap))
            uses.update((edge.source, edge.target))
            total -= math.log(p_wrong) / (uses[edge.source] * uses[edge.target])
        ends = [self._own.get(end, 0.0) for edge in edges for end in (edge.source, edge.target)]
        usual = max(self._usual, float(np.mean(np.reshape(ends, (-1, 2)).max(1))))
        clean = min(_LEEWAY * (usual + _LITTLE_GHOSTING) / (_ghosting(edges) + _LITTLE_GHOSTING), 1.0) ** 2
        return total * float(np.interp(max(edge.curved_overlap for edge in edges), _CURVED, (clean, 1)))

    def chances(self, tried: int, screened: int, follows: bool) -> float:
        """How many times likelier a false merge is than its edges say, after so many pairs were tried or screened."""
        chances = 1.0 if self.is_guessed else _PER_TRY * tried + _PER_SCREENED * screened
        return min(chances, self._in_order_chances) if follows else chances

    def follows(self, edge: Edge) -> bool:
        """Whether its scans are consecutive, with a usual overlap, so that it was not picked from among many tries."""
        is_usual = edge.overlap >= self._least_overlap or edge.curved_overlap >= _CURVED[1]
        return self.is_ordered and _is_consecutive(edge) and is_usual


def _ghosting(edges: Sequence[Edge]) -> float:
    return sum(edge.ghosting[0] for edge in edges) / (sum(edge.ghosting[1] for edge in edges) + 1)


def _is_consecutive(edge: Edge) -> bool:
    return abs(edge.source - edge.target) == 1
