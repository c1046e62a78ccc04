"""Clouds from files and from other libraries' objects."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from desc3d.errors import InputError
from desc3d.geometry import Cloud, Points


def _read_ply(path: Path) -> Any:
    from trimesh.exchange.ply import load_ply  # slow to import, and not needed for arrays

    with path.open("rb") as file:
        loaded = load_ply(file, fix_texture=False, skip_materials=True)
    points = loaded.get("vertices", np.empty((0, 3)))
    promised = loaded["metadata"]["_ply_raw"]["vertex"]["length"]
    if len(points) != promised:
        raise ValueError(f"its header promises {promised} points and it holds {len(points)}")
    return points


def _read_npy(path: Path) -> Any:
    table = np.lib.format.open_memmap(path, mode="r")
    if table.dtype.names:
        columns = {name.lower(): table[name] for name in table.dtype.names}
        return np.stack([columns[axis] for axis in "xyz"], -1)
    if table.ndim != 2 or table.shape[1] < 3 or table.shape[0] == 3 < table.shape[1]:
        raise ValueError(f"it holds an array of shape {table.shape}, not one row for each point")
    return table[:, :3]


def _read_xyz(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty file is an empty cloud
        return np.loadtxt(path, usecols=(0, 1, 2), ndmin=2, encoding="utf-8-sig")


_READERS: dict[str, Callable[[Path], Any]] = {".ply": _read_ply, ".npy": _read_npy, ".xyz": _read_xyz}
CLOUD_SUFFIXES = tuple(_READERS)


def read(path: str | os.PathLike[str]) -> Cloud:
    """The points of a PLY, NPY or XYZ file, in float64. Non-finite ones are dropped and counted."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder, not a file' if path.is_dir() else 'no such file'}.")
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path}: cannot read this format; the formats are {', '.join(_READERS)}.")
    try:
        points = np.asarray(_READERS[suffix](path), np.float64).reshape(-1, 3)
    except Exception as error:  # the parsers fail in many ways on a damaged file
        cause = f"it has no usable {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path}: truncated, or not a kind of {suffix[1:].upper()} file that can be read ({cause})."
        ) from error
    finite = np.isfinite(points).all(1)
    return Cloud(points[finite], str(path), int((~finite).sum()))


def as_cloud(given: Any, name: str = "the cloud") -> Cloud:
    """A `Cloud` from a path, an (N, 3) array or tensor, or an Open3D cloud. Rows keep their numbers."""
    if isinstance(given, str | os.PathLike):
        return read(given)
    if isinstance(given, Cloud):
        name = given.name
    elif hasattr(given, "point"):  # Open3D's tensor interface
        given = given.point.positions.cpu().numpy()
    given = getattr(given, "points", given)
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu().double()
    try:
        points: Points = np.asarray(given).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use {name}: it is not a path or an (N, 3) array of numbers.") from error
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"Cannot use {name}: its shape is {points.shape}, and must be (N, 3).")
    return Cloud(points, name)


def usable(cloud: Cloud) -> Cloud:
    """The cloud without its non-finite rows. Refuses one with nothing left to describe."""
    finite = np.isfinite(cloud.points).all(1)
    if not finite.any():
        raise InputError(f"There are no points in {cloud.name}.")
    return cloud if finite.all() else Cloud(cloud.points[finite], cloud.name)
