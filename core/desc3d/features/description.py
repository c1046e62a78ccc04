"""Describing keypoints, and matching their descriptors."""

import io
import math
import os
import zipfile
from dataclasses import dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.compute import pick_device
from desc3d.errors import InputError
from desc3d.features.detection import DetectorSource, open_detector
from desc3d.files import as_cloud, rows_in, usable, write_atomically
from desc3d.geometry import Floats, Indices, Mask, Points, Scan
from desc3d.geometry.matching import mutual_rows
from desc3d.pipelines import Device, Pipeline, Source, ready
from desc3d.pipelines.arguments import check_count, checked_rows, choose_radius, seeded
from desc3d.pipelines.devices import on_best_device
from desc3d.threads import own_threads

_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Features:
    """One row for each keypoint. Descriptors are finite, and compared by Euclidean distance."""

    keypoints: Points  # (K, 3), in the cloud's coordinates
    descriptors: Floats  # (K, D)
    frames: Floats  # (K, 3, 3), axes as columns
    valid: Mask  # (K,), true where there was enough support
    indices: Indices  # (K,), the keypoints' rows in the cloud
    radius: float
    model: str  # a digest of the stages and weights that made them

    def __len__(self) -> int:
        return len(self.keypoints)

    def save(self, path: str | os.PathLike[str], replace: bool = False) -> None:
        """Write an `.npz` with one array for each field."""
        content = io.BytesIO()
        np.savez(content, format=_FORMAT, **vars(self))
        write_atomically(Path(path), content.getvalue(), replace)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Features":
        if not Path(path).is_file():
            raise InputError(f"{path}: no such file.")
        try:
            with np.load(path) as file:
                version = int(file["format"])
                arrays = {} if version > _FORMAT else {field.name: file[field.name] for field in fields(cls)}
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: truncated, or not a file of desc3d features ({error}).") from error
        if version > _FORMAT:
            raise InputError(f"{path} has format {version}, from a newer desc3d; upgrade to open it.")
        return cls(**{name: array if array.ndim else array.item() for name, array in arrays.items()})


@own_threads()
@on_best_device
def describe(
    cloud: Any,
    keypoints: Any = 5000,
    pipeline: Source = "default",
    radius: float | str | None = None,
    device: Device = None,
    seed: int = 0,
    detector: DetectorSource | None = None,
) -> Features:
    """Describe a cloud at `keypoints`: row indices, or a count that `detector`, or else the pipeline's own, picks.

    `radius` is the support, in the cloud's unit, or "auto" to pick it from the cloud. It defaults to the
    pipeline's own. Give clouds that you mean to match the same one.
    """
    model, whole = ready(pipeline, device), as_cloud(cloud)
    finite = usable(whole)
    support = choose_radius(model.spec.radius if radius is None else radius, [finite])
    if isinstance(keypoints, Integral) and not isinstance(keypoints, bool):
        chooser = model.detector if detector is None else open_detector(detector, device)
        rows = chooser.select(finite.points, check_count(keypoints), support, seeded(seed))
        indices, places = rows_in(whole, finite, rows), finite.points[rows]
    else:
        indices = checked_rows(keypoints, whole)
        places = whole.points[indices]
    return describe_scan(model, Scan(finite, support, model.spec.voxel), places, indices)


def describe_scan(pipeline: Pipeline, scan: Scan, keypoints: Points, indices: Indices) -> Features:
    """Features at (K, 3) `keypoints` in the cloud's coordinates."""
    found = infer_features(pipeline, scan, scan.to_local(keypoints))
    return Features(keypoints, *found, indices, scan.radius, pipeline.fingerprint())


def infer_features(pipeline: Pipeline, scan: Scan, places: Points) -> tuple[Floats, Floats, Mask]:
    """Finite descriptors, frames and validity at (K, 3) places in the scan's units."""
    found = pipeline.infer(scan, places.astype(np.float32), ["descriptors", "frames"])
    descriptors, valid = found["descriptors"], found["valid"]
    frames = found["frames"] if "frames" in found else np.tile(np.eye(3, dtype=np.float32), (len(places), 1, 1))
    broken = ~np.isfinite(descriptors).all(1)
    descriptors[broken], valid[broken] = 0, False
    return descriptors, frames, valid


@own_threads()
@on_best_device
def match(source: Features, target: Features, device: Device = None) -> Indices:
    """(M, 2) rows of valid keypoints that are each other's nearest in descriptor space, the closest first."""
    if not (isinstance(source, Features) and isinstance(target, Features)):
        raise InputError("match takes the Features that describe or Features.load return.")
    if not math.isclose(source.radius, target.radius, rel_tol=1e-6):
        raise InputError(
            f"These features have different radii ({source.radius:g} and {target.radius:g}), so they cannot be"
            f" compared. Describe both clouds with radius={source.radius:g}."
        )
    if source.model != target.model:
        raise InputError("These features come from different models, so they cannot be compared.")
    rows, columns = np.flatnonzero(source.valid), np.flatnonzero(target.valid)
    mutual = mutual_rows(source.descriptors[rows], target.descriptors[columns], pick_device(device))
    return np.stack([rows[mutual[:, 0]], columns[mutual[:, 1]]], 1)
