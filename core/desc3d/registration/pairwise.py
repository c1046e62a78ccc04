"""Aligning two scans."""

from typing import Any

import numpy as np
import torch

from desc3d.errors import InputError
from desc3d.features import DetectorSource
from desc3d.files import as_cloud, in_unit, unit_scaling, usable
from desc3d.files.units import common_unit
from desc3d.geometry import Cloud, Points, Scan
from desc3d.interfaces import Matches
from desc3d.pipelines import Device, Source, composed
from desc3d.pipelines.arguments import checked_rows
from desc3d.pipelines.devices import on_best_device
from desc3d.registration.diagnosis import diagnosed
from desc3d.registration.downsampling import downsample
from desc3d.registration.registrar import Registrar
from desc3d.registration.result import Registration, as_registration, in_own_units
from desc3d.threads import own_threads

_MOST_CORRESPONDENCES = 1_000_000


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
) -> Registration:
    """Find the rigid pose that moves `source` onto `target`, and say whether to trust it.

    Args:
        source: A path, an (N, 3) array or tensor, an Open3D or trimesh object, or a `Cloud`.
        target: Likewise.
        pipeline: A preset, shorthand, spec, model file or `Pipeline`.
        radius: The support radius, in the target's unit. By default it is picked from both.
        device: "cpu", "cuda" or the like. By default a GPU is used where it is faster.
        keypoints: Describe both scans once, at this many keypoints, in place of the solver's coarse-to-fine levels.
        seed: For the components that draw at random.
        detector: The name or pipeline of the detector that picks those keypoints, by default 5000 of them.
        correspondences: Your own matches for the solver, best first: (M, 2) rows of the source and the target, or
            (M, 2, 3) positions in each. Most may be wrong.

    Returns:
        A `Registration`. Check its `success` before you use its `transform`.

    Example:
        result = desc3d.register("source.ply", "target.ply")
        print(result.transform if result.success else result.reason)
    """
    clouds = as_cloud(source, "the source"), as_cloud(target, "the target")
    ends = None if correspondences is None else _positions(correspondences, *clouds)
    model = composed(pipeline, device)
    registrar = Registrar(model.checked() if ends is None else model, keypoints, detector, seed)
    unit = common_unit(cloud.header for cloud in reversed(clouds))
    ours, theirs = downsample(model, in_unit(usable(clouds[0]), unit), in_unit(usable(clouds[1]), unit), radius)
    scalings = [unit_scaling(cloud.header, unit).diagonal()[:3] for cloud in clouds]
    given = None if ends is None else _as_matches(ends * scalings, ours, theirs)
    estimate = diagnosed(registrar, ours, theirs, registrar.register(ours, theirs, given), given)
    result = as_registration(ours, theirs, estimate)
    return in_own_units(result, clouds[0].header, clouds[1].header, unit)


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


def _as_matches(ends: Points, source: Scan, target: Scan) -> Matches:
    frames = np.zeros((len(ends), 3, 3), np.float32)
    return Matches(source.to_local(ends[:, 0]), target.to_local(ends[:, 1]), frames, frames)
