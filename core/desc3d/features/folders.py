"""Describing every scan of a folder, in one process or several, and resuming where an earlier run stopped."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.spatial import KDTree

from desc3d.compute import ProcessGroup
from desc3d.errors import InputError
from desc3d.features.description import Features, describe, save_features
from desc3d.features.detection import DetectorSource, open_detector
from desc3d.files import in_unit, read, scans_in, usable, write_atomically
from desc3d.files.reading import Columns, column_names
from desc3d.geometry import pick_radius
from desc3d.geometry.voxels import typical_radius
from desc3d.pipelines import Device, Source, ready
from desc3d.pipelines.arguments import check_count, choose_radius
from desc3d.pipelines.composing import preset_with
from desc3d.pipelines.devices import on_best_device
from desc3d.progress import progress_bar
from desc3d.threads import own_threads

# A folder's radius is picked from about this many of its scans.
_SAMPLE = 100

# What a scan's file of features is: there is none to use; it is up to date; or it is another scan's of the same name.
State = Literal["due", "current", "foreign"]


@dataclass(frozen=True)
class DescribedFolder:
    """For each scan, the file of its `Features`, or why it has none."""

    files: dict[Path, Path]
    failures: dict[Path, str]
    radius: float


@own_threads()
@on_best_device
def describe_folder(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    keypoints: int = 5000,
    pipeline: Source = "default",
    radius: float | str | None = None,
    device: Device = None,
    seed: int = 0,
    detector: DetectorSource | None = None,
    replace: bool = False,
    progress: bool = False,
    distributed: bool = True,
    *,
    columns: Columns = None,
) -> DescribedFolder:
    """Write each scan's features into a folder, all at one radius.

    A scan is known by its content. It is passed over if its features are there, and described again if it has changed.

    Args:
        folder: The scans.
        out: The folder that gets an `.npz` for each, which `Features.load` opens.
        keypoints: As for `describe`, and so are `pipeline`, `radius`, `device`, `seed` and `detector`.
        replace: Whether to replace features that were made with other settings, or of another folder's scans.
        progress: Whether to show progress on stderr.
        distributed: Whether the processes of `torchrun` share the scans.
        columns: As for `read`.

    Returns:
        `files`, from each scan to its features; `failures`, from each scan that has none to why; and the `radius`.

    Example:
        done = desc3d.describe_folder("scans/", "features/", keypoints=200)
        features = [desc3d.Features.load(file) for file in done.files.values()]
    """
    scans, out, processes = scans_in(Path(folder)), Path(out), ProcessGroup.joined(distributed)
    if out.exists() and (not out.is_dir() or out.samefile(folder)):
        raise InputError(f"{out} must be a folder, and not the scans' own.")
    if not os.access(out if out.exists() else out.parent, os.W_OK):
        raise InputError(f"Cannot write into {out}: it is read-only, or its parent is missing or read-only.")
    clash = len({scan.stem.lower() for scan in scans}) < len(scans)
    files = {scan: out / f"{scan.name if clash else scan.stem}.npz" for scan in scans}
    model, names = ready(pipeline, device), column_names(columns)
    chooser = model.detector if detector is None else open_detector(detector, device)
    asked = model.spec.radius if radius is None else radius
    settings = {"model": model.fingerprint(), "detector": chooser.fingerprint(), "keypoints": check_count(keypoints)}
    settings |= {"radius": asked if asked == "auto" else choose_radius(asked, ()), "seed": seed}
    support, due = _prepare(out, settings | ({"columns": list(names)} if names else {}), files, replace, processes)
    failures = []
    with progress_bar(progress and processes.is_rank_0) as bar:
        for scan in bar.track(processes.share(due), description="describing"):
            try:
                if files[scan].exists() and not replace and Features.load(files[scan]).model != settings["model"]:
                    raise InputError(f"{files[scan]} is from another model. Replace it with --force.")
                digests = _digests(scan)  # first, in case it changes meanwhile
                features = describe(read(scan, names), keypoints, model, support, None, seed, chooser)
                if not features.valid.any():
                    raise InputError(f"{scan}: no keypoint is valid, so radius {support:g} does not suit its size.")
            except InputError as error:
                failures.append((scan, str(error)))
            else:
                save_features(files[scan], features, True, digests)
    failed = dict(processes.gathered(failures))
    return DescribedFolder({scan: file for scan, file in files.items() if scan not in failed}, failed, support)


def _prepare(
    out: Path, settings: dict[str, Any], files: dict[Path, Path], replace: bool, processes: ProcessGroup
) -> tuple[float, list[Path]]:
    """The radius, and the scans to describe. `out` then holds these settings, and no features made with others."""
    record = out / "settings.json"
    present, radius = [file for file in (record, *files.values()) if file.exists()], _earlier_radius(record, settings)
    conflict = f"{present[0]} is from a run with other settings" if present else ""
    if radius is not None:
        states = processes.gathered((scan, _state(scan, files[scan])) for scan in processes.share(list(files)))
        if not (foreign := [scan for scan, state in states if state == "foreign"]):
            return radius, [scan for scan, state in states if state == "due"]
        conflict = f"{files[foreign[0]]} holds the features of another scan than {foreign[0]}"
    if conflict and not replace:
        conflict += _other_preset(present[-1], settings["model"])
        raise InputError(f"{conflict}. Choose another folder with --out, or replace it with --force.")
    is_auto = settings["radius"] == "auto"
    radius = _common_radius(list(files), settings.get("columns"), processes) if is_auto else float(settings["radius"])
    processes.wait()  # until all have seen the folder as it was
    if processes.is_rank_0:
        out.mkdir(exist_ok=True)
        for file in present:
            file.unlink()
        write_atomically(record, json.dumps({"settings": settings, "radius": radius}).encode())
    processes.wait()
    return radius, list(files)


def _other_preset(file: Path, model: str) -> str:
    """Words that name the preset of stored features, so that the user can go on with it."""
    with suppress(InputError):
        if (stored := Features.load(file).model) != model and (name := preset_with(stored)):
            return f", by the preset '{name}'"
    return ""


def _earlier_radius(record: Path, settings: dict[str, Any]) -> float | None:
    """That of an earlier run with these settings."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        earlier = json.loads(record.read_bytes())
        if {key: value for key, value in earlier["settings"].items() if key != "folder"} == settings:
            return float(earlier["radius"])
    return None


