"""Describing keypoints, and matching their descriptors."""

import io
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.compute import pick_device
from desc3d.errors import InputError, cause_of
from desc3d.features.detection import DetectorSource, open_detector
from desc3d.files import as_cloud, in_unit, rows_in, unit_scaling, usable, write_atomically
from desc3d.geometry import Floats, Indices, Mask, Points, Scan
from desc3d.geometry.matching import mutual_rows
from desc3d.pipelines import Device, Pipeline, Source, ready
from desc3d.pipelines.arguments import check_count, checked_rows, choose_radius, seeded
from desc3d.pipelines.composing import preset_with
from desc3d.pipelines.devices import on_best_device
from desc3d.threads import own_threads

_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Features:
    """What `describe` returns: one row for each keypoint.

    Args:
        keypoints: (K, 3) float64, in the cloud's coordinates.
        descriptors: (K, D) float32. They are finite, and compared by Euclidean distance.
        frames: (K, 3, 3) local reference frames, with their axes as columns.
        valid: (K,), true where there was enough support.
        indices: (K,), the keypoints' rows in the cloud.
        radius: The support radius, in the cloud's unit.
        model: A digest of the stages and weights that made them.

    Example:
        desc3d.describe("source.ply", 200).save("source-features.npz")
        features = desc3d.Features.load("source-features.npz")
        print(features.descriptors[features.valid].shape)
    """

    keypoints: Points
    descriptors: Floats
    frames: Floats
    valid: Mask
    indices: Indices
    radius: float
    model: str

    def __len__(self) -> int:
        return len(self.keypoints)

    def save(self, path: str | os.PathLike[str], replace: bool = False) -> None:
        """Write an `.npz` with one array for each field."""
        save_features(Path(path), self, replace)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Features":
        """Read what `save` or `desc describe` wrote."""
        if not Path(path).is_file():
            raise InputError(f"{path}: no such file.")
        try:
            with np.load(path) as file:
                version = int(file["format"])
                arrays = {} if version > _FORMAT else {field.name: file[field.name] for field in fields(cls)}
        except MemoryError as error:
            raise InputError(f"{path}: there is not enough memory to read it.") from error
        except Exception as error:  # damage makes zipfile, zlib and NumPy's parser fail in many ways
            raise InputError(f"{path}: truncated, or not a file of desc3d features ({cause_of(error)}).") from error
        if version > _FORMAT:
            raise InputError(f"{path} has format {version}, from a newer desc3d; upgrade to open it.")
        rows = np.shape(arrays["valid"])[:1]
        shapes = [(*rows, 3), (*rows, *np.shape(arrays["descriptors"])[-1:]), (*rows, 3, 3), rows, rows, (), ()]
        if not rows or [getattr(array, "shape", None) for array in arrays.values()] != shapes:
            raise InputError(f"{path}: damaged, or not a file of desc3d features (its arrays do not fit each other).")
        return cls(**{name: array if array.ndim else array.item() for name, array in arrays.items()})


