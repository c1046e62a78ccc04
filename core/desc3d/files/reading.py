"""Clouds from files."""

import os
import re
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from desc3d import registry
from desc3d.errors import FormatError, InputError, cause_of
from desc3d.files.conversion import checked
from desc3d.files.fields import usual_names
from desc3d.files.formats import cloud_suffixes, format_to_read, suffix_of
from desc3d.geometry import Cloud

KEYPOINTS_ENDING = "-keypoints"

Columns = str | Sequence[str] | None


@dataclass(frozen=True)
class ScanFile(os.PathLike[str]):
    """A path that carries the `columns` which `read` is to use for it."""

    path: Path
    columns: Columns = None

    def __fspath__(self) -> str:
        return str(self.path)


def read(path: str | os.PathLike[str], columns: Columns = None) -> Cloud:
    """Read a scan or a mesh, in the format that its name ends with.

    Args:
        path: The file.
        columns: What the columns of a text table or a plain `.npy` are, from the first on: `"id,y,x,z"`, or a list.
            They replace a header's names, and `_` leaves one as it is. Other formats name their own, and ignore this.

    Returns:
        A `Cloud` in float64, with all its fields. Points that are not finite are dropped, and counted in `dropped`.

    Example:
        cloud = desc3d.read("source.ply")
        print(cloud.points.shape, list(cloud.fields))
    """
    columns = column_names(path.columns if columns is None and isinstance(path, ScanFile) else columns)
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder, not a file' if path.is_dir() else 'no such file'}.")
    kind = format_to_read(path)
    reader = kind(kind.Config(**{"columns": columns} if columns and "columns" in kind.Config.model_fields else {}))
    try:
        cloud = checked(reader.read(path))
        finite = cloud.finite()
    except MemoryError as error:
        raise InputError(f"{path}: there is not enough memory to read it.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except (FormatError, ImportError) as error:
        raise InputError(f"{path}: {error}.") from error
    except Exception as error:  # the libraries fail in many ways on a damaged file
        cause = cause_of(error).partition("; use `usecols`")[0]
        raise InputError(f"{path}: truncated, or not a readable {path.suffix[1:].upper()} file ({cause}).") from error
    header = replace(cloud.header, paths=(path.resolve(),))
    return replace(finite, name=str(path), dropped=cloud.dropped + len(cloud) - len(finite), header=header)


def column_names(columns: Columns) -> tuple[str, ...] | None:
    """As a tuple, with an empty name for a column that is left as it is."""
    if columns is None:
        return None
    given = (
        re.split(",|;" if re.search("[,;]", columns) else r"\s+", columns.strip())
        if isinstance(columns, str)
        else columns
    )
    names = tuple("" if str(name).strip() in ("_", "-") else str(name).strip() for name in given)
    named = list(filter(None, names))
    with suppress(FormatError):
        if len(set(named)) == len(named) and set(usual_names(named)) >= set("xyz"):
            return names
    raise InputError(f"The columns must name x, y and z, and nothing twice, as in `id,y,x,z`; not {columns!r}.")


def scans_among(files: Iterable[Path], also_generic: bool = False) -> list[Path]:
    """Those with a scan's suffix, but for our results. Suffixes like .txt count if asked for, or if no others do."""
    suffixes, generic = cloud_suffixes(), {each for entry in registry.entries("format") for each in entry.generic}
    found = {path: suffix for path in files if (suffix := suffix_of(path, suffixes)) and path.is_file()}
    stems = {path.with_suffix("") for path in found}
    found = {path: suffix for path, suffix in found.items() if not _is_result(path, stems)}
    return [path for path, suffix in found.items() if also_generic or suffix not in generic] or list(found)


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
        raise InputError(f"{folder} holds no scans; the formats are {', '.join(cloud_suffixes())}.")
    return sorted(scans, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(30), path.name.lower()), path))