def _digests(scan: Path) -> dict[str, str]:
    """Of its bytes and of its place. The path itself could tell whose computer the features came from."""
    try:
        with scan.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{scan}: {error.strerror}.") from error
    return {"scan_content": content, "scan_path": hashlib.sha256(bytes(scan.parent.resolve() / scan.name)).hexdigest()}


def _state(scan: Path, file: Path) -> State:
    try:
        features, ours = Features.load(file), _digests(scan)
        with np.load(file) as arrays:
            theirs = {key: arrays[key].item() for key in ours if key in arrays}
        if theirs.keys() == ours.keys():
            same_place = theirs["scan_path"] == ours["scan_path"]
            return "current" if theirs["scan_content"] == ours["scan_content"] else "due" if same_place else "foreign"
        # Features without digests are this scan's if their keypoints are its points, and carry its time if current.
        cloud = read(scan)
        points = np.concatenate([cloud.points, usable(cloud).points])
        if KDTree(points, balanced_tree=False).query(features.keypoints)[0].max(initial=0) > 1e-6 * features.radius:
            return "foreign"
        return "current" if file.stat().st_mtime_ns == scan.stat().st_mtime_ns else "due"
    except InputError:  # it is named when its turn comes
        return "due"


def _common_radius(scans: Sequence[Path], columns: Columns, processes: ProcessGroup) -> float:
    def radius_of(scan: Path) -> float:
        return pick_radius([in_unit(usable(read(scan, columns)))])

    radii = []
    for scan in processes.share(scans[:: len(scans) // _SAMPLE + 1]):
        with suppress(InputError):  # it is named when its turn comes
            radii.append(radius_of(scan))
    return typical_radius(processes.gathered(radii) or [radius_of(scans[0])])
