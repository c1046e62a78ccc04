"""A folder of scans with no poses."""

from pathlib import Path

from desc3d.files import scans_among
from desc3d.interfaces import Dataset, Scene


def scans_below(folder: Path) -> list[Path]:
    """The cloud files at any depth, leaving out hidden ones, such as the `._` twins that macOS writes."""
    shown = (path for path in folder.rglob("*") if not any(p.startswith(".") for p in path.relative_to(folder).parts))
    return sorted(scans_among(shown))


class Folder(Dataset):
    """Every cloud file in a folder and its subfolders, as one scene."""

    thread_safe = True

    def __init__(self, config: Dataset.Config, path: Path) -> None:
        super().__init__(config, path)
        self.scenes = [Scene(str(path), dict(enumerate(scans_below(path))))]

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(scans_below(path))

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> Scene:
        return self.scenes[index]
