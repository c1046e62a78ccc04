"""Whole shapes, stacked in a NumPy file."""

import zipfile
from pathlib import Path

import numpy as np

from desc3d.geometry import Cloud
from desc3d.interfaces import Dataset, InputError, Scene


class Arrays(Dataset):
    """An `.npz` with `points` of (shapes, N, 3), and optionally each one's `keypoint_index` rows, padded with -1."""

    thread_safe = True

    def __init__(self, config: Dataset.Config, path: Path) -> None:
        super().__init__(config, path)
        try:
            with np.load(path) as file:
                points, labels = file["points"].astype(np.float64), file.get("keypoint_index")
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: truncated, or not an .npz with an array `points` ({error}).") from error
        if points.ndim != 3 or points.shape[2] != 3 or not points.size or not np.isfinite(points).all():
            raise InputError(f"{path}: `points` must be finite and of shape (shapes, N, 3), and is {points.shape}.")
        if labels is not None and not (
            labels.dtype.kind in "iu" and labels.shape[:-1] == (len(points),) and (labels < points.shape[1]).all()
        ):
            raise InputError(f"{path}: `keypoint_index` must hold, for each shape, rows of its points or -1.")
        clouds = {number: Cloud(own, f"shape {number} of {path}") for number, own in enumerate(points)}
        rows = {} if labels is None else {number: own[own >= 0].astype(np.int64) for number, own in enumerate(labels)}
        self.scene = Scene(path.stem, clouds, labels=rows)

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.suffix.lower() == ".npz" and path.is_file()

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> Scene:
        return [self.scene][index]
