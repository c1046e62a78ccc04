"""The scans that a list of clouds, files and folders stands for."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.errors import InputError, NotAScanError
from desc3d.files import read, scans_in
from desc3d.files.merging import SCAN
from desc3d.geometry import Cloud

MOST_SCANS = 5000


@dataclass(frozen=True)
class Found:
    """A file that was not named, but lay in a folder."""

    path: Path

    def read(self) -> Cloud | None:
        """None for notes, and for the poses and merged clouds of an earlier run."""
        try:
            cloud = read(self.path)
        except InputError as error:
            if isinstance(error.__cause__, NotAScanError) and self.path.suffix.lower() == ".txt":
                return None
            raise
        last = cloud.fields.get("column_4", np.zeros(1))
        is_poses = len(last) % 4 == 0 < len(last) and np.all(last[3::4] == 1) and not cloud.points[3::4].any()
        return None if is_poses or SCAN in cloud.fields else cloud


def listed(scans: Any) -> list[Any]:
    """With each folder replaced by what is `Found` in it, and each file there once."""
    found: dict[Any, Any] = {}
    for place, scan in enumerate([scans] if isinstance(scans, str | os.PathLike | Cloud) else scans):
        if not isinstance(scan, str | os.PathLike):
            found[place] = scan
        elif Path(scan).is_dir():
            found |= {path.resolve(): Found(path) for path in scans_in(Path(scan)) if path.resolve() not in found}
        else:
            found[Path(scan).resolve()] = Path(scan)
        if len(found) > MOST_SCANS:
            raise InputError(f"At most {MOST_SCANS} scans can be aligned at once.")
    return list(found.values())
