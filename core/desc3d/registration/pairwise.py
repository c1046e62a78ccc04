"""Aligning two scans."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch

from desc3d.deadline import deadline
from desc3d.errors import InputError
from desc3d.features import DetectorSource
from desc3d.files import as_cloud, in_unit, unit_scaling, usable
from desc3d.files.units import common_unit
from desc3d.geometry import Cloud, Points
from desc3d.interfaces import Status
from desc3d.pipelines import Device, Source, composed
from desc3d.pipelines.arguments import checked_rows
from desc3d.pipelines.devices import on_best_device
from desc3d.registration.alignment import Alignment, Attempt
from desc3d.registration.maps.localisation import Localisation
from desc3d.registration.maps.map import Map, is_map
from desc3d.registration.planar import is_planar
from desc3d.registration.priors import Known
from desc3d.registration.registrar import Registrar
from desc3d.registration.result import Registration, as_registration, in_own_units
from desc3d.threads import own_threads

_MOST_CORRESPONDENCES = 1_000_000
# Under a budget: the seconds kept for the end, and the points of a cloud that each second allows.
_WRAPPING_UP, _POINTS_A_SECOND, _FEWEST_POINTS = 0.015, 300_000, 30_000
_EMPTY = "the map has no keyframes yet"
_NO_TIME = "the budget ran out before any pose was found; allow more time"


@own_threads()
@on_best_device
def register(
    source: Any,
    target: Any,
    pipeline: Source = "default",
    radius: float | str | None = None,
    device: Device = None,
    keypoints: int | None = None,
    seed: int = 0,
    detector: DetectorSource | None = None,
    *,
    correspondences: Any = None,
    initial: Any = None,
    within: tuple[float, float] | None = None,
    up: Any = None,
    scale: bool = False,
    budget: float | None = None,
) -> Registration:
    """Find the pose that moves `source` onto `target`, and say whether to trust it.

    Args:
        source: A path, an (N, 3) array or tensor, an Open3D or trimesh object, or a `Cloud`. A 2D laser scan is
            (N, 2), or has one z.
        target: Likewise; or a `Map`, or its `.map` file. A map has its own radius and keypoints, and takes no
            `correspondences` or `scale`.
        pipeline: A preset, shorthand, spec, model file or `Pipeline`.
        radius: The support radius, in the target's unit. By default it is picked from both.
        device: "cpu", "cuda" or the like. By default a GPU is used where it is faster.
        keypoints: Describe both scans once, at this many keypoints, in place of the solver's coarse-to-fine levels.
        seed: For the components that draw at random.
        detector: The name or pipeline of the detector that picks those keypoints, by default 5000 of them.
        correspondences: Your own matches for the solver, best first: (M, 2) rows of the source and the target, or
            (M, 2, 3) positions in each. Most may be wrong.
        initial: A guess of the pose: (4, 4), a pose file or an earlier result. Only poses near it are considered.
        within: How far off the guess may be, as (degrees, length). By default 30 degrees and 3 support radii.
        up: If both scans are level to a few degrees, their up axis: a name such as "z" or "-y", a vector, or a pair of
            those for the source and the target.
        scale: Whether to find a similarity, at any scale.
        budget: Seconds, after which it returns what it has. They count from when the clouds and the model are loaded.

    Returns:
        A `Registration`. Check its `success` before you use its `transform`.

    Example:
        result = desc3d.register("source.ply", "target.ply")
        print(result.transform if result.success else result.reason)
    """
    if is_map(source):
        raise InputError("A map can only be the target. Give the scan first.")
    if is_map(target):
        area = target if isinstance(target, Map) else Map.load(target)
        others = {"keypoints": keypoints, "detector": detector, "correspondences": correspondences}
        others |= {"scale": scale or None, "radius": None if radius in ("auto", area.radius) else radius}
        if given := [name for name, value in others.items() if value is not None]:
            raise InputError(f"A map is described already, so `{given[0]}` does not apply to it.")
        registrar = Registrar(composed(pipeline, device).checked(), seed=seed)
        return _in_map(as_cloud(source, "the source"), area, registrar, (initial, within, up), budget)
    clouds = as_cloud(source, "the source"), as_cloud(target, "the target")
    ends = None if correspondences is None else _positions(correspondences, *clouds)
    model = composed(pipeline, device)
    registrar = Registrar(model.checked() if ends is None else model, keypoints, detector, seed)
    end, unit = _end_of(budget), common_unit(cloud.header for cloud in reversed(clouds))
    units = unit_scaling(clouds[0].header, unit), unit_scaling(clouds[1].header, unit)
    known = Known.checked(initial, within, up, scale, units)
    ours, theirs = (in_unit(usable(_affordable(cloud, budget)), unit) for cloud in clouds)
    if is_planar(ours) and is_planar(theirs):
        known = known.in_plane()
    ends = None if ends is None else ends * [each.diagonal()[:3] for each in units]
    last = _last_before(end, Alignment(registrar, ours, theirs, radius, known, ends).attempts())
    return in_own_units(_result(last, known), clouds[0].header, clouds[1].header, unit)


def _in_map(
    cloud: Cloud, area: Map, registrar: Registrar, priors: tuple[Any, Any, Any], budget: float | None
) -> Registration:
    end, contents = _end_of(budget), area.contents_for(registrar.pipeline)
    unit = common_unit([area.header, cloud.header])
    known = Known.checked(*priors, False, (unit_scaling(cloud.header, unit), unit_scaling(area.header, unit)))
    ours = in_unit(usable(_affordable(cloud, budget)), unit)
    if contents is None:
        return Registration(np.eye(4), 0.0, 0.0, _EMPTY, status=Status.NO_OVERLAP.value)
    localisation = Localisation(registrar, ours, contents, known)
    last = _last_before(end, localisation.attempts())
    result = replace(_result(last, known), keyframes=localisation.keyframes(last) if last else ())
    return in_own_units(result, cloud.header, area.header, unit)


def _last_before(end: float, attempts: Iterator[Attempt]) -> Attempt | None:
    last = None
    with deadline(end):
        for last in attempts:  # noqa: B007
            pass
    return last


def _result(last: Attempt | None, known: Known) -> Registration:
    if last is None:
        return Registration(np.eye(4) if known.initial is None else known.initial, 0.0, 0.0, _NO_TIME)
    return as_registration(last.source, last.target, last.estimate, last.factor)


def _end_of(budget: Any) -> float:
    """When to stop, so that what is under way and the result's figures are done in time."""
    if budget is None:
        return math.inf
    if not isinstance(budget, Real) or not float(budget) > 0:
        raise InputError(f"The budget must be a positive number of seconds, not {budget!r}.")
    return time.monotonic() + max(0.95 * float(budget) - _WRAPPING_UP, 0.7 * float(budget))


