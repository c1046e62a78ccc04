"""Clouds from files."""

import os
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from desc3d import registry
from desc3d.errors import FormatError, InputError
from desc3d.files.conversion import checked
from desc3d.files.formats import cloud_suffixes, format_to_read, suffix_of
from desc3d.geometry import Cloud

KEYPOINTS_ENDING = "-keypoints"


def read(path: str | os.PathLike[str]) -> Cloud:
    """A scan or mesh in float64, with all its fields. Points that are not finite are dropped and counted."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder, not a file' if path.is_dir() else 'no such file'}.")
    reader = format_to_read(path)
    try:
        cloud = checked(reader(reader.Config()).read(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except FormatError as error:
        raise InputError(f"{path}: {error}.") from error
    except Exception as error:  # the libraries fail in many ways on a damaged file
        cause = " ".join(str(error).split()).partition("; use `usecols`")[0].rstrip(".")
        raise InputError(f"{path}: truncated, or not a readable {path.suffix[1:].upper()} file ({cause}).") from error
    cloud = replace(cloud, name=str(path), header=replace(cloud.header, paths=(path.resolve(),)))
    finite = cloud.finite_rows()
    return cloud if len(finite) == len(cloud) else replace(cloud.subset(finite), dropped=len(cloud) - len(finite))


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
