"""Models and scenes as scans of one support radius. Both are remembered by their content, to be used again."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from desc3d.errors import InputError
from desc3d.files import in_unit, usable
from desc3d.geometry import COARSE_VOXEL, Cloud, Points, Scan, voxel_for
from desc3d.geometry.oriented import diameter
from desc3d.geometry.voxels import capped
from desc3d.pipelines import Pipeline
from desc3d.pipelines.digests import digest
from desc3d.registration.instances.viewpoints import viewpoints

# A model is so many support radii wide, if the points of both clouds are close enough, and never fewer than the last.
_RADII, _FEWEST_RADII = 4.0, 1.0
# Radii are rounded to powers of this, so that models of about one size share a scene's scan.
_RATIO = 2 ** (1 / 3)
# The coarse voxel is at least the first share of the one that leaves the second share of a cloud's points.
_OF_SPACING, _KEPT = 0.62, 0.75
# A model's point is a stray if it lies so many times as far out as all but a hundredth do.
_STRAY = 1.5
_MODELS_KEPT, _SCENES_KEPT, _SCANS_KEPT = 64, 1, 6
_FEWEST_POINTS = 50


class _Recent[Value]:
    """The values that were last asked for, up to a count."""

    def __init__(self, most: int) -> None:
        self._most, self._values, self._lock = most, OrderedDict[object, Value](), threading.Lock()

    def get(self, key: object, make: Callable[[], Value]) -> Value:
        value = self._values.get(key) or make()
        with self._lock:
            self._values[key] = value
            self._values.move_to_end(key)
            if len(self._values) > self._most:
                self._values.popitem(last=False)
        return value


@dataclass(frozen=True, eq=False)
class Prepared:
    """The usable points of a model or a scene, and what has been worked out from them."""

    cloud: Cloud
    _scans: _Recent[Scan] = field(default_factory=lambda: _Recent(_SCANS_KEPT))

    @cached_property
    def diameter(self) -> float:
        return diameter(self.cloud.points[:: len(self.cloud) // 20_000 + 1])

    @cached_property
    def least_radius(self) -> float:
        return _OF_SPACING * voxel_for(self.cloud.points, len(self.cloud), most=_KEPT) / COARSE_VOXEL

    @cached_property
    def viewpoints(self) -> list[Points | None]:
        return viewpoints(self.cloud)

    def scan(self, pipeline: Pipeline, radius: float, viewpoint: Points | None = None) -> Scan:
        key = radius, pipeline.spec.voxel, None if viewpoint is None else viewpoint.tobytes()
        return self._scans.get(key, lambda: pipeline.scan(replace(self.cloud, viewpoint=viewpoint), radius))


_models, _scenes = _Recent[Prepared](_MODELS_KEPT), _Recent[Prepared](_SCENES_KEPT)


def prepared(model: Cloud, scene: Cloud, unit: float | None) -> tuple[Prepared, Prepared]:
    return (
        _models.get(_content(model, unit), lambda: Prepared(_as_model(model, unit))),
        _scenes.get(_content(scene, unit), lambda: Prepared(_copied(scene, unit))),
    )


def shared_radius(model: Prepared, scene: Prepared) -> float:
    radius = max(model.diameter / _RADII, model.least_radius, scene.least_radius)
    size = f"{model.cloud.name} is {model.diameter:.3g} wide"
    if model.diameter > _RADII * scene.diameter:
        raise InputError(f"{size}, and all of {scene.cloud.name} only {scene.diameter:.3g}. Bring them to one unit.")
    if scene.least_radius > model.diameter / _FEWEST_RADII:
        spacing = COARSE_VOXEL * scene.least_radius
        raise InputError(
            f"{size}, and the points of {scene.cloud.name} are about {spacing:.2g} apart, too far to show it."
            " Bring them to one unit, or use a denser scan."
        )
    if model.least_radius > model.diameter / _FEWEST_RADII:
        raise InputError(f"There are too few points in {model.cloud.name} to show its shape. Give its mesh, or more.")
    return float(_RATIO ** round(math.log(radius, _RATIO)))


def _content(cloud: Cloud, unit: float | None) -> str:
    arrays = cloud.points, cloud.normals, cloud.faces, cloud.viewpoint, *cloud.fields.values()
    return digest(*arrays, cloud.name, cloud.header.unit, cloud.header.height_scale, unit)


def _copied(cloud: Cloud, unit: float | None) -> Cloud:
    """Its usable points, in arrays that the caller cannot change."""
    own = in_unit(usable(cloud), unit)
    if len(np.unique(own.points[:: len(own) // 1000 + 1], axis=0)) < _FEWEST_POINTS:
        raise InputError(f"There are too few points in {cloud.name} to show a shape: give {_FEWEST_POINTS} or more.")
    return own.subset(np.arange(len(own)))


def _as_model(cloud: Cloud, unit: float | None) -> Cloud:
    own = _copied(cloud, unit)
    # A mesh's vertices crowd at its edges. The samples that follow them are even.
    own = own.subset(np.arange(len(cloud), len(own), 3)) if len(own) > 1.01 * len(cloud) else capped(own)
    distances = np.linalg.norm(own.points - np.median(own.points, axis=0), axis=1)
    return own.subset(distances <= _STRAY * np.quantile(distances, 0.99))
