"""Which registered format a file has. Nothing is imported until a file of that format is met."""

from pathlib import Path
from typing import Any

from desc3d import registry
from desc3d.errors import InputError
from desc3d.geometry import Cloud


def cloud_suffixes() -> list[str]:
    """Of every installed format."""
    return sorted({suffix for entry in registry.entries("format") for suffix in entry.suffixes})


def suffix_of(path: Path, suffixes: list[str]) -> str:
    """The longest of these that ends the name, in any case; empty if none does."""
    return max(filter(path.name.lower().endswith, suffixes), key=len, default="")


def format_to_read(path: Path) -> Any:
    """The `Format` subclass for a file."""
    if not (found := _format_of(path)):
        raise InputError(f"{path}: cannot read this format; the formats are {', '.join(cloud_suffixes())}.")
    return found


def format_to_write(path: Path, cloud: Cloud | None = None) -> Any:
    """The `Format` subclass for a file, which must be able to write it."""
    if not (found := _format_of(path)) or not found.writes():
        suffixes = sorted(each for entry, own in registry.loadable("format") if own.writes() for each in entry.suffixes)
        raise InputError(f"{path}: cannot write this format; the formats are {', '.join(suffixes)}.")
    if cloud is not None and cloud.faces is None and found.needs_faces:
        raise InputError(f"{path}: this format holds only triangles, and {cloud.name} has none.")
    return found


def _format_of(path: Path) -> Any:
    suffix = suffix_of(path, cloud_suffixes())
    entries = [entry for entry in registry.entries("format") if suffix in entry.suffixes]
    if not entries:
        return None
    if len(entries) > 1:
        rivals = " and by ".join(f"'{entry.name}' from {entry.origin}" for entry in entries)
        raise InputError(f"{path}: {suffix} files are claimed by {rivals}; uninstall one.")
    found = entries[0].load()
    if absent := found.absent():
        raise InputError(f"{path}: {suffix} files need {' and '.join(absent)}, which must be installed first.")
    return found
