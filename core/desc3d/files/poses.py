"""Reading poses, as this and other programs write them."""

import json
import os
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from desc3d.errors import InputError, cause_of
from desc3d.geometry import Points

# The file that holds the poses of a folder's keyframes.
POSES_OF_FOLDER = "poses.txt"
_MOST_BYTES = 2**28


def read_pose(path: str | os.PathLike[str]) -> Points:
    """(3, 4) or (4, 4), from a file that `read_poses` finds one in."""
    if len(poses := read_poses(path)) != 1:
        raise InputError(f"{os.fspath(path)} must hold one pose, and has {len(poses)}.")
    return np.asarray(poses[0])


def read_poses(path: str | os.PathLike[str]) -> Points:
    """(N, 4, 4) or (N, 3, 4), from `.npy`, from `.json` as a result or as bare matrices, or from text.

    Text has 16 numbers for each, or 12 as in KITTI, apart by spaces or commas. In a `.log`, they follow three more.
    Rows of 8 are TUM's: a time, a position and a quaternion whose scalar comes last.
    """
    path, suffix = Path(path), Path(path).suffix.lower()
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is too large")
        if suffix == ".npy":
            numbers = np.load(path).astype(np.float64)
        elif suffix == ".json":
            content = json.loads(path.read_bytes())
            if isinstance(content, dict):
                content = [each.get("transform") for each in content.get("scans", [content]) if each.get("transform")]
            numbers = np.array(content, np.float64)
        else:
            numbers = _in_text(path.read_text("utf-8-sig", "replace"))
            numbers = numbers.reshape(-1, 19)[:, 3:].ravel() if suffix == ".log" else numbers
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, AttributeError, EOFError) as error:
        raise InputError(f"{path} holds no pose: {cause_of(error)}.") from error
    rows = numbers.reshape(-1, 4) if numbers.size % 4 == 0 else np.empty((0, 4))
    # A matrix whose last row is wrong is named as such later.
    size = 4 if len(rows) % 4 == 0 and (len(rows) % 3 or np.allclose(rows[3::4], [0, 0, 0, 1], atol=1e-6)) else 3
    if not len(rows) or len(rows) % size or (numbers.ndim > 1 and numbers.shape[-1] not in (4, 12, 16)):
        raise InputError(f"{path} must hold 4x4 or 3x4 matrices, and has {numbers.size} numbers.")
    return np.asarray(rows.reshape(-1, size, 4))


def is_tum(rows: Points) -> bool:
    """Whether a table is a trajectory in TUM's format."""
    are_units = rows.shape[1:] == (8,) and np.allclose(np.linalg.norm(rows[:, 4:], axis=1), 1, atol=0.01)
    return bool(are_units and (np.diff(rows[:, 0]) > 0).all())


def _in_text(text: str) -> Points:
    if "\0" in text:
        raise ValueError("it is not UTF-8 text")
    lines = (line.partition("#")[0].translate(str.maketrans(',;[]"', " " * 5)).split() for line in text.splitlines())
    rows = [[float(word) for word in line] for line in lines if line]
    if {len(row) for row in rows} == {8} and is_tum(table := np.array(rows)):
        return np.concatenate([Rotation.from_quat(table[:, 4:]).as_matrix(), table[:, 1:4, None]], 2).ravel()
    return np.array([number for row in rows for number in row])
