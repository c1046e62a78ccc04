"""The layout of the 3DMatch benchmark (Zeng et al. 2017), and of ETH's scans as Gojcic et al. 2019 packed them."""

import csv
import re
from pathlib import Path

import numpy as np

from desc3d.files import scans_among
from desc3d.geometry import Points
from desc3d.interfaces import Dataset, InputError, Pair, Scene
from desc3d_plugins.datasets.folder import scans_below

_NUMBERED = re.compile(r"(?:cloud_bin|Hokuyo)_(\d+)")


class ThreeDMatch(Dataset):
    """One scene, or a folder of scenes: `cloud_bin_<i>.ply` or `Hokuyo_<i>.ply` files, and a `gt.log`.

    The log is in the scene's folder or in `<scene>-evaluation` beside it. A folder of logs alone, such as
    `3DLoMatch/<scene>/gt.log`, takes its scans from the `<scene>` beside that folder.
    """

    priority = 1
    thread_safe = True

    def __init__(self, config: Dataset.Config, path: Path) -> None:
        super().__init__(config, path)
        found = _find_scenes(path)
        self.scenes = [_read_scene(log, folder) for log, folder in found]
        # Scans without a log are still there to be trained on.
        known = {folder for _, folder in found}
        if others := [scan for scan in scans_below(path.absolute()) if not known.intersection(scan.parents)]:
            self.scenes.append(Scene(f"{path} (unlabelled)", dict(enumerate(others))))

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_find_scenes(path))

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, index: int) -> Scene:
        return self.scenes[index]


def _find_scenes(root: Path) -> list[tuple[Path, Path]]:
    """Each log with the folder of its scans."""
    root = root.absolute()
    own = [log for log in (root / "gt.log", Path(f"{root}-evaluation") / "gt.log") if log.is_file()]
    found = []
    for log in own[:1] or sorted(root.glob("*/gt.log")):
        name = log.parent.name.removesuffix("-evaluation")
        places = (log.parent, log.parent.parent / name, log.parent.parent.parent / name)
        found.append((log, next((place for place in places if _numbered_scans(place)), log.parent)))
    return found


def _numbered_scans(folder: Path) -> dict[int, Path]:
    files = scans_among(sorted(folder.glob("*_*")))
    return dict(sorted((int(found[1]), path) for path in files if (found := _NUMBERED.fullmatch(path.stem))))


def _read_scene(log: Path, folder: Path) -> Scene:
    scans = _numbered_scans(folder)
    info = log.with_name("gt.info")
    information = _read_matrices(info, 6) if info.is_file() else {}
    table = log.with_name("overlap.tsv")
    overlaps = _read_overlaps(table) if table.is_file() else {}
    poses = _read_matrices(log, 4)
    if information and (lacking := poses.keys() - information.keys()):
        raise InputError(f"{info} has no entry for pair {min(lacking)} of {log.name}.")
    pairs = [Pair(*key, pose, information.get(key), overlaps.get(key)) for key, pose in poses.items()]
    for pair in pairs:
        rotation = pair.pose[:3, :3]
        if not (np.isfinite(pair.pose).all() and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.05)):
            raise InputError(f"{log}: the pose of pair {pair.target} {pair.source} is not rigid.")
        if missing := {pair.target, pair.source} - scans.keys():
            raise InputError(f"{log} names scan {min(missing)}, which is not in {folder}.")
    if not scans:
        raise InputError(f"{folder} has no cloud_bin_<i> or Hokuyo_<i> files.")
    lists = ((n, folder / "01_Keypoints" / f"{scans[n].stem}{gap}Keypoints.txt") for n in scans for gap in ("", "_"))
    return Scene(folder.name, scans, pairs, {number: path for number, path in lists if path.is_file()})


def _read_matrices(path: Path, size: int) -> dict[tuple[int, int], Points]:
    """Entries of a line `i j n` and a square matrix."""
    try:
        entries = np.array(path.read_text(encoding="utf-8-sig").split(), np.float64).reshape(-1, 3 + size**2)
        return {(int(entry[0]), int(entry[1])): entry[3:].reshape(size, size) for entry in entries}
    except (ValueError, OverflowError) as error:
        layout = f"a line `i j n` and a {size}x{size} matrix for each pair"
        raise InputError(f"{path}: truncated, or not {layout} ({error}).") from error


def _read_overlaps(path: Path) -> dict[tuple[int, int], float]:
    try:
        rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines(), delimiter="\t")
        return {(int(row["i"]), int(row["j"])): float(row["overlap"]) for row in rows}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a tab-separated table of i, j and overlap ({error}).") from error
