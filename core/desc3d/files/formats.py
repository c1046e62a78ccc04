"""One reader for each format. Each gives the file's columns by name, and its viewpoint if it has one."""

import io
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np


class Table(NamedTuple):
    columns: Mapping[str, Any]
    viewpoint: Any = None


def _by_name(rows: Any) -> dict[str, Any]:
    return {name.lower(): rows[name] for name in (rows if isinstance(rows, dict) else rows.dtype.names)}


def _by_place(rows: Any) -> Table:
    return Table(dict(zip("xyz", rows.T, strict=False)))


def _check_count(promised: int, held: int) -> None:
    if held != promised:
        raise ValueError(f"its header promises {promised} points and it holds {held}")


def _read_ply(path: Path) -> Table:
    from trimesh.exchange.ply import load_ply  # slow to import, and not needed for arrays

    with path.open("rb") as file:
        loaded = load_ply(file, fix_texture=False, skip_materials=True)
    elements = loaded["metadata"]["_ply_raw"]
    _check_count(elements["vertex"]["length"], len(loaded.get("vertices", ())))
    if "vertices" not in loaded:
        return _by_place(np.empty((0, 3)))
    camera = _by_name(elements.get("camera", {}).get("data", {}))  # as PCL writes it
    viewpoint = [np.ravel(camera[f"view_p{axis}"])[0] for axis in "xyz"] if "view_px" in camera else None
    return Table(_by_name(elements["vertex"]["data"]), viewpoint)


def _read_pcd(path: Path) -> Table:
    from pypcd4 import PointCloud

    # pypcd4 takes only version 0.7. The earlier ones differ just in having no viewpoint.
    content = re.sub(rb"\A((?:#.*\n)*VERSION) +0?\.[56]", rb"\1 0.7", path.read_bytes())
    loaded = PointCloud.from_fileobj(cast(Any, io.BytesIO(content)))
    _check_count(loaded.metadata.points, loaded.pc_data.size)
    return Table(_by_name(loaded.pc_data), loaded.metadata.viewpoint[:3])


def _read_npy(path: Path) -> Table:
    rows = np.lib.format.open_memmap(path, mode="r")
    if rows.dtype.names:
        return Table(_by_name(rows))
    if rows.ndim != 2 or rows.shape[1] < 3 or rows.shape[0] == 3 < rows.shape[1]:
        raise ValueError(f"it holds an array of shape {rows.shape}, not one row for each point")
    return _by_place(rows)


def _read_xyz(path: Path) -> Table:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty file is an empty cloud
        return _by_place(np.loadtxt(path, usecols=(0, 1, 2), ndmin=2, encoding="utf-8-sig"))


READERS: dict[str, Callable[[Path], Table]] = {
    ".ply": _read_ply,
    ".pcd": _read_pcd,
    ".npy": _read_npy,
    ".xyz": _read_xyz,
}
