"""Opening a dataset by its name or by the layout of a folder."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from desc3d import registry
from desc3d.errors import InputError, nearest_names
from desc3d.files import cloud_suffixes, usable
from desc3d.interfaces import Dataset, Scene

Data = str | os.PathLike[str] | Dataset

_GENERATED_SCENES = 20


def open_dataset(data: Data | None) -> Dataset:
    """A folder, the name of a dataset that generates its scenes, or None for the default one."""
    if isinstance(data, Dataset):
        return data
    name = registry.default("dataset").name if data is None else os.fspath(data)
    path = Path(name)
    kinds: dict[str, type[Dataset]] = {entry.name: kind for entry, kind in registry.loadable("dataset")}
    generated = {name: kind for name, kind in kinds.items() if kind.generated}
    if data is None or (name in generated and not path.exists()):
        return generated[name](generated[name].Config())
    if not path.exists():
        if any(name == entry.name for entry in registry.entries("dataset")):
            registry.get("dataset", name)  # if it is broken, that is the cause
        hint = "" if len(path.parts) > 1 else f" Nor is it a generated dataset. {nearest_names(name, generated)}"
        raise InputError(f"{path}: no such folder.{hint}")
    for kind in sorted(kinds.values(), key=lambda kind: -kind.priority):
        if kind.recognises(path):
            return kind(kind.Config(), path)
    raise InputError(f"{path} is not a dataset, nor a folder of scans ({', '.join(cloud_suffixes())}).")


def open_datasets(data: Data | Sequence[Data] | None) -> list[Dataset]:
    """As `open_dataset`, for one or several."""
    sources = data if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    return [open_dataset(source) for source in sources or [None]]


def first_scenes(dataset: Dataset, sample: int | None) -> list[Scene]:
    """All scenes; of a dataset that generates them, the first `sample`."""
    count = min(sample or _GENERATED_SCENES, len(dataset)) if dataset.generated else len(dataset)
    return [dataset[index] for index in range(count)]


def survey(dataset: Dataset) -> tuple[str, str]:
    """What a dataset holds in words, and a digest of it. Reads every file, so that a bad one is met at once."""
    if dataset.generated:
        return dataset_name(dataset), dataset_name(dataset) + dataset.config.model_dump_json()
    digest, scans, pairs = hashlib.sha256(), 0, 0
    for scene in (dataset[index] for index in range(len(dataset))):
        for number in scene.scans:
            digest.update(usable(scene.cloud(number)).points.tobytes())
        for pair in scene.pairs:
            digest.update(f"{pair.target} {pair.source}".encode() + pair.pose.tobytes())
        scans, pairs = scans + len(scene.scans), pairs + len(scene.pairs)
    return f"{dataset_name(dataset)} ({scans} scans{f', {pairs} pairs' * bool(pairs)})", digest.hexdigest()


def dataset_name(dataset: Dataset) -> str:
    """A name for records that travel, such as a model file: the folder's own, without its parents."""
    if dataset.path:
        return dataset.path.resolve().name
    names = (entry.name for entry, kind in registry.loadable("dataset") if kind is type(dataset))
    return next(names, type(dataset).__name__)
