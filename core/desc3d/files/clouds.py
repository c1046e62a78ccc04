"""Clouds from whatever users hand in, and the points of them that are described."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from desc3d.errors import InputError
from desc3d.files.crs import is_in_degrees
from desc3d.files.fields import COLOUR
from desc3d.files.reading import read
from desc3d.geometry import Cloud, Indices, Points
from desc3d.geometry.meshes import sample_surface


def as_cloud(given: Any, name: str = "the cloud") -> Cloud:
    """A `Cloud` from a path, an (N, 3) array or tensor, or an Open3D cloud. Rows keep their numbers."""
    if isinstance(given, str | os.PathLike):
        return read(given)
    if hasattr(given, "point"):  # Open3D's tensor interface
        arrays = {key: own.cpu().numpy() for key, own in given.point.items()}
        fields = {key: own.ravel() for key, own in arrays.items() if own.size == len(own)}
        fields |= dict(zip(COLOUR, arrays["colors"].T, strict=False)) if "colors" in arrays else {}
        given = Cloud(arrays["positions"], name, normals=arrays.get("normals"), fields=fields)
    cloud = given if isinstance(given, Cloud) else Cloud(getattr(given, "points", given), name)
    name, viewpoint = cloud.name, cloud.viewpoint
    points = _vectors(cloud.points, name)
    normals, colours = getattr(given, "normals", None), np.asarray(getattr(given, "colors", ()))
    normals = _vectors(normals, f"the normals of {name}") if normals is not None and len(normals) else None
    if normals is not None and len(normals) != len(points):
        raise InputError(f"Cannot use {name}: it has {len(points)} points and {len(normals)} normals.")
    if viewpoint is not None and not (np.shape(viewpoint) == (3,) and np.isfinite(viewpoint).all()):
        raise InputError(f"Cannot use {name}: its viewpoint must be three finite numbers.")
    columns = dict(zip(COLOUR, colours.T, strict=True)) if colours.shape == points.shape else cloud.fields
    if odd := [key for key, column in columns.items() if np.shape(column) != (len(points),) or key in ("x", "y", "z")]:
        raise InputError(f"Cannot use {name}: its field {odd[0]} must have one value for each point, and its own name.")
    viewpoint = None if viewpoint is None else np.asarray(viewpoint, np.float64)
    fields = {key: np.asarray(column) for key, column in columns.items()}
    return replace(cloud, points=points, normals=normals, viewpoint=viewpoint, fields=fields)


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
    """What is described of a cloud: its finite rows and, after them, samples of any faces.

    Of its fields, only colour and intensity are kept.
    """
    kept = {name: column for name, column in cloud.fields.items() if name in (*COLOUR, "intensity")}
    finite, bare = cloud.finite_rows(), replace(cloud, fields=kept)
    if not len(finite):
        raise InputError(f"There are no points in {cloud.name}.")
    bare = bare if len(finite) == len(cloud) else bare.subset(finite)
    if is_in_degrees(bare):
        raise InputError(
            f"The coordinates of {cloud.name} are degrees of longitude and latitude, in which shapes are distorted."
            " Project it first, for example to UTM with `pdal translate`."
        )
    return bare if bare.faces is None else sample_surface(bare)


def rows_in(cloud: Cloud, described: Cloud, rows: Indices) -> Indices:
    """The cloud's own rows for rows of `usable(cloud)`. A sample of a face gets the nearest vertex."""
    finite, rows = cloud.finite_rows(), rows.copy()
    if (sampled := rows >= len(finite)).any():
        rows[sampled] = KDTree(described.points[: len(finite)]).query(described.points[rows[sampled]])[1]
    return finite[rows]
