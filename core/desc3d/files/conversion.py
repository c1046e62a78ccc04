"""Clouds from other libraries' objects. None of those libraries is imported."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files.columns import from_columns, split_columns
from desc3d.files.fields import COLOUR
from desc3d.geometry import Cloud, Points


def checked(cloud: Cloud) -> Cloud:
    """With its parts as arrays of the documented types. Raises `FormatError` if their shapes disagree."""
    points, viewpoint = _vectors(cloud.points), cloud.viewpoint
    normals = _vectors(cloud.normals, "its normals'") if cloud.normals is not None and len(cloud.normals) else None
    if normals is not None and len(normals) != len(points):
        raise FormatError(f"it has {len(points)} points and {len(normals)} normals")
    if viewpoint is not None and not (np.shape(viewpoint) == (3,) and np.isfinite(viewpoint).all()):
        raise FormatError("its viewpoint must be three finite numbers")
    fields = {key: np.asarray(column) for key, column in cloud.fields.items()}
    if odd := [key for key, column in fields.items() if column.shape != (len(points),) or key in ("x", "y", "z")]:
        raise FormatError(f"its field {odd[0]} must have one value for each point, and its own name")
    faces = None if cloud.faces is None else np.asarray(cloud.faces)
    if faces is not None and (faces.shape[1:] != (3,) or faces.dtype.kind not in "iu"):
        raise FormatError("its faces must be whole numbers of shape (F, 3)")
    faces = None if faces is None else faces.astype(np.int64, copy=False)
    if faces is not None and len(faces) and faces.view(np.uint64).max() >= len(points):  # negative ones wrap round
        raise FormatError(f"truncated or damaged: a face names a vertex beyond its {len(points)}")
    viewpoint = None if viewpoint is None else np.asarray(viewpoint, np.float64)
    return replace(cloud, points=points, normals=normals, viewpoint=viewpoint, fields=fields, faces=faces)


def _vectors(given: Any, whose: str = "its") -> Points:
    vectors = _numbers(given)
    if vectors.ndim != 2 or vectors.shape[1] != 3:
        raise FormatError(f"{whose} shape is {vectors.shape}, and must be (N, 3)")
    return vectors


def converted(given: Any) -> Cloud:
    """Of an array, a tensor, or a cloud or mesh of Open3D or trimesh. It is not yet `checked`."""
    library = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    if "trimesh" in library:
        return _from_trimesh(given.to_geometry() if hasattr(given, "to_geometry") else given)
    if "open3d" in library and hasattr(given, "vertex"):
        faces = given.triangle["indices"].cpu().numpy() if "indices" in given.triangle else None
        return _from_tensors(given.vertex, faces)
    if hasattr(given, "point"):
        return _from_tensors(given.point)
    if hasattr(given, "vertices") and hasattr(given, "triangles"):
        return _from_parts(given.vertices, given.vertex_normals, given.vertex_colors, given.triangles)
    if hasattr(given, "points"):
        return _from_parts(given.points, getattr(given, "normals", None), getattr(given, "colors", ()))
    if isinstance(given, np.ndarray) and given.dtype.names:
        return from_columns(split_columns(given))
    rows = _numbers(given)
    if rows.shape[1:] == (2,):  # a 2D laser scan
        return Cloud(np.pad(rows, ((0, 0), (0, 1))))
    if rows.ndim != 2 or rows.shape[1] != 4:
        return Cloud(rows)
    # As in KITTI. A column of ones is homogeneous coordinates.
    fields = {} if np.all(rows[:, 3] == 1) else {"intensity": rows[:, 3].copy()}
    return Cloud(np.ascontiguousarray(rows[:, :3]), fields=fields)


def _numbers(given: Any) -> Points:
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu().double()
    try:
        numbers: Points = np.asarray(given).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise FormatError("it is not a path or an (N, 3) array of numbers") from error
    return numbers


def _from_tensors(attributes: Any, faces: NDArray[Any] | None = None) -> Cloud:
    """Open3D's tensor interface."""
    arrays = {key: own.cpu().numpy() for key, own in attributes.items()}
    return from_columns(split_columns({"positions": np.empty((0, 3))} | arrays), faces=faces)


def _from_trimesh(shape: Any) -> Cloud:
    # Asked for colours or normals that it lacks, trimesh makes some up.
    painted = getattr(getattr(shape, "visual", None), "kind", None) == "vertex"
    colours = np.asarray(shape.visual.vertex_colors if painted else ())
    return _from_parts(shape.vertices, None, colours[..., :3], getattr(shape, "faces", ()))


def _from_parts(points: Any, normals: Any, colours: Any, faces: Any = ()) -> Cloud:
    colours = np.asarray(colours)
    fields = dict(zip(COLOUR, colours.T, strict=True)) if colours.shape == (len(points), 3) else {}
    return Cloud(points, normals=normals, fields=fields, faces=np.asarray(faces) if len(faces) else None)
