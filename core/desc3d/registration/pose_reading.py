"""Reading one pose, as this and other programs write it."""

import json
import os
from pathlib import Path

import numpy as np

from desc3d.errors import InputError, cause_of
from desc3d.geometry import Points

_MOST_BYTES = 2**20


def read_pose(path: str | os.PathLike[str]) -> Points:
    """(3, 4) or (4, 4), from `.npy`, from `.json` with or without the key `transform`, or from text.

    Text has 12 or 16 numbers in rows, apart by spaces or commas. In a 3DMatch `.log`, they follow a line of three.
    """
    path, suffix = Path(path), Path(path).suffix.lower()
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is too large")
        if suffix == ".npy":
            numbers = np.load(path).astype(np.float64)
        elif suffix == ".json":
            content = json.loads(path.read_bytes())
            numbers = np.array(content.get("transform", []) if isinstance(content, dict) else content, np.float64)
        else:
            numbers = _in_text(path.read_text("utf-8-sig", "replace"))[3 * (suffix == ".log") :]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, EOFError) as error:
        raise InputError(f"{path} holds no pose: {cause_of(error)}.") from error
    if numbers.size not in (12, 16) or (numbers.ndim > 1 and numbers.shape[-1] != 4):
        raise InputError(f"{path} must hold one 4x4 or 3x4 matrix, and has {numbers.size} numbers.")
    return np.asarray(numbers.reshape(-1, 4))


def _in_text(text: str) -> Points:
    if "\0" in text:
        raise ValueError("it is not UTF-8 text")
    rows = (line.partition("#")[0].translate(str.maketrans(',;[]"', " " * 5)).split() for line in text.splitlines())
    return np.array([float(word) for row in rows for word in row])
