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
import torch

from desc3d.compute import matmul, pick_device, side_by_side
from desc3d.errors import InputError
from desc3d.files import as_cloud, usable, write_atomically
from desc3d.geometry import Cloud, Floats, Indices, Mask, Patches, Points, Scan, pick_radius
from desc3d.interfaces import Batch
from desc3d.pipelines import Device, Pipeline, Source, ready
from desc3d.pipelines.memory import bytes_per_keypoint

_FORMAT = 1
# The most keypoints in a batch, the bytes that a batch may take, and the distances held while matching.
_CHUNK = 256
_CHUNK_BYTES = 2**28
_DISTANCES = 2**21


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


def describe(
    cloud: Any,
    keypoints: Any = 5000,
    pipeline: Source = "default",
    radius: float | str | None = None,
    device: Device = None,
    seed: int = 0,
) -> Features:
    """Describe a cloud at `keypoints`: a count, which the pipeline's detector picks, or row indices.

    `radius` is the support, in the cloud's unit, or "auto" to pick it from the cloud. It defaults to the
    pipeline's own. Give clouds that you mean to match the same one.
    """
    model, whole = ready(pipeline, device), as_cloud(cloud)
    finite = usable(whole)
    support = choose_radius(model.spec.radius if radius is None else radius, [finite])
    if isinstance(keypoints, Integral) and not isinstance(keypoints, bool):
        chosen = model.detector.select(finite.points, check_count(keypoints), support, seeded(seed))
        indices = chosen if finite is whole else np.flatnonzero(np.isfinite(whole.points).all(1))[chosen]
    else:
        indices = checked_rows(keypoints, whole)
    return describe_scan(model, Scan(finite, support, model.spec.voxel), whole.points[indices], indices)


def choose_radius(radius: float | str | None, clouds: Any) -> float:
    """A given radius, checked; or, for None and "auto", one picked from the iterable of clouds."""
    if radius is None or radius == "auto":
        return pick_radius(clouds)
    try:
        if 1e-30 < float(radius) < 1e30:
            return float(radius)
    except (TypeError, ValueError):
        pass
    raise InputError(f"The radius must be a positive number or 'auto', not {radius!r}.")


def check_count(keypoints: Any) -> int:
    if not isinstance(keypoints, Integral) or int(keypoints) < 1:
        raise InputError(f"The number of keypoints must be a whole number from 1 up, not {keypoints!r}.")
    return int(keypoints)


def seeded(seed: int, *streams: int) -> np.random.Generator:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number from 0 up, not {seed!r}.")
    return np.random.default_rng([seed, *streams])


def checked_rows(keypoints: Any, cloud: Cloud) -> Indices:
    rows = np.asarray(keypoints.cpu() if isinstance(keypoints, torch.Tensor) else keypoints)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise InputError("Keypoints must be a count, or a list of whole numbers that index the cloud's rows.")
    rows = rows.astype(np.int64)
    if (outside := rows[(rows < -len(cloud)) | (rows >= len(cloud))]).size:
        raise InputError(f"Keypoint index {outside[0]} is outside {cloud.name}, which has {len(cloud)} points.")
    if (missing := rows[~np.isfinite(cloud.points[rows]).all(1)]).size:
        raise InputError(f"Keypoint index {missing[0]} is a point of {cloud.name} that is not finite.")
    return np.asarray(rows % len(cloud))


def describe_scan(pipeline: Pipeline, scan: Scan, keypoints: Points, indices: Indices) -> Features:
    """Features at (K, 3) `keypoints` in the cloud's coordinates, in batches of bounded size."""
    count = len(keypoints)
    centres = scan.to_local(keypoints).astype(np.float32)
    descriptors = np.empty((count, pipeline.plan.descriptor.size), np.float32)
    frames, valid = np.tile(np.eye(3, dtype=np.float32), (count, 1, 1)), np.empty(count, np.bool_)
    chunk = min(_CHUNK, max(1, _CHUNK_BYTES // bytes_per_keypoint(pipeline.plan)))

    @torch.no_grad()
    def fill(rows: slice) -> None:
        batch = pipeline(Batch([Patches(scan, centres[rows])], pipeline.device))
        descriptors[rows], valid[rows] = batch["descriptors"].cpu().numpy(), batch.valid.cpu().numpy()
        if "frames" in batch:
            frames[rows] = batch["frames"].cpu().numpy()

    was_training = pipeline.training
    try:
        pipeline.eval()
        if count:
            fill(slice(0, 1))  # alone, since it makes the stages prepare the scan, with all threads
        side_by_side(fill, [slice(start, start + chunk) for start in range(1, count, chunk)])
    finally:
        pipeline.train(was_training)
    broken = ~np.isfinite(descriptors).all(1)
    descriptors[broken], valid[broken] = 0, False
    return Features(keypoints, descriptors, frames, valid, indices, scan.radius, pipeline.fingerprint())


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
    if not len(rows) or not len(columns):
        return np.empty((0, 2), np.int64)
    ours, theirs = source.descriptors[rows], target.descriptors[columns]
    mutual = _mutual_nearest(*(torch.from_numpy(x).to(pick_device(device)) for x in (ours, theirs))).cpu().numpy()
    order = np.argsort(np.linalg.norm(ours[mutual[:, 0]] - theirs[mutual[:, 1]], axis=1), kind="stable")
    return np.stack([rows[mutual[order, 0]], columns[mutual[order, 1]]], 1)


def _mutual_nearest(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    centre = theirs.mean(0)  # centring keeps the squares below from cancelling
    ours, theirs = ours - centre, theirs - centre
    # Two more columns make one product give the squared distances.
    ours = torch.cat([-2 * ours, ours.square().sum(1, keepdim=True), torch.ones_like(ours[:, :1])], 1)
    theirs = torch.cat([theirs, torch.ones_like(theirs[:, :1]), theirs.square().sum(1, keepdim=True)], 1)
    nearest, distances, closest = [], [], torch.full_like(theirs[:, 0], torch.inf)
    for block in ours.split(max(64, _DISTANCES // len(theirs))):
        table = matmul(block, theirs.T)
        found = torch.from_numpy(table.numpy().argmin(1)) if table.is_cpu else table.argmin(1)  # 10x torch's
        nearest.append(found)
        distances.append(table.gather(1, found[:, None])[:, 0])
        closest = torch.minimum(closest, table.amin(0))
    partner = torch.cat(nearest)
    rows = (torch.cat(distances) <= closest[partner]).nonzero()[:, 0]
    # Equal descriptors, as on a perfect plane, tie for one partner. The first keeps it.
    first = torch.full_like(closest, len(ours), dtype=torch.int64).scatter_reduce(0, partner[rows], rows, "amin")
    rows = rows[first[partner[rows]] == rows]
    return torch.stack([rows, partner[rows]], 1)
