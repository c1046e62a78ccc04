"""`find`: the registration pipeline with point pair voting for its candidates, and any number of winners."""

import math
from functools import partial
from typing import Any

import numpy as np

from desc3d.errors import InputError
from desc3d.files import as_cloud
from desc3d.files.units import common_unit
from desc3d.geometry import Points, Refinement, Scan, count_in_view, diameter_of, model_surface
from desc3d.interfaces import Guess, Prior
from desc3d.pipelines import Device, Source, composed
from desc3d.pipelines.devices import on_best_device
from desc3d.registration.instances.preparation import prepared, shared_radius
from desc3d.registration.instances.refinement import refined_instance, scan_around
from desc3d.registration.instances.suppression import distinct_instances
from desc3d.registration.instances.voting import voted_poses
from desc3d.registration.registrar import Registrar
from desc3d.registration.result import Registration, in_own_units
from desc3d.threads import own_threads, parallel_map

# For a verifier of pairs: the share of a candidate that must be supported, how many are registered, and how far each
# may move, in radians and support radii.
_PROMISING, _MOST_REGISTERED, _WITHIN = 0.4, 40, (math.radians(15), 0.4)
_FEWEST_POINTS = 20


@own_threads()
@on_best_device
def find(model: Any, scene: Any, pipeline: Source = "default", device: Device = None) -> list[Registration]:
    """Find every instance of a rigid object in a whole, unsegmented scene. The object needs no training.

    What is worked out for the last 64 models and the last scene is kept, and used again if their points are the same.

    Args:
        model: A mesh or cloud of the object, whole or from one side: a path, an (N, 3) array or tensor, an Open3D or
            trimesh object, or a `Cloud`.
        scene: Likewise, in the same unit unless both state theirs.
        pipeline: A preset, shorthand, spec, model file or `Pipeline`, for its refiner and its verifier.
        device: "cpu", "cuda" or the like, for a verifier that reads descriptors.

    Returns:
        A successful `Registration` from the model to the scene for each instance, the most confident first, with its
        `visible` share. It is empty if there is none. A symmetric model gets one of its equivalent poses.

    Example:
        for instance in desc3d.find("model.ply", "scene.ply"):
            print(instance.confidence, instance.visible, instance.transform)
    """
    clouds = as_cloud(model, "the model"), as_cloud(scene, "the scene")
    registrar, unit = Registrar(composed(pipeline, device)), common_unit(cloud.header for cloud in reversed(clouds))
    ours, theirs = prepared(*clouds, unit)
    radius = shared_radius(ours, theirs)
    for viewpoint in theirs.viewpoints:
        scans = ours.scan(registrar.pipeline, radius), theirs.scan(registrar.pipeline, radius, viewpoint)
        if instances := _instances(registrar, *scans):
            return [in_own_units(each, clouds[0].header, clouds[1].header, unit) for each in instances]
    return []


def _instances(registrar: Registrar, model: Scan, scene: Scan) -> list[Registration]:
    if len(model_surface(model).points) < _FEWEST_POINTS:
        raise InputError(f"The points of {model.cloud.name} form no surface that could be found.")
    candidates = voted_poses(model, scene)
    poses, confidences = _verified(registrar, model, scene, candidates)
    rows = distinct_instances(model, scene, poses, confidences)
    refine = partial(refined_instance, registrar, model, scene)
    return parallel_map(lambda row: refine(poses[row], float(confidences[row])), list(rows))


def _verified(registrar: Registrar, model: Scan, scene: Scan, candidates: Refinement) -> tuple[Points, Points]:
    """The poses that reach the verifier's threshold, and their confidences."""
    verifier, poses = registrar.pipeline.verifier, candidates.poses
    if not len(poses):
        return poses, np.empty(0)
    if verifier.verifies_instances:
        confidences = verifier.verify_instances(model, scene, candidates)
        claimed = confidences >= verifier.instance_threshold
    else:
        counts = count_in_view(model, scene, poses, probes=400)
        merits = (counts.supported - counts.violating - counts.background) / counts.in_view.clip(1)
        poses, merits = poses[merits > _PROMISING], merits[merits > _PROMISING]
        poses = poses[distinct_instances(model, scene, poses, merits)[:_MOST_REGISTERED]]
        confidences = np.array([_as_a_pair(registrar, model, scene, pose) for pose in poses])
        claimed = confidences >= registrar.verifier.threshold
    return poses[claimed], confidences[claimed]


def _as_a_pair(registrar: Registrar, model: Scan, scene: Scan, pose: Points) -> float:
    """The confidence of registering the model near a pose, with only the scene's points that it could reach."""
    around = scan_around(registrar.pipeline, scene, pose[:3, 3], 0.7 * diameter_of(model))
    start = model.pose_between_scans(around, model.pose_between_clouds(scene, pose))
    prior = Prior(Guess(start, *_WITHIN, pivots=np.zeros((1, 3)), stated=False))
    return registrar.register(model, around, levels=1, prior=prior).confidence