def _affordable(cloud: Cloud, budget: float | None) -> Cloud:
    """With few enough points that downsampling, which cannot be stopped, takes only a part of the budget."""
    if (
        budget is None
        or cloud.faces is not None
        or len(cloud) <= max(most := budget * _POINTS_A_SECOND, _FEWEST_POINTS)
    ):
        return cloud
    count = int(max(most, _FEWEST_POINTS))
    return cloud.subset(((np.arange(count) + np.random.default_rng(0).random(count)) * len(cloud) / count).astype(int))


def _positions(correspondences: Any, source: Cloud, target: Cloud) -> Points:
    """(M, 2, 3), in the clouds' coordinates."""
    try:
        table = np.asarray(correspondences.detach().cpu() if torch.is_tensor(correspondences) else correspondences)
    except ValueError as error:
        raise InputError("The rows of the correspondences differ in length.") from error
    are_rows = table.shape[1:] == (2,) and table.dtype.kind in "iu"
    if not are_rows and not (table.shape[1:] == (2, 3) and table.dtype.kind in "iuf"):
        raise InputError(
            "Correspondences are (M, 2) whole numbers that index the source and the target, or (M, 2, 3) positions,"
            f" not {table.dtype} of shape {table.shape}."
        )
    if not 3 <= len(table) <= _MOST_CORRESPONDENCES:
        raise InputError(f"Give from 3 to {_MOST_CORRESPONDENCES:,} correspondences, not {len(table):,}.")
    if are_rows:
        if table.min() < 0:  # matchers mark a point with no partner by -1, which must not mean the last one
            raise InputError("A correspondence has a negative index. Leave out the points that have no match.")
        sides = zip(table.T, (source, target), strict=True)
        return np.stack([cloud.points[checked_rows(rows, cloud, "Correspondence")] for rows, cloud in sides], 1)
    if not np.isfinite(table).all():
        raise InputError("Some positions of the correspondences are not finite.")
    return table.astype(np.float64)
