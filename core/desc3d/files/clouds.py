"""Clouds from files and from other libraries' objects."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from desc3d.errors import InputError
from desc3d.files.formats import READERS, Table
from desc3d.geometry import Cloud, Points

CLOUD_SUFFIXES = tuple(READERS)
_NORMALS = (("nx", "ny", "nz"), ("normal_x", "normal_y", "normal_z"))


def read(path: str | os.PathLike[str]) -> Cloud:
    """A PLY, PCD, NPY or XYZ file in float64, with any normals and viewpoint. Drops non-finite points."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder, not a file' if path.is_dir() else 'no such file'}.")
    suffix = path.suffix.lower()
    if suffix not in READERS:
        raise InputError(f"{path}: cannot read this format; the formats are {', '.join(READERS)}.")
    try:
        cloud = _from_table(READERS[suffix](path), str(path))
    except Exception as error:  # the parsers fail in many ways on a damaged file
        cause = f"it has no usable {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path}: truncated, or not a kind of {suffix[1:].upper()} file that can be read ({cause})."
        ) from error
    finite = cloud.finite_rows()
    return replace(cloud.subset(finite), dropped=len(cloud) - len(finite))


def _from_table(table: Table, name: str) -> Cloud:
    def vectors(names: Iterable[str]) -> Points:
        return np.stack([np.ravel(table.columns[axis]) for axis in names], 1, dtype=np.float64)

    normals = next((vectors(names) for names in _NORMALS if table.columns.keys() >= set(names)), None)
    # Writers put the viewpoint at the origin when they do not know it.
    known = table.viewpoint is not None and np.any(table.viewpoint) and np.isfinite(table.viewpoint).all()
    return Cloud(vectors("xyz"), name, 0, normals, np.array(table.viewpoint, np.float64) if known else None)


def as_cloud(given: Any, name: str = "the cloud") -> Cloud:
    """A `Cloud` from a path, an (N, 3) array or tensor, or an Open3D cloud. Rows keep their numbers."""
    if isinstance(given, str | os.PathLike):
        return read(given)
    if hasattr(given, "point"):  # Open3D's tensor interface
        given = given.point
        given = Cloud(
            given.positions.cpu().numpy(), name, 0, given.normals.cpu().numpy() if "normals" in given else None
        )
    name, viewpoint = (given.name, given.viewpoint) if isinstance(given, Cloud) else (name, None)
    points, normals = _vectors(getattr(given, "points", given), name), getattr(given, "normals", None)
    normals = _vectors(normals, f"the normals of {name}") if normals is not None and len(normals) else None
    if normals is not None and len(normals) != len(points):
        raise InputError(f"Cannot use {name}: it has {len(points)} points and {len(normals)} normals.")
    if viewpoint is not None and not (np.shape(viewpoint) == (3,) and np.isfinite(viewpoint).all()):
        raise InputError(f"Cannot use {name}: its viewpoint must be three finite numbers.")
    return Cloud(points, name, 0, normals, None if viewpoint is None else np.asarray(viewpoint, np.float64))


def _vectors(given: Any, name: str) -> Points:
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu().double()
    try:
        vectors: Points = np.asarray(given).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use {name}: it is not a path or an (N, 3) array of numbers.") from error
    if vectors.ndim != 2 or vectors.shape[1] != 3:
        raise InputError(f"Cannot use {name}: its shape is {vectors.shape}, and must be (N, 3).")
    return vectors


def usable(cloud: Cloud) -> Cloud:
    """The cloud without its non-finite rows. Refuses one with nothing left to describe."""
    finite = cloud.finite_rows()
    if not len(finite):
        raise InputError(f"There are no points in {cloud.name}.")
    return cloud if len(finite) == len(cloud) else cloud.subset(finite)
