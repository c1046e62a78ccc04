"""One reader for each format. Each gives the file's columns by name, and its viewpoint if it has one."""

import io
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from pydantic import ValidationError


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
    from pypcd4.pypcd4 import MetaData, PointCloud

    content = path.read_bytes()
    if not (end := re.search(rb"^DATA .*\n?", content, re.MULTILINE)):
        raise ValueError("its header has no DATA line")
    # pypcd4 takes only version 0.7. The earlier ones differ just in having no viewpoint.
    header = [line for line in content[: end.end()].decode("utf-8-sig").splitlines() if not line.startswith("VERSION")]
    try:
        metadata, body = MetaData.parse_header(header), content[end.end() :]
    except ValidationError as error:
        raise KeyError(str(error.errors()[0]["loc"][0]).upper()) from error
    if metadata.data == "ascii":  # pypcd4 wants single spaces, and would round to the declared type
        wide = [(name, np.float64) for name in metadata.build_dtype().names or ()]
        rows = _load_text(io.BytesIO(body), dtype=wide, ndmin=1)
    else:
        rows = PointCloud.from_fileobj(cast(Any, io.BytesIO(metadata.compose_header().encode() + body))).pc_data
    _check_count(metadata.points, len(rows))
    return Table(_by_name(rows), metadata.viewpoint[:3])


def _read_npy(path: Path) -> Table:
    rows = np.lib.format.open_memmap(path, mode="r")
    if rows.dtype.names:
        return Table(_by_name(rows))
    if rows.ndim != 2 or rows.shape[1] < 3 or rows.shape[0] == 3 < rows.shape[1]:
        raise ValueError(f"it holds an array of shape {rows.shape}, not one row for each point")
    return _by_place(rows)


def _read_xyz(path: Path) -> Table:
    return _by_place(_load_text(path, usecols=(0, 1, 2), ndmin=2))


def _load_text(source: Path | io.BytesIO, **layout: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # no rows are an empty cloud
        return np.loadtxt(source, encoding="utf-8-sig", **layout)


READERS: dict[str, Callable[[Path], Table]] = {
    ".ply": _read_ply,
    ".pcd": _read_pcd,
    ".npy": _read_npy,
    ".xyz": _read_xyz,
}