def save_features(path: Path, features: Features, replace: bool, notes: Mapping[str, str] | None = None) -> None:
    """`notes` become further arrays, which `Features.load` passes over."""
    content = io.BytesIO()
    arrays: dict[str, Any] = {**vars(features), **(notes or {})}
    np.savez(content, format=_FORMAT, **arrays)
    write_atomically(path, content.getvalue(), replace)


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
    """Compute local descriptors and reference frames at a cloud's keypoints.

    Args:
        cloud: A path, an (N, 3) array or tensor, an Open3D or trimesh object, or a `Cloud`.
        keypoints: How many to pick, or (K,) rows of the cloud.
        pipeline: A preset, shorthand, spec, model file or `Pipeline`.
        radius: The support radius in the cloud's unit, or "auto" to pick it from the cloud. By default, the
            pipeline's own. Give clouds that you mean to match the same one.
        device: "cpu", "cuda" or the like. By default a GPU is used where it is faster.
        seed: For picking the keypoints.
        detector: The name or pipeline of the detector that picks them. By default, the pipeline's own.

    Returns:
        `Features`, with (K, 3) `keypoints`, (K, D) `descriptors`, (K, 3, 3) `frames` and (K,) `valid`.

    Example:
        features = desc3d.describe("source.ply", keypoints=500)
        print(features.descriptors.shape, features.radius)
    """
    model, whole = ready(pipeline, device), as_cloud(cloud)
    finite, scaling = in_unit(usable(whole)), unit_scaling(whole.header).diagonal()[:3]
    support = choose_radius(model.spec.radius if radius is None else radius, [finite])
    if isinstance(keypoints, Integral) and not isinstance(keypoints, bool):
        chooser = model.detector if detector is None else open_detector(detector, device)
        rows = chooser.select(finite.points, check_count(keypoints), support, seeded(seed))
        indices, positions = rows_in(whole, finite, rows), finite.points[rows]
    else:
        indices = checked_rows(keypoints, whole)
        positions = whole.points[indices] * scaling
    features = describe_scan(model, Scan(finite, support, model.spec.voxel), positions, indices)
    return replace(features, keypoints=positions / scaling)


def describe_scan(pipeline: Pipeline, scan: Scan, keypoints: Points, indices: Indices) -> Features:
    """Features at (K, 3) `keypoints` in the cloud's coordinates."""
    found = infer_features(pipeline, scan, scan.to_local(keypoints))
    return Features(keypoints, *found, indices, scan.radius, pipeline.fingerprint())


def infer_features(pipeline: Pipeline, scan: Scan, positions: Points) -> tuple[Floats, Floats, Mask]:
    """Finite descriptors, frames and validity at (K, 3) positions in the scan's units."""
    found = pipeline.infer(scan, positions.astype(np.float32), ["descriptors", "frames"])
    descriptors, valid = found["descriptors"], found["valid"]
    frames = found["frames"] if "frames" in found else np.tile(np.eye(3, dtype=np.float32), (len(positions), 1, 1))
    broken = ~np.isfinite(descriptors).all(1)
    descriptors[broken], valid[broken] = 0, False
    return descriptors, frames, valid


@own_threads()
@on_best_device
def match(source: Features, target: Features, device: Device = None) -> Indices:
    """Match the valid keypoints that are each other's nearest neighbours in descriptor space.

    Args:
        source: Features from `describe` or `Features.load`.
        target: Likewise, from the same model and at the same radius.
        device: "cpu", "cuda" or the like. By default a GPU is used where it is faster.

    Returns:
        (M, 2) rows of the source's and the target's features, the closest pair first.

    Example:
        source = desc3d.describe("source.ply", 500)
        target = desc3d.describe("target.ply", 500, radius=source.radius)
        rows = desc3d.match(source, target)
        print(source.keypoints[rows[:, 0]], target.keypoints[rows[:, 1]])
    """
    if not (isinstance(source, Features) and isinstance(target, Features)):
        raise InputError("match takes the Features that describe or Features.load return.")
    if source.model != target.model:
        presets = {"source": preset_with(source.model), "target": preset_with(target.model)}
        named = "".join(f" The {side}'s is the preset '{name}'." for side, name in presets.items() if name)
        raise InputError(
            f"These features come from different models, so they cannot be compared.{named} Describe both clouds with"
            " the same pipeline."
        )
    if not math.isclose(source.radius, target.radius, rel_tol=1e-6):
        raise InputError(
            f"These features have different radii ({source.radius:g} and {target.radius:g}), so they cannot be"
            f" compared. Describe both clouds with radius={source.radius:g}."
        )
    rows, columns = np.flatnonzero(source.valid), np.flatnonzero(target.valid)
    mutual = mutual_rows(source.descriptors[rows], target.descriptors[columns], pick_device(device))
    return np.stack([rows[mutual[:, 0]], columns[mutual[:, 1]]], 1)
