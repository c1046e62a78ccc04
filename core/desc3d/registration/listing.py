"""The scans that a list of clouds, files and folders stands for."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.errors import InputError, NotAScanError
from desc3d.files import as_cloud, read, scans_in, station_rows
from desc3d.files.merging import SCAN
from desc3d.files.poses import is_tum
from desc3d.files.reading import Columns, ScanFile, column_names
from desc3d.files.stations import station_of
from desc3d.geometry import Cloud

MOST_SCANS = 5000
_MOST_POSE_BYTES = 1000 * MOST_SCANS


class Found(ScanFile):
    """A file that was not named, but lay in a folder."""

    def read(self) -> Cloud | None:
        """None for notes and tables of two columns, and for the poses and merged clouds of an earlier run."""
        is_txt = self.path.suffix.lower() == ".txt"
        if is_txt and _holds_poses(self.path):
            return None
        try:
            cloud = read(self)
        except InputError as error:
            if is_txt and isinstance(error.__cause__, NotAScanError):
                return None
            raise
        has_two_columns = is_txt and len(cloud) and not cloud.points[:, 2].any()
        return None if SCAN in cloud.fields or has_two_columns else cloud


@dataclass(frozen=True)
class Station:
    """One of the scans of a project, which is a file or a cloud."""

    project: Any
    number: int


def loaded(given: Mapping[int, Any]) -> Iterator[tuple[int, Cloud]]:
    """Each one's cloud. A project is read once for all its stations."""
    project, rows = None, {}
    for place, scan in given.items():
        if isinstance(scan, Station) and project is None:
            rows = station_rows(project := as_cloud(scan.project))
        if isinstance(scan, Station) and project is not None:
            yield place, station_of(project, scan.number, rows[scan.number])
        else:
            yield place, as_cloud(scan)


def _holds_poses(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.stat().st_size <= _MOST_POSE_BYTES:
            lines = (line.partition(b"#")[0].split() for line in path.read_bytes().splitlines())
            rows = np.array(list(filter(None, lines)), float)
            if rows.shape[1:] == (12,):  # KITTI's
                return bool(np.allclose(np.linalg.det(rows.reshape(-1, 3, 4)[..., :3]), 1, atol=0.01))
            are_matrices = rows.shape[1:] == (4,) and len(rows) % 4 == 0 and np.all(rows[3::4] == [0, 0, 0, 1])
            return bool(are_matrices or is_tum(rows))
    return False


def listed(scans: Any, columns: Columns = None, most: int = MOST_SCANS) -> list[Any]:
    """With each folder replaced by what is `Found` in it, and each file there once, as a `ScanFile`."""
    found: dict[Any, Any] = {}
    names = column_names(columns)
    for place, scan in enumerate([scans] if isinstance(scans, str | os.PathLike | Cloud) else scans):
        if not isinstance(scan, str | os.PathLike):
            found[place] = scan
        elif Path(scan).is_dir():
            found |= {own.resolve(): Found(own, names) for own in scans_in(Path(scan)) if own.resolve() not in found}
        else:
            found[Path(scan).resolve()] = ScanFile(Path(scan), names)
        if len(found) > most:
            raise InputError(f"At most {most} scans can be taken at once.")
    return list(found.values())
