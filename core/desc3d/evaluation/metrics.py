"""The benchmarks' measures of matches and poses, and the table that sums them up."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from desc3d.geometry import Points, move, pose_error
from desc3d.interfaces import Pair

Row = dict[str, float | None]


@dataclass(frozen=True)
class Outcome:
    """One pair. `right` and `claimed` are None where its pose does not count or was not sought.

    `seconds` is the time to describe both scans, match them and, if it was sought, find the pose.
    """

    target: int
    source: int
    inlier_ratio: float | None = None
    right: bool | None = None
    claimed: bool | None = None
    repeatability: float | None = None
    seconds: float | None = field(default=None, compare=False)
    confidence: float | None = None
    degrees: float | None = None  # the error of the pose
    distance: float | None = None  # likewise, at the source's centroid


def inlier_ratio(source: Points, target: Points, pose: Points, distance: float) -> float:
    """The share of matched (M, 3) points that the true pose brings within `distance`; 0 with no matches."""
    return float((np.linalg.norm(move(source, pose) - target, axis=1) < distance).sum() / max(len(source), 1))


def repeatability(moved: Points, keypoints: Points, surface: Any, distance: float) -> float:
    """Of the `moved` keypoints that land on the other scan, a `KDTree`, the share that is near its keypoints."""
    shared = moved[np.isfinite(surface.query(moved, distance_upper_bound=distance)[0])]
    found = np.isfinite(KDTree(keypoints).query(shared, distance_upper_bound=distance)[0])
    return float(found.sum() / max(len(shared), 1))


def pose_counts(pair: Pair) -> bool:
    """3DMatch leaves consecutive fragments out of registration recall."""
    return pair.information is None or abs(pair.source - pair.target) > 1


def pose_is_right(estimate: Points, pair: Pair, source: Points) -> bool:
    """By 3DMatch's rule if the pair has an information matrix; else within 5 degrees and 10 point spacings."""
    if pair.information is None:
        angle, distance = pose_error(estimate, pair.pose, source.mean(0))
        return angle < 5 and distance < 10 * point_spacing(source)
    difference = np.linalg.inv(pair.pose) @ estimate
    error = np.append(difference[:3, 3], Rotation.from_matrix(difference[:3, :3]).as_quat(canonical=True)[:3])
    scale = pair.information[0, 0]
    return bool(scale > 0 and error @ pair.information @ error <= 0.04 * scale)


def point_spacing(points: Points) -> float:
    """The median distance to the second-nearest point, which is about the voxel of a downsampled scan."""
    probes = points[:: math.ceil(len(points) / 1000)]
    return float(np.median(KDTree(points, balanced_tree=False).query(probes, 3)[0][:, 2]))


@dataclass(frozen=True)
class Report:
    """Every pair's outcome, by scene."""

    scenes: dict[str, list[Outcome]]

    def summary(self) -> dict[str, Any]:
        """Figures in percent: for each scene, their `mean` (the published kind), and all pairs `pooled`.

        `seconds` and `mean_seconds` are no shares, but a pair's median and mean time. `degrees` and `distance` are the
        median errors of the right poses.
        """
        rows = {name: _summarise(outcomes) for name, outcomes in self.scenes.items()}
        pooled = _summarise([outcome for outcomes in self.scenes.values() for outcome in outcomes])
        mean = {key: _mean(row[key] for row in rows.values()) for key in pooled} | {"pairs": pooled["pairs"]}
        return {"scenes": rows, "mean": mean, "pooled": pooled, "curve": self.curve()}

    def curve(self) -> dict[str, float]:
        """Feature-match recall, as a mean over scenes, at each inlier-ratio threshold from 0.01 to 0.2."""
        ratios = [np.array([each.inlier_ratio for each in outcomes], float) for outcomes in self.scenes.values()]
        if any(np.isnan(own).any() for own in ratios):
            return {}
        return {f"{t:.2f}": float(100 * np.mean([(own > t).mean() for own in ratios])) for t in np.arange(1, 21) / 100}


def _summarise(outcomes: Sequence[Outcome]) -> Row:
    ratios = [each.inlier_ratio for each in outcomes if each.inlier_ratio is not None]
    shares = {
        "feature_match_recall": _mean(ratio > 0.05 for ratio in ratios),
        "feature_match_recall_0.2": _mean(ratio > 0.2 for ratio in ratios),
        "inlier_ratio": _mean(ratios),
        "repeatability": _mean(each.repeatability for each in outcomes),
        "registration_recall": _mean(each.right for each in outcomes),
        "claims_right": _mean(each.right for each in outcomes if each.claimed),
        "right_claimed": _mean(each.claimed for each in outcomes if each.right),
    }
    measures = {
        "degrees": _median(each.degrees for each in outcomes if each.right),
        "distance": _median(each.distance for each in outcomes if each.right),
        "seconds": _median(each.seconds for each in outcomes),
        "mean_seconds": _mean(each.seconds for each in outcomes),
    }
    percents = {key: None if x is None else 100 * x for key, x in shares.items()}
    return {"pairs": len(outcomes)} | percents | measures


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.median(known)) if known else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
