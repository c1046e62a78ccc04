"""RANSAC over triples of matches."""

import math

import numpy as np
from pydantic import Field

from desc3d.compute import kernel
from desc3d.geometry import Floats, Indices, Points, Vector, add, cross, dot, fit_pose, move, scaled, tangent
from desc3d.interfaces import Matches, Solver

_ROUND = 16384


class Ransac(Solver):
    """Fits a pose to triples whose sides are equally long in both scans, and keeps the best supported one."""

    class Config(Solver.Config):
        iterations: int = Field(1_000_000, ge=1, description="the most triples to draw")
        certainty: float = Field(0.9999, gt=0, lt=1, description="stop when a better pose is this unlikely")

    config: Config

    def solve(self, matches: Matches, tolerance: float, rng: np.random.Generator) -> Points | None:
        if len(matches) < 3:
            return None
        source, target = (np.ascontiguousarray(side.T, np.float32) for side in (matches.source, matches.target))
        best, score = np.eye(4), 0.0
        drawn, needed = 0, float(self.config.iterations)
        while drawn < needed:
            triples = rng.integers(len(matches), size=(min(_ROUND, self.config.iterations - drawn), 3))
            drawn += len(triples)
            pose = np.eye(4)
            if _best_of(source, target, triples, tolerance, score, pose) > score:
                best = _refit(pose, matches, tolerance)
                score = max(_score(source, target, each, tolerance) for each in (pose, best))
                # The score counts an inlier as less than one, which allows for triples too noisy to work.
                clean = min(score / len(matches), 0.999) ** 3
                needed = min(needed, math.log1p(-self.config.certainty) / math.log1p(-clean))
        return best if score > 0 else None


def _refit(pose: Points, matches: Matches, tolerance: float) -> Points:
    for _ in range(4):
        inliers = np.linalg.norm(move(matches.source, pose) - matches.target, axis=1) < tolerance
        if inliers.sum() >= 3:
            pose = fit_pose(matches.source[inliers], matches.target[inliers])
    return pose


@kernel
def _score(source: Floats, target: Floats, pose: Points, tolerance: float) -> float:
    """The sum over inliers of 1 - (residual / tolerance)^2."""
    m, limit, total = pose.astype(np.float32), np.float32(tolerance**2), np.float32(0)
    for i in range(source.shape[1]):
        x, y, z = source[0, i], source[1, i], source[2, i]
        dx = m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3] - target[0, i]
        dy = m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3] - target[1, i]
        dz = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3] - target[2, i]
        slack = limit - (dx * dx + dy * dy + dz * dz)
        total += slack if slack > 0 else np.float32(0)
    return float(total / limit)


@kernel
def _triangle(points: Floats, i: int, j: int, k: int) -> tuple[Vector, Vector, Vector]:
    """Its centroid, and its sides from i to j and from i to k."""
    corner = points[0, i], points[1, i], points[2, i]
    one = add((points[0, j], points[1, j], points[2, j]), corner, -1.0)
    other = add((points[0, k], points[1, k], points[2, k]), corner, -1.0)
    return add(corner, add(one, other, 1.0), 1 / 3), one, other


@kernel
def _differ(a: Vector, b: Vector, tolerance: float) -> bool:
    """Whether two sides have different lengths, or are too short to give a direction."""
    length = math.sqrt(dot(a, a))
    return abs(length - math.sqrt(dot(b, b))) > tolerance or length < 1.5 * tolerance


@kernel
def _axes(one: Vector, other: Vector) -> tuple[Vector, Vector, Vector]:
    x = scaled(one, 1 / math.sqrt(dot(one, one)))
    y = tangent(x, other)
    return x, y, cross(x, y)


@kernel
def _best_of(source: Floats, target: Floats, triples: Indices, tolerance: float, best: float, out: Points) -> float:
    """The highest score among the triples' poses, with that pose in `out`, if it is above `best`."""
    pose = np.eye(4)
    for draw in range(len(triples)):
        i, j, k = triples[draw, 0], triples[draw, 1], triples[draw, 2]
        here, a, b = _triangle(source, i, j, k)
        there, c, d = _triangle(target, i, j, k)
        if _differ(a, c, tolerance) or _differ(b, d, tolerance):
            continue
        if _differ(add(a, b, -1.0), add(c, d, -1.0), tolerance):
            continue
        (x, y, z), (u, v, w) = _axes(a, b), _axes(c, d)
        for row in range(3):
            turn = add(add(scaled(x, u[row]), y, v[row]), z, w[row])
            pose[row, 0], pose[row, 1], pose[row, 2] = turn
            pose[row, 3] = there[row] - dot(turn, here)
        score = _score(source, target, pose, tolerance)
        if score > best:
            best = score
            for cell in np.ndindex(3, 4):
                out[cell] = pose[cell]
    return best
