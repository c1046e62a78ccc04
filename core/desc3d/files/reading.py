"""Clouds from files."""

import os
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError, InputError
from desc3d.files.fields import NORMAL, is_text, squashed, usual_names
from desc3d.files.formats import FORMATS
from desc3d.files.formats.table import Table
from desc3d.geometry import Cloud, Points

CLOUD_SUFFIXES = tuple(FORMATS)
KEYPOINTS_ENDING = "-keypoints"


def read(path: str | os.PathLike[str]) -> Cloud:
    """A scan or mesh in float64, with all its fields. Points that are not finite are dropped and counted."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder, not a file' if path.is_dir() else 'no such file'}.")
    if not (form := FORMATS.get(path.suffix.lower())):
        raise InputError(f"{path}: cannot read this format; the formats are {', '.join(FORMATS)}.")
    reader = form.function(form.reader)
    try:
        cloud = _from_table(reader(path), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except FormatError as error:
        raise InputError(f"{path}: {error}.") from error
    except Exception as error:  # the libraries fail in many ways on a damaged file
        cause = " ".join(str(error).split()).partition("; use `usecols`")[0].rstrip(".")
        raise InputError(f"{path}: truncated, or not a readable {path.suffix[1:].upper()} file ({cause}).") from error
    finite = cloud.finite_rows()
    return cloud if len(finite) == len(cloud) else replace(cloud.subset(finite), dropped=len(cloud) - len(finite))


def _from_table(table: Table, path: Path) -> Cloud:
    names = dict(zip(usual_names(list(table.columns)), table.columns, strict=True))
    columns = {usual: table.columns[name] for usual, name in names.items()}
    if absent := [axis for axis in "xyz" if axis not in columns or is_text(columns[axis])]:
        raise FormatError(
            f"it has no numbers for {' or '.join(absent)}, only {', '.join(list(columns)[:20]) or 'nothing'}"
        )

    def vectors(names: Iterable[str]) -> Points:
        return np.stack([columns.pop(name) for name in names], 1, dtype=np.float64)

    points, normals = vectors("xyz"), vectors(NORMAL) if columns.keys() >= set(NORMAL) else None
    faces = table.faces if table.faces is not None and len(table.faces) else None
    if faces is not None and not (faces.shape[1:] == (3,) and faces.min() >= 0 and faces.max() < len(points)):
        raise FormatError(f"truncated or damaged: a face names a vertex beyond its {len(points)}")
    # Writers put the viewpoint at the origin when they do not know it.
    known = table.viewpoint is not None and np.any(table.viewpoint) and np.isfinite(table.viewpoint).all()
    viewpoint = np.array(table.viewpoint, np.float64) if known else None
    fields = {name: _own_copy(column) for name, column in columns.items()}
    return Cloud(
        points,
        str(path),
        0,
        normals,
        viewpoint,
        fields,
        faces,
        replace(table.header, paths=(path.resolve(),), in_degrees=squashed(names["x"]).startswith("lon")),
    )


def _own_copy(column: NDArray[Any]) -> NDArray[Any]:
    """In native byte order, and no longer holding the whole file in memory."""
    return np.require(column, str if is_text(column) else column.dtype.newbyteorder("="), ["O", "E"])


def scans_among(files: Iterable[Path], also_generic: bool = False) -> list[Path]:
    """Those with a scan's suffix, but for our results. Suffixes like .txt count if asked for, or if no others do."""
    found = {path: FORMATS[path.suffix.lower()] for path in files if path.suffix.lower() in FORMATS and path.is_file()}
    stems = {path.with_suffix("") for path in found}
    found = {path: form for path, form in found.items() if not _is_result(path, stems)}
    return [path for path, form in found.items() if also_generic or not form.generic] or list(found)


def _is_result(path: Path, stems: set[Path]) -> bool:
    """Whether `desc keypoints` wrote it beside its scan, or `desc describe` wrote it. Both would read as clouds."""
    if path.stem.endswith(KEYPOINTS_ENDING):
        return path.with_name(path.stem.removesuffix(KEYPOINTS_ENDING) or path.name) in stems
    if path.suffix.lower() == ".npz":
        with suppress(Exception), zipfile.ZipFile(path) as archive:  # a damaged one is named when it is read
            return {"format.npy", "descriptors.npy", "model.npy"} <= set(archive.namelist())
    return False


def scans_in(folder: Path) -> list[Path]:
    """A folder's own scans, hidden ones aside, in the order that people count: scan2 before scan10."""
    scans = scans_among((path for path in folder.iterdir() if not path.name.startswith(".")), also_generic=True)
    if not scans:
        raise InputError(f"{folder} holds no scans; the formats are {', '.join(FORMATS)}.")
    return sorted(scans, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(30), path.name.lower()), path))
