"""An instance's final pose and figures, from the part of the model that the scene shows."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from desc3d.geometry import (
    COARSE_VOXEL,
    Cloud,
    Points,
    Scan,
    count_in_view,
    diameter_of,
    model_surface,
    move,
    pose_distances,
    scene_surface,
)
from desc3d.geometry.model_views import supporting_rows
from desc3d.interfaces import Guess, Prior, Status
from desc3d.pipelines import Pipeline
from desc3d.registration.estimate import Estimate
from desc3d.registration.final_fit import fitted
from desc3d.registration.registrar import Registrar
from desc3d.registration.result import Registration, as_registration

# A fit that moves further than this from the pose that was verified, in support radii, has slid along a bare face.
_MOST_SHIFT = 0.15
# What is known of the motions that the visible surface leaves free: nothing of a spin, and a shift to about this.
_FREE_ANGLE, _FREE_SHIFT = math.pi, 0.25


def refined_instance(registrar: Registrar, model: Scan, scene: Scan, pose: Points, confidence: float) -> Registration:
    """Hidden faces and clutter are left out first, since the refiner would pull them together."""
    surface = model_surface(model)
    shown = surface.points[supporting_rows(surface, scene_surface(scene).surface, pose) >= 0]
    near = _points_around(scene, pose[:3, 3], diameter_of(model))
    on_model = KDTree(move(shown, pose)).query(near, distance_upper_bound=1.3 * COARSE_VOXEL)[0] < np.inf
    source, target = (
        Scan(Cloud(scan.to_cloud(points)), scene.radius, 0.0)
        for scan, points in ((model, shown), (scene, near[on_model]))
    )
    start = source.pose_between_scans(target, model.pose_between_clouds(scene, pose))
    refined = registrar.refiner.refine(source, target, start[None]).poses
    start = refined[0] if pose_distances(refined, start, source.points)[0] < _MOST_SHIFT else start
    problem = registrar.problem(source, target, Prior(Guess(start, _FREE_ANGLE, _FREE_SHIFT, np.zeros((1, 3)))))
    estimate = fitted(Estimate(start, confidence, Status.ALIGNED, "", problem, held=1), registrar.refiner)
    assert estimate.pose is not None
    whole = model.pose_between_scans(target, source.pose_between_clouds(target, estimate.pose))
    counts = count_in_view(model, scene, pose[None], probes=len(surface.points))
    visible = float(counts.supported[0] / counts.in_view[0].clip(1))
    return replace(as_registration(model, target, replace(estimate, pose=whole)), reason="", visible=visible)


def scan_around(pipeline: Pipeline, scene: Scan, centre: Points, radius: float) -> Scan:
    """The scene within a ball of its own units."""
    points = scene.to_cloud(_points_around(scene, centre, radius))
    return pipeline.scan(Cloud(points, scene.cloud.name, viewpoint=scene.cloud.viewpoint), scene.radius)


def _points_around(scan: Scan, centre: Points, radius: float) -> Points:
    near = scan.grid.within(centre[None].astype(np.float32), radius)
    return np.asarray(scan.points[near.index[: near.counts[0]]])
