"""Writing E57."""

import uuid
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pye57 import libe57
from scipy.spatial.transform import Rotation

from desc3d.files import (
    WKT,
    Fields,
    as_wkt,
    blocks,
    bounds,
    colours,
    columns_of,
    fits,
    georeferenced,
    station_rows,
    unit_scaling,
)
from desc3d.geometry import Cloud, Points, make_pose, move
from desc3d_plugins.formats._common import header_names
from desc3d_plugins.formats.e57.records import CHUNK, NAMES, buffers

_STANDARD: tuple[str, ...] = ("intensity", "timeStamp", "rowIndex", "columnIndex", "returnIndex", "returnCount")
_STANDARD += ("isIntensityInvalid", "isColorInvalid", "isTimeStampInvalid")
_EXTENSIONS = {
    "": libe57.E57_V1_0_URI,
    "nor": "http://www.libe57.org/E57_NOR_surface_normals.txt",
    "desc3d": "urn:desc3d:fields",
}


def write(path: Path, cloud: Cloud) -> None:
    """With every digit, in its coordinate system's units or else in metres.

    Each station is a scan with its own pose. A cloud without stations is one scan, whose pose is the viewpoint.
    """
    wkt = as_wkt(cloud.header.crs) or ""
    has_units = georeferenced({WKT: wkt.encode()}).unit
    factors = np.ones(3) if has_units else unit_scaling(cloud.header, 1.0).diagonal()[:3]
    with closing(libe57.ImageFile(str(path), "w")) as image:
        root, stations = _root(image, wkt), station_rows(cloud)
        bare = replace(
            cloud, fields={name: own for name, own in cloud.fields.items() if name != "e57_scan"}, faces=None
        )
        for number, rows in stations.items():
            _write_scan(image, root, bare.subset(rows), cloud.header.stations[number], factors)
        if not stations:
            _write_scan(image, root, cloud, make_pose(None, cloud.viewpoint), factors)


def _write_scan(image: Any, root: Any, cloud: Cloud, pose: Points, factors: Points) -> None:
    origin, quaternion = pose[:3, 3] * factors, Rotation.from_matrix(pose[:3, :3]).as_quat()
    if not np.array_equal(pose[:3, :3], np.eye(3)):
        back = make_pose(Rotation.from_quat(quaternion).as_matrix().T)
        normals = None if cloud.normals is None else move(cloud.normals, back)
        cloud = replace(cloud, points=move((cloud.points - pose[:3, 3]) * factors, back), normals=normals)
        pose, factors = np.eye(4), np.ones(3)
    ours, known = columns_of(cloud) | colours(cloud.fields), NAMES | {name: name for name in _STANDARD}
    names = [known.get(name, f"desc3d:{'_' * name[0].isdigit()}{name}") for name in header_names(ours)]
    columns = dict(zip(names, (own.view(np.uint8) if own.dtype == bool else own for own in ours.values()), strict=True))
    is_single = not origin.any() and np.all(factors == 1) and fits(cloud.points, np.float32)
    low, high = ((own - pose[:3, 3]) * factors for own in bounds(cloud.points))
    extremes = {
        f"{axis}{end}": own[n] for n, axis in enumerate("xyz") for end, own in (("Minimum", low), ("Maximum", high))
    }
    placement = {
        "rotation": dict(zip("wxyz", np.roll(quaternion, 1), strict=True)),
        "translation": dict(zip("xyz", origin, strict=True)),
    }
    scan = _structure(image, {"guid": _guid(), "pose": placement, "cartesianBounds": extremes} | _limits(columns))
    narrow = {name: own[:0].astype(np.float32) for name, own in list(columns.items())[:3] if is_single}
    prototype = _structure(image, {name: _node(image, own) for name, own in (columns | narrow).items()})
    vector = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
    scan.set("points", vector)
    root["data3D"].append(scan)
    chunks, bound = buffers(image, {name: own.dtype for name, own in columns.items()})
    with closing(vector.writer(bound)) as writer:
        for rows in blocks(len(cloud), CHUNK):
            for place, (name, column) in enumerate(columns.items()):
                values = (column[rows] - pose[place, 3]) * factors[place] if place < 3 else column[rows]
                chunks[name][: len(values)] = values
            writer.write(rows.stop - rows.start)


def _root(image: Any, wkt: str) -> Any:
    for prefix, address in _EXTENSIONS.items():
        image.extensionsAdd(prefix, address)
    about = {"formatName": "ASTM E57 3D Imaging Data File", "guid": _guid(), "coordinateMetadata": wkt}
    lists = {name: libe57.VectorNode(image, True) for name in ("data3D", "images2D")}
    return _structure(image, {**about, "versionMajor": 1, "versionMinor": 0, **lists}, image.root())


def _guid() -> str:
    return f"{{{uuid.uuid4()}}}"


def _limits(columns: Fields) -> dict[str, Any]:
    """Other programs scale colours and intensities by these."""
    limits: dict[str, Any] = {}
    for name, column in columns.items():
        if name.startswith("color") or name == "intensity":
            group, (low, high) = "intensity" if name == "intensity" else "color", _range(column)
            limits.setdefault(f"{group}Limits", {}).update({f"{name}Minimum": low, f"{name}Maximum": high})
    return limits


def _range(column: NDArray[Any]) -> tuple[Any, Any]:
    if column.dtype.kind != "f" and column.dtype.itemsize <= 4:
        return np.iinfo(column.dtype).min, np.iinfo(column.dtype).max
    return float(np.nanmin(column, initial=0)), float(np.nanmax(column, initial=1))


def _node(image: Any, column: NDArray[Any]) -> Any:
    if isinstance((limits := _range(column))[0], int):
        return libe57.IntegerNode(image, 0, *limits)
    single = column.dtype.itemsize <= 4 and np.isfinite(column).all()
    return libe57.FloatNode(image, 0.0, libe57.E57_SINGLE if single else libe57.E57_DOUBLE)


def _structure(image: Any, members: Mapping[str, Any], into: Any = None) -> Any:
    makers = {dict: _structure, str: libe57.StringNode, int: libe57.IntegerNode, float: libe57.FloatNode}
    structure = libe57.StructureNode(image) if into is None else into
    for name, value in members.items():
        make = next((make for kind, make in makers.items() if isinstance(value, kind)), None)
        structure.set(name, make(image, value) if make else value)
    return structure
