"""Writing a cloud with everything that it has, or saying what its format cannot hold."""

import os
import warnings
from dataclasses import replace as changed
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError, InputError, LossWarning, OutputError, cause_of
from desc3d.files.atomic import atomically, check_output
from desc3d.files.clouds import as_cloud
from desc3d.files.crs import as_wkt
from desc3d.files.fields import colours, fits_a_double, is_text
from desc3d.files.formats import format_to_write
from desc3d.files.stations import SEPARATE_POSES
from desc3d.files.units import unit_name
from desc3d.geometry import Cloud

_TRIAL_POINTS = 100


def write(path: str | os.PathLike[str], cloud: Any, replace: bool = False) -> None:
    """Write a cloud, whole or not at all, in the format that the name ends with.

    First, a `LossWarning` names whatever will be left out. A write that fails raises an error that is both an
    `InputError` and an `OSError`.

    Args:
        path: The file to write. It may not be one that the cloud was read from.
        cloud: A `Cloud`, or anything else that `register` takes as one.
        replace: Whether an existing file may be replaced. It keeps its permissions.

    Returns:
        Nothing.

    Example:
        cloud = desc3d.read("source.ply")
        desc3d.write("upper.laz", cloud.subset(cloud.points[:, 2] > cloud.points[:, 2].mean()))
    """
    path, whole = Path(path), as_cloud(cloud)
    kind = format_to_write(path, whole)
    check_output(path, replace, whole.header.paths)
    finite, writer = whole.finite(), kind(kind.Config())
    if not len(finite):
        raise InputError(f"There are no points in {whole.name} to write.")
    kept, lost = _as_held(finite, writer)
    unread = [part for part in whole.header.unread if part != SEPARATE_POSES or "stations" not in writer.holds]
    lost += [*unread, *[f"{len(whole) - len(finite)} points that are not finite"] * (finite is not whole)]
    for caveat in [f"will not hold: {', '.join(lost)}"] * bool(lost) + list(writer.caveats(kept)):
        warnings.warn(f"{path} {caveat}.", LossWarning, stacklevel=2)
    with atomically(path, replace) as draft:
        _write_draft(writer, draft, kept, path)


def check_writable(path: Path, cloud: Cloud) -> None:
    """Refuse, before any work is done, a cloud that the format cannot take. It tries a few points elsewhere."""
    kind = format_to_write(path, cloud)
    rows = np.unique(cloud.faces[:_TRIAL_POINTS]) if cloud.faces is not None else np.arange(len(cloud))[:_TRIAL_POINTS]
    if len(sample := cloud.subset(rows).finite()):
        with TemporaryDirectory() as folder:
            writer = kind(kind.Config())
            _write_draft(writer, Path(folder) / path.name, _as_held(sample, writer)[0], path)


def _write_draft(writer: Any, draft: Path, cloud: Cloud, path: Path) -> None:
    try:
        writer.write(draft, cloud)
    except OSError:
        raise
    except MemoryError as error:
        raise OutputError(f"Cannot write {path}: there is not enough memory.") from error
    except Exception as error:
        if not isinstance(error, FormatError):
            # Compiled libraries hide the system's reason. If the disk is the cause, this meets it too, and names it.
            with draft.open("ab") as file:
                file.write(bytes(2**20))
        raise OutputError(f"Cannot write {path}: {cause_of(error)}.") from error


def _as_held(cloud: Cloud, writer: Any) -> tuple[Cloud, list[str]]:
    """The cloud without the fields that the format cannot hold, and the names of all that it loses."""
    holds, colour, header = set(writer.holds), colours(cloud.fields), cloud.header

    def is_held(name: str, column: NDArray[Any]) -> bool:
        if is_text(column):
            return "text" in holds
        if name in colour and holds & {"colour", "8-bit colour"}:
            return True
        return "numbers" in holds or (name in ("intensity", "alpha") and name in holds)

    fields = {name: column for name, column in cloud.fields.items() if is_held(name, column)}
    keeps_crs = "crs" in holds or ("wkt" in holds and as_wkt(header.crs) is not None)
    corners = np.asarray(cloud.faces).ravel()
    parts = {
        "normals": cloud.normals is not None and "normals" not in holds,
        "faces": cloud.faces is not None and "faces" not in holds,
        "points on no face": writer.needs_faces and not np.bincount(corners, None, len(cloud)).all(),
        "the sensor's position": cloud.viewpoint is not None and "viewpoint" not in holds,
        "the coordinate system": bool(header.crs) and not keeps_crs,
        f"the unit ({unit_name(header.unit)})": not header.crs and header.unit not in (None, 1) and "unit" not in holds,
        "colours beyond 8 bits": "8-bit colour" in holds and bool(colour) and colour["red"].dtype != np.uint8,
    }
    lost = [name for name in cloud.fields if name not in fields] + [name for name, is_lost in parts.items() if is_lost]
    if "64-bit integers" not in holds:
        lost += [f"the last digits of {name}" for name, own in fields.items() if not fits_a_double(own)]
    return changed(cloud, fields=fields), lost
