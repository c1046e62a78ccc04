"""Models, scenes, and a table of the true instances."""

import csv
from pathlib import Path

import numpy as np

from desc3d.files import scans_in
from desc3d.interfaces import Dataset, InputError, Pair, Scene

_TRUTH = "truth.tsv"
_POSE = [name for row in range(3) for name in (f"r{row}0", f"r{row}1", f"r{row}2", f"t{row}")]


class Objects(Dataset):
    """A folder, or a folder of them, with `models/`, `scenes/` and `truth.tsv`.

    A row of that table is an instance: the stems of its `scene` and `model`, its pose from model to scene as `r00`,
    `r01`, `r02`, `t0` up to `t2`, and perhaps `symmetric`, which is 0 or 1.
    """

    priority = 1
    thread_safe = True

    def __init__(self, config: Dataset.Config, path: Path) -> None:
        super().__init__(config, path)
        self.scenes = [scene for table in _tables(path) for scene in _read_scenes(table)]

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_tables(path))

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, index: int) -> Scene:
        return self.scenes[index]


def _tables(path: Path) -> list[Path]:
    tables = [path / _TRUTH, *sorted(path.glob(f"*/{_TRUTH}"))]
    return [own for own in tables if own.is_file() and all((own.parent / x).is_dir() for x in ("models", "scenes"))]


def _read_scenes(table: Path) -> list[Scene]:
    models, scenes = (scans_in(table.parent / name) for name in ("models", "scenes"))
    numbers, pairs = {path.stem: n for n, path in enumerate(models, 1)}, {path.stem: list[Pair]() for path in scenes}
    try:
        for row in csv.DictReader(table.read_text("utf-8-sig").splitlines(), delimiter="\t"):
            pose = np.array([*(float(row[name]) for name in _POSE), 0, 0, 0, 1]).reshape(4, 4)
            symmetric = bool(float(row.get("symmetric") or 0))
            pairs[row["scene"].strip()].append(Pair(0, numbers[row["model"].strip()], pose, symmetric=symmetric))
    except KeyError as error:
        raise InputError(f"{table}: there is no column, model or scene {error}.") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{table}: not a tab-separated table of instances ({error}).") from error
    listed = dict(enumerate(models, 1))
    return [Scene(path.stem, {0: path} | listed, pairs[path.stem], models=list(listed)) for path in scenes]
