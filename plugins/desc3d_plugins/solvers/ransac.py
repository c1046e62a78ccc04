"""RANSAC over triples of matches."""

import math

import numpy as np
from pydantic import Field

from desc3d.compute import empty, kernel, launch, on_host, zeros
from desc3d.geometry import Floats, Indices, Points, Vector, add, cross, dot, fit_pose, scaled, tangent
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
        best, score, device = np.eye(4), 0.0, matches.device
        drawn, needed = 0, float(self.config.iterations)
        while drawn < needed:
            triples = rng.integers(len(matches), size=(min(_ROUND, self.config.iterations - drawn), 3))
            drawn += len(triples)
            poses, scores = empty((len(triples), 3, 4), device=device), zeros((len(triples),), device=device)
            launch(_try, len(triples), source, target, triples, tolerance, poses, scores, grain=2048, device=device)
            if (found := float(scores[top := int(scores.argmax())])) > score:
                best = _refit(np.vstack([on_host(poses[top]), [0.0, 0, 0, 1]]), matches, tolerance)
                score = max(found, _score(source, target, best[:3].astype(np.float32), tolerance))
                # The score counts an inlier as less than one, which allows for triples too noisy to work.
                clean = min(score / len(matches), 0.999) ** 3
                needed = min(needed, math.log1p(-self.config.certainty) / math.log1p(-clean))
        return best if score > 0 else None


def _refit(pose: Points, matches: Matches, tolerance: float) -> Points:
    for _ in range(4):
        inliers = matches.residuals(pose) < tolerance
        if inliers.sum() >= 3:
            pose = fit_pose(matches.source[inliers], matches.target[inliers])
    return pose


@kernel
def _score(source: Floats, target: Floats, m: Floats, tolerance: float) -> float:
    """For a (3, 4) pose, the sum over inliers of 1 - (residual / tolerance)^2."""
    limit, total = np.float32(tolerance**2), np.float32(0)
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
def _try(
    first: int,
    last: int,
    source: Floats,
    target: Floats,
    triples: Indices,
    tolerance: float,
    poses: Floats,
    scores: Floats,
) -> None:
    """The pose and score of each triple that has the same shape in both scans."""
    for draw in range(first, last):
        i, j, k = triples[draw, 0], triples[draw, 1], triples[draw, 2]
        here, a, b = _triangle(source, i, j, k)
        there, c, d = _triangle(target, i, j, k)
        if _differ(a, c, tolerance) or _differ(b, d, tolerance):
            continue
        if _differ(add(a, b, -1.0), add(c, d, -1.0), tolerance):
            continue
        (x, y, z), (u, v, w) = _axes(a, b), _axes(c, d)
        pose = poses[draw]
        for row in range(3):
            rotation = add(add(scaled(x, u[row]), y, v[row]), z, w[row])
            pose[row, 0], pose[row, 1], pose[row, 2] = rotation
            pose[row, 3] = there[row] - dot(rotation, here)
        scores[draw] = _score(source, target, pose, tolerance)
