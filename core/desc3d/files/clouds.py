"""Clouds from whatever users hand in, and the points of them that are described."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from desc3d.errors import FormatError, InputError
from desc3d.files.conversion import checked, converted
from desc3d.files.crs import is_in_degrees
from desc3d.files.fields import COLOUR
from desc3d.files.reading import read
from desc3d.geometry import Cloud, Indices
from desc3d.geometry.meshes import sample_surface

_NOISE_CLASSES = (7, 18)  # ASPRS's low and high noise


def as_cloud(given: Any, name: str = "the cloud") -> Cloud:
    """A `Cloud` from a path, an array or tensor, or a cloud or mesh of Open3D or trimesh. Rows keep their numbers.

    An array is (N, 3), (N, 4) with intensity, or structured.
    """
    if isinstance(given, str | os.PathLike):
        return read(given)
    name = given.name if isinstance(given, Cloud) else name
    try:
        return checked(given if isinstance(given, Cloud) else replace(converted(given), name=name))
    except FormatError as error:
        raise InputError(f"Cannot use {name}: {error}.") from error


def usable(cloud: Cloud) -> Cloud:
    """What is described of a cloud: its finite rows and, after them, samples of any faces.

    Points that LAS flags as withheld or classes as noise are left out. Of its fields, only colour and intensity
    are kept.
    """
    kept = {name: column for name, column in cloud.fields.items() if name in (*COLOUR, "intensity")}
    rows, bare = _usable_rows(cloud), replace(cloud, fields=kept)
    if not len(rows):
        flagged = " but those that it flags as withheld or as noise" * bool(len(cloud.finite_rows()))
        raise InputError(f"There are no points in {cloud.name}{flagged}.")
    bare = bare if len(rows) == len(cloud) else bare.subset(rows)
    if is_in_degrees(bare):
        raise InputError(
            f"The coordinates of {cloud.name} are degrees of longitude and latitude, in which shapes are distorted."
            " Project it first, for example to UTM with `pdal translate`."
        )
    return bare if bare.faces is None else sample_surface(bare)


def rows_in(cloud: Cloud, described: Cloud, rows: Indices) -> Indices:
    """The cloud's own rows for rows of `usable(cloud)`. A sample of a face gets the nearest vertex."""
    kept, rows = _usable_rows(cloud), rows.copy()
    if (sampled := rows >= len(kept)).any():
        rows[sampled] = KDTree(described.points[: len(kept)]).query(described.points[rows[sampled]])[1]
    return kept[rows]


def _usable_rows(cloud: Cloud) -> Indices:
    rows, flagged = cloud.finite_rows(), np.zeros(len(cloud), bool)
    if "withheld" in cloud.fields:  # only LAS's numbering of the classes comes with this flag
        flagged = (cloud.fields["withheld"] == 1) | np.isin(cloud.fields.get("classification", 0), _NOISE_CLASSES)
    return rows[~flagged[rows]] if flagged.any() else rows
