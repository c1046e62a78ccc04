"""A moving scanner's keyframes, with their poses."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from desc3d.files import POSES_OF_FOLDER, read_poses, scans_in
from desc3d.geometry import make_pose
from desc3d.interfaces import Dataset, InputError, Scene


class Sequence(Dataset):
    """A folder of scans, in the order of their names' numbers, and a `poses.txt` in KITTI's or TUM's format."""

    priority = 1
    thread_safe = True

    def __init__(self, config: Dataset.Config, path: Path) -> None:
        super().__init__(config, path)
        scans, poses = _keyframes(path), read_poses(path / POSES_OF_FOLDER)
        placed = np.array([make_pose(pose[:3, :3], pose[:3, 3]) for pose in poses])
        self.scene = Scene(path.resolve().name, dict(enumerate(scans)), poses=dict(enumerate(placed)))

    @classmethod
    def recognises(cls, path: Path) -> bool:
        with suppress(InputError):
            return len(read_poses(path / POSES_OF_FOLDER)) == len(_keyframes(path)) and not (path / "gt.log").exists()
        return False

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> Scene:
        return [self.scene][index]


def _keyframes(folder: Path) -> list[Path]:
    return [scan for scan in scans_in(folder) if scan.name != POSES_OF_FOLDER]
