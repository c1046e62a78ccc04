"""The layout of KeypointNet (You et al. 2020)."""

import json
from pathlib import Path

import numpy as np

from desc3d.interfaces import Dataset, InputError, Scene


class KeypointNet(Dataset):
    """`annotations/<category>.json` and `pcds/<class>/<model>.pcd`: a scene for each category, or for one such file.

    With a `splits/test.txt`, only the models that it lists are used.
    """

    priority = 2
    thread_safe = True

    def __init__(self, config: Dataset.Config, path: Path) -> None:
        super().__init__(config, path)
        root, files = _locate(path)
        split = root / "splits" / "test.txt"
        listed = set(split.read_text(encoding="utf-8-sig").split()) if split.is_file() else None
        scenes = (_read_category(file, root, listed) for file in files)
        self.scenes = [scene for scene in scenes if scene.scans]
        if not self.scenes:
            raise InputError(f"{path} annotates no model{'' if listed is None else f' that {split} lists'}.")

    @classmethod
    def recognises(cls, path: Path) -> bool:
        root, files = _locate(path)
        return bool(files) and (root / "pcds").is_dir()

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, index: int) -> Scene:
        return self.scenes[index]


def _locate(path: Path) -> tuple[Path, list[Path]]:
    """The root, and the annotation files that the path stands for. `all.json` repeats the others."""
    if path.suffix == ".json":
        return path.absolute().parent.parent, [path]
    files = sorted(path.glob("annotations/[!.]*.json"))
    return path, [file for file in files if file.stem != "all"] or files


def _read_category(file: Path, root: Path, listed: set[str] | None) -> Scene:
    try:
        models = json.loads(file.read_bytes())
        models = [model for model in models if listed is None or f"{model['class_id']}-{model['model_id']}" in listed]
        scans = [root / "pcds" / model["class_id"] / f"{model['model_id']}.pcd" for model in models]
        labels = [
            np.array([label["pcd_info"]["point_index"] for label in model["keypoints"]], np.int64) for model in models
        ]
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{file}: truncated, or not KeypointNet's annotations ({error!r}).") from error
    return Scene(file.stem, dict(enumerate(scans)), labels=dict(enumerate(labels)))
