"""The poses that are still in the running, and what is known of each."""

from dataclasses import dataclass, replace

import numpy as np

from desc3d.geometry import Fit, Indices, Points, Scan, coarse_surface, free_space_violation, settle
from desc3d_plugins.solvers.cascade.evidence import HOVERS, IN_FRONT, TOUCHES, contacts, evidence
from desc3d_plugins.solvers.cascade.likeness import Likeness
from desc3d_plugins.solvers.consensus import distinct

# In support radii: poses nearer than this are one.
SAME = 0.4
# How much a conflict counts against a pose, beside the log of its matches, when only some can be kept.
_CONFLICT = 0.4
_LEADING = 10


@dataclass(frozen=True)
class Candidates:
    """H settled poses, their (2, H, kinds) `contacts`, and (H, columns) of `likeness` summed over `looks`."""

    source: Scan
    target: Scan
    fit: Fit
    contacts: Points
    likeness: Points
    looks: tuple[Likeness, ...]
    sighted: bool

    @classmethod
    def settled(
        cls, source: Scan, target: Scan, poses: Points, looks: tuple[Likeness, ...], sighted: bool
    ) -> "Candidates":
        fit = settle(source, target, poses)
        if sighted:  # the leading ones converge fully, or two of them may be one pose that splits the odds
            for column, longer in zip(fit, settle(source, target, fit.poses[:_LEADING], 700, 15), strict=True):
                column[:_LEADING] = longer
        fit = fit.rows(distinct(fit.poses, coarse_surface(source).points, SAME))
        likeness = sum(look.of(fit.poses) for look in looks)
        return cls(
            source, target, fit, contacts(source, target, fit.poses, sighted), np.asarray(likeness), looks, sighted
        )

    def __len__(self) -> int:
        return len(self.fit.poses)

    @property
    def smaller(self) -> int:
        """0 if the source is the smaller scan, else 1."""
        return int(len(coarse_surface(self.target).points) < len(coarse_surface(self.source).points))

    def coverage(self, row: int) -> float:
        """The share of the smaller scan that a pose puts on the other."""
        smaller = (self.source, self.target)[self.smaller]
        return float(self.contacts[self.smaller, row, TOUCHES] / len(coarse_surface(smaller).points))

    def evidence(self) -> Points:
        return evidence(self.source, self.target, self.fit, self.contacts, self.likeness, self.sighted)

    def with_best_of(self, earlier: "Candidates", count: int) -> "Candidates":
        """These, and up to `count` other poses from before the latest look."""
        both = earlier.contacts.mean(0)
        conflicts = np.log((both[:, [IN_FRONT, HOVERS]] + 2) / (both[:, [TOUCHES]] + 5) + 0.01).sum(1)
        best = np.argsort(_CONFLICT * conflicts - np.log1p(earlier.likeness[:, 0]), kind="stable")[:count]
        rows = distinct(
            np.concatenate([self.fit.poses, earlier.fit.poses[best]]), coarse_surface(self.source).points, SAME
        )
        kept = best[rows[len(self) :] - len(self)]
        fit = earlier.fit.rows(kept)
        return replace(
            self,
            fit=Fit(*(np.concatenate(columns) for columns in zip(self.fit, fit, strict=True))),
            contacts=np.concatenate([self.contacts, earlier.contacts[:, kept]], 1),
            likeness=np.concatenate([self.likeness, earlier.likeness[kept] + self.looks[-1].of(fit.poses)]),
        )


def promising(source: Scan, target: Scan, poses: Points, support: Points, count: int) -> Indices:
    """The rows of the poses worth settling: the best supported, and then those that leave free space free."""
    merit = np.log(support) - 2 * _CONFLICT * np.log(free_space_violation(source, target, poses) + 0.01)
    merit[: count // 4] = np.inf  # in case a sensor is not where it seems
    return np.sort(np.argsort(-merit, kind="stable")[:count])
