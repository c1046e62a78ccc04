"""Describing every scan of a folder, in one process or several, and taking up where an earlier run stopped."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from desc3d.compute import ProcessGroup
from desc3d.errors import InputError
from desc3d.features.description import Features, describe
from desc3d.features.detection import DetectorSource, open_detector
from desc3d.files import read, scans_in, usable, write_atomically
from desc3d.geometry import pick_radius
from desc3d.geometry.voxels import typical_radius
from desc3d.pipelines import Device, Source, ready
from desc3d.pipelines.arguments import check_count, choose_radius
from desc3d.pipelines.devices import on_best_device
from desc3d.progress import progress_bar
from desc3d.threads import own_threads

# A folder's radius is picked from about this many of its scans.
_SAMPLE = 100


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
) -> DescribedFolder:
    """Write each scan's features into the folder `out`, all at one radius. The options are `describe`'s.

    Scans whose features are there already are passed over. Under `torchrun` the processes share the scans.
    """
    scans, out, processes = scans_in(Path(folder)), Path(out), ProcessGroup.joined(distributed)
    if out.exists() and (not out.is_dir() or out.samefile(folder)):
        raise InputError(f"{out} must be a folder, and not the scans' own.")
    clash = len({scan.stem.lower() for scan in scans}) < len(scans)
    files = {scan: out / f"{scan.name if clash else scan.stem}.npz" for scan in scans}
    model = ready(pipeline, device)
    chooser = model.detector if detector is None else open_detector(detector, device)
    asked = model.spec.radius if radius is None else radius
    asked = asked if asked == "auto" else choose_radius(asked, ())
    settings = {"folder": Path(folder).resolve().name, "model": model.fingerprint(), "detector": chooser.fingerprint()}
    support = _prepare(
        out, settings | {"keypoints": check_count(keypoints), "radius": asked, "seed": seed}, files, replace, processes
    )

    def is_done(scan: Path) -> bool:
        return files[scan].exists() and files[scan].stat().st_mtime_ns == scan.stat().st_mtime_ns

    failures = []
    left = processes.gathered([scan for scan in scans if not is_done(scan)] if processes.is_rank_0 else [])
    with progress_bar(progress and processes.is_rank_0) as bar:
        for scan in bar.track(processes.share(left), description="describing"):
            try:
                if files[scan].exists() and not replace and Features.load(files[scan]).model != settings["model"]:
                    raise InputError(f"{files[scan]} is from another model. Replace it with --force.")
                changed = scan.stat().st_mtime_ns
                features = describe(scan, keypoints, model, support, None, seed, chooser)
                if not features.valid.any():
                    raise InputError(f"{scan}: no keypoint is valid, so radius {support:g} does not suit its size.")
                features.save(files[scan], replace=True)
                os.utime(files[scan], ns=(changed, changed))  # by which it is known to be current
            except InputError as error:
                failures.append((scan, str(error)))
    failed = dict(processes.gathered(failures))
    return DescribedFolder({scan: file for scan, file in files.items() if scan not in failed}, failed, support)


def _prepare(
    out: Path, settings: dict[str, Any], files: dict[Path, Path], replace: bool, processes: ProcessGroup
) -> float:
    """The radius. `out` then holds a record of these settings, and no features that were made with others."""
    record = out / "settings.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        earlier = json.loads(record.read_bytes())
        if earlier["settings"] == settings:
            return float(earlier["radius"])
    present = [file for file in (record, *files.values()) if file.exists()]
    if present and not replace:
        raise InputError(
            f"{present[0]} is from a run with other settings. Choose another folder, or replace it with --force."
        )
    radius = _common_radius(list(files), processes) if settings["radius"] == "auto" else float(settings["radius"])
    processes.wait()  # until all have seen the folder as it was
    if processes.is_rank_0:
        out.mkdir(exist_ok=True)
        for file in present:
            file.unlink()
        write_atomically(record, json.dumps({"settings": settings, "radius": radius}).encode())
    processes.wait()
    return radius


def _common_radius(scans: Sequence[Path], processes: ProcessGroup) -> float:
    radii = []
    for scan in processes.share(scans[:: len(scans) // _SAMPLE + 1]):
        with suppress(InputError):  # it is named when its turn comes
            radii.append(pick_radius([usable(read(scan))]))
    return typical_radius(processes.gathered(radii) or [pick_radius([usable(read(scans[0]))])])
