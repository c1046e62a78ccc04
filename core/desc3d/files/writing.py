"""Writing a cloud with everything that it has, or saying what its format cannot hold."""

import os
import warnings
from dataclasses import replace as changed
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.errors import InputError, LossWarning
from desc3d.files.atomic import atomically, check_output
from desc3d.files.clouds import as_cloud
from desc3d.files.crs import WKT
from desc3d.files.fields import colours, is_text
from desc3d.files.formats import format_to_write
from desc3d.geometry import Cloud


def write(path: str | os.PathLike[str], cloud: Any, replace: bool = False) -> None:
    """Write a cloud in the format that the name ends with. First, a `LossWarning` names whatever will be left out."""
    path, whole = Path(path), as_cloud(cloud)
    form = format_to_write(path, whole)
    check_output(path, replace, whole.header.paths)
    finite = whole.finite_rows()
    if not len(finite):
        raise InputError(f"There are no points in {whole.name} to write.")
    kept, lost = _as_held(whole if len(finite) == len(whole) else whole.subset(finite), form)
    if lost := [
        *lost,
        *whole.header.unread,
        *[f"{len(whole) - len(finite)} points that are not finite"] * (len(finite) < len(whole)),
    ]:
        warnings.warn(f"{path} will not hold: {', '.join(lost)}.", LossWarning, stacklevel=2)
    with atomically(path, replace) as partial:
        try:
            form(form.Config()).write(partial, kept)
        except ValueError as error:
            raise InputError(f"Cannot write {path}: {error}.") from error


def _as_held(cloud: Cloud, form: Any) -> tuple[Cloud, list[str]]:
    """The cloud without the fields that the format cannot hold, and the names of all that it loses."""
    holds, colour, crs = set(form.holds), colours(cloud.fields), cloud.header.crs

    def is_held(name: str) -> bool:
        if is_text(cloud.fields[name]):
            return "text" in holds
        if name in colour:
            return bool(holds & {"colour", "8-bit colour"})
        return "numbers" in holds or (name in ("intensity", "alpha") and name in holds)

    fields = {name: column for name, column in cloud.fields.items() if is_held(name)}
    parts = {
        "normals": cloud.normals is not None and "normals" not in holds,
        "faces": cloud.faces is not None and "faces" not in holds,
        "points on no face": form.needs_faces and len(np.unique(np.asarray(cloud.faces))) < len(cloud),
        "the sensor's position": cloud.viewpoint is not None and "viewpoint" not in holds,
        "the coordinate system": bool(crs) and "crs" not in holds and not ("wkt" in holds and WKT in crs),
        "colours beyond 8 bits": "8-bit colour" in holds and bool(colour) and colour["red"].dtype != np.uint8,
    }
    lost = [name for name in cloud.fields if name not in fields] + [name for name, is_lost in parts.items() if is_lost]
    if "64-bit integers" not in holds:
        lost += [
            f"the last digits of {name}"
            for name, own in fields.items()
            if own.dtype.kind in "iu" and not _fits_a_double(own)
        ]
    return changed(cloud, fields=fields), lost


def _fits_a_double(column: Any) -> bool:
    return bool(column.dtype.itemsize < 8 or np.all(abs(column) <= 2**53))
