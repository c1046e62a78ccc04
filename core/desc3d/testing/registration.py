"""What refiners and verifiers must do. Each check takes a registry entry."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from desc3d import registry
from desc3d.geometry import Points, Refinement, Scan, make_pose, move
from desc3d.interfaces import LearnedVerifier, Problem, Status, Verification
from desc3d.pipelines import Pipeline, compose
from desc3d.pipelines.samples import landscape
from desc3d.registration.registrar import Registrar
from desc3d.testing.assertions import NotCheckedError, require

_RADIUS = 0.5


def _pair(pipeline: Pipeline, seed: int = 0) -> tuple[Scan, Scan, Points]:
    """Two disjoint samples of a landscape, or of two, and the true pose between their scans."""
    clouds = [landscape(each, 12_000) for each in (0, seed)]
    for side, cloud in enumerate(clouds):
        x, y, z = cloud.points.T
        shades = {"red": (1 + np.sin(3 * x)) / 2, "green": (1 + np.sin(3 * y)) / 2, "blue": np.cos(z) ** 2}
        normals = np.tile([0.0, 0.0, 1.0], (len(cloud), 1))
        clouds[side] = replace(cloud, fields=shades | {"intensity": shades["red"]}, normals=normals)
    source, target = (
        pipeline.scan(own.subset(np.arange(side, len(own), 2)), _RADIUS) for side, own in enumerate(clouds)
    )
    return source, target, source.pose_between_scans(target, np.eye(4))


def _hosting(entry: registry.Entry) -> Pipeline:
    pipeline = compose(f"default+{entry.name}")
    component: Any = entry.load()
    if component.tiny and not isinstance(getattr(pipeline, entry.kind), LearnedVerifier):
        setattr(pipeline, entry.kind, component(component.Config(**component.tiny)))
    return pipeline


def refinement(entry: registry.Entry) -> None:
    """A rigid pose for each that it is given, no further from the truth; also where the scans do not meet."""
    pipeline = _hosting(entry)
    source, target, truth = _pair(pipeline)
    near = make_pose(Rotation.from_rotvec([0.01, -0.01, 0.01]).as_matrix(), np.array([0.04, 0, 0.04])) @ truth
    poses = np.stack([near, make_pose(None, np.full(3, 100.0))])
    given, refiner = poses.copy(), pipeline.refiner

    def error(pose: Points) -> float:
        return float(np.linalg.norm(move(source.points, pose) - move(source.points, truth), axis=1).mean())

    for found in refiner.refine(source, target, poses), refiner.refine_coarsely(source, target, poses, 300, 6):
        require(isinstance(found, Refinement), "it must return a Refinement")
        require(np.array_equal(poses, given), "it changed the poses that it was given")
        shapes = found.poses.shape, found.residuals.shape, found.information.shape
        require(shapes == ((2, 4, 4), (2,), (2, 6, 6)), f"for two poses, its arrays have the shapes {shapes}")
        require(
            all(np.isfinite(x).all() for x in (found.poses, found.residuals, found.information)), "it is not finite"
        )
        rotations = found.poses[:, :3, :3]
        require(np.allclose(rotations @ rotations.mT, np.eye(3), atol=1e-5), "its poses are not rigid")
        before, after = error(near), error(found.poses[0])
        require(after < 1.01 * before, f"it moved a pose from {before:.3f} radii off the truth to {after:.3f}")


class _Checking(Registrar):
    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        found = super().verify(problem, candidates)
        require(isinstance(found, Verification), "it must return a Verification")
        require(
            np.shape(found.confidences) == (len(found.candidates),), "it must give one confidence for each candidate"
        )
        require(np.all((found.confidences >= 0) & (found.confidences <= 1)), "its confidences must be in [0, 1]")
        require(found.status in Status, f"its status must be one of: {', '.join(Status)}")
        return found


def verification(entry: registry.Entry) -> None:
    """Confidences in [0, 1], the same each time, and higher for two scans of one scene than for unrelated ones."""
    pipeline = _hosting(entry)
    registrar = _Checking(pipeline, keypoints=800)
    if not registrar.can_use(pipeline.verifier):
        raise NotCheckedError("it is not fitted")
    related, again, unrelated = (registrar.register(*_pair(pipeline, seed)[:2]).confidence for seed in (0, 0, 2))
    require(related == again, "the same seed gives another confidence")
    require(related > unrelated, f"it gives a right pose {related:.2f}, and unrelated scans {unrelated:.2f}")
    require(unrelated < pipeline.verifier.threshold, f"it trusts a pose between unrelated scans, at {unrelated:.2f}")
