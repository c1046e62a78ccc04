"""Opening a dataset by its name or by the layout of a folder."""

import os
from pathlib import Path

from desc3d import registry
from desc3d.errors import InputError, nearest_names
from desc3d.files import CLOUD_SUFFIXES
from desc3d.interfaces import Dataset

Data = str | os.PathLike[str] | Dataset


def open_dataset(data: Data | None) -> Dataset:
    """A folder, the name of a dataset that generates its scenes, or None for the default one."""
    if isinstance(data, Dataset):
        return data
    name = registry.default("dataset").name if data is None else os.fspath(data)
    path = Path(name)
    kinds: dict[str, type[Dataset]] = {entry.name: entry.load() for entry in registry.entries("dataset")}
    generated = {name: kind for name, kind in kinds.items() if kind.generated}
    if data is None or (name in generated and not path.exists()):
        return generated[name](generated[name].Config())
    if not path.exists():
        hint = "" if len(path.parts) > 1 else f" Nor is it a generated dataset. {nearest_names(name, generated)}"
        raise InputError(f"{path}: no such folder.{hint}")
    for kind in sorted(kinds.values(), key=lambda kind: -kind.priority):
        if kind.recognises(path):
            return kind(kind.Config(), path)
    raise InputError(f"{path} is not a folder of scans ({', '.join(CLOUD_SUFFIXES)}).")


def dataset_name(dataset: Dataset) -> str:
    """A name for records that travel, such as a model file: the folder's own, without its parents."""
    if dataset.path:
        return dataset.path.resolve().name
    names = (entry.name for entry in registry.entries("dataset") if entry.load() is type(dataset))
    return next(names, type(dataset).__name__)
