"""Reading E57."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pye57 import libe57
from pye57.utils import convert_spherical_to_cartesian, get_fields
from scipy.spatial.transform import Rotation

from desc3d.errors import FormatError, cause_of
from desc3d.files import (
    COLOUR,
    NORMAL,
    SEPARATE_POSES,
    WKT,
    blocks,
    empty_columns,
    from_columns,
    georeferenced,
    stacked,
    widened,
)
from desc3d.geometry import Cloud, Points, make_pose, move
from desc3d_plugins.formats._common import check_count, check_memory
from desc3d_plugins.formats.e57.records import NAMES, buffers

_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_OURS = {theirs: own for own, theirs in NAMES.items()}
_NUMBERS = (libe57.IntegerNode, libe57.ScaledIntegerNode, libe57.FloatNode)

Columns = dict[str, NDArray[Any]]


def read(path: Path) -> Cloud:
    """Points that the file marks as invalid are NaN."""
    try:
        with closing(libe57.ImageFile(str(path), "r")) as image:
            root = image.root()
            scans = [root["data3D"][index] for index in range(root["data3D"].childCount())]
            parts, poses = [_read_scan(image, scan) for scan in scans], [_pose(scan) for scan in scans]
            wkt = root["coordinateMetadata"].value().strip() if root.isDefined("coordinateMetadata") else ""
            has_images = root.isDefined("images2D") and root["images2D"].childCount()
    except libe57.E57Exception as error:
        raise FormatError(f"truncated, or not an E57 file ({cause_of(error)})") from error
    if len(parts) > 1:
        is_deep = any(part["red"].dtype == np.uint16 for part in parts if "red" in part)
        for number, part in enumerate(parts):
            part["e57_scan"] = np.full(len(part["x"]), number, np.uint32)
            part |= widened({name: part[name] for name in COLOUR if name in part and is_deep})
    unread = ("images",) * bool(has_images) + (SEPARATE_POSES,) * (len(parts) > 1)
    header = georeferenced({WKT: wkt.encode() + b"\0"} if wkt else {}, unread=unread)
    header = replace(header, unit=header.unit or 1.0, stations=dict(enumerate(poses)), station_field="e57_scan")
    columns = stacked(parts or [dict.fromkeys("xyz", np.empty(0))])
    parts.clear()  # so that they are freed
    sensor = poses[0][:3, 3] if len(poses) == 1 else None
    return from_columns(columns, sensor, header=header)


def _read_scan(image: Any, scan: Any) -> Columns:
    prototype = libe57.StructureNode(scan["points"].prototype())
    nodes = {name: node for name in get_fields(prototype) if isinstance(node := prototype[name], _NUMBERS)}
    columns = _read_records(image, scan["points"], nodes)
    polar = [columns.pop(name) for name in _SPHERICAL if name in columns]
    states = {system: columns.pop(f"{system}InvalidState", 0) for system in ("cartesian", "spherical")}
    invalid = np.flatnonzero(states["cartesian" if "x" in columns else "spherical"])
    if "x" not in columns:
        columns |= dict(zip("xyz", convert_spherical_to_cartesian(np.stack(polar, 1, dtype=np.float64)).T, strict=True))
    columns["x"][invalid] = np.nan
    pose = _pose(scan)
    for names, transform in ("xyz", pose), (NORMAL, make_pose(pose[:3, :3])):
        if columns.keys() >= set(names) and not np.array_equal(transform, np.eye(4)):
            for rows in blocks(len(columns["x"])):
                moved = move(np.stack([columns[name][rows] for name in names], 1), transform)
                for name, values in zip(names, moved.T, strict=True):
                    columns[name][rows] = values
    return columns | _scaled_colours(columns, scan, nodes)


def _read_records(image: Any, vector: Any, nodes: dict[str, Any]) -> Columns:
    count, names = vector.childCount(), {name: _OURS.get(name, name.rpartition(":")[2]) for name in nodes}
    check_memory(8 * count * len(nodes))
    kinds = {name: _kind(node) for name, node in nodes.items()}
    # A header that claims too much costs nothing, since these are not touched until they are filled.
    columns = empty_columns(
        {own: "f8" if own in (*"xyz", *NORMAL) else kinds[name] for name, own in names.items()}, count
    )
    held = 0
    if count:
        chunks, bound = buffers(image, kinds)
        with closing(vector.reader(bound)) as reader:
            while held < count and (size := min(reader.read(), count - held)):
                for name, chunk in chunks.items():
                    columns[names[name]][held : held + size] = chunk[:size]
                held += size
    check_count(count, held)
    return columns


def _kind(node: Any) -> np.dtype[Any]:
    if isinstance(node, libe57.IntegerNode):
        return np.result_type(*map(np.min_scalar_type, (node.minimum(), node.maximum())))
    return np.dtype("f4" if isinstance(node, libe57.FloatNode) and node.precision() == libe57.E57_SINGLE else "f8")


def _scaled_colours(columns: Columns, scan: Any, nodes: dict[str, Any]) -> Columns:
    """From the scan's `colorLimits`, or else its integer fields' own ranges, to all of 8 or 16 bits."""
    limits = {}
    for name in filter(columns.__contains__, COLOUR):
        node, keys = nodes.get(NAMES[name]), [f"{NAMES[name]}{end}" for end in ("Minimum", "Maximum")]
        if all(scan.isDefined(f"colorLimits/{key}") for key in keys):
            limits[name] = [_value(scan["colorLimits"][key]) for key in keys]
        elif isinstance(node, libe57.IntegerNode) and node.minimum() == 0 and node.maximum() < 2**16:
            limits[name] = [0, node.maximum()]
    # Limits that the values exceed were not filled in.
    if len(limits) < 3 or any(
        low >= high or columns[name].max(initial=0) > high for name, (low, high) in limits.items()
    ):
        return {}
    kind = np.dtype("u1" if all(high - low <= 255 for low, high in limits.values()) else "u2")
    top = np.iinfo(kind).max
    return {
        name: ((np.nan_to_num(columns[name]) - np.float32(low)) * (top / (high - low)))
        .round()
        .clip(0, top)
        .astype(kind)
        for name, (low, high) in limits.items()
        if (low, high, columns[name].dtype) != (0, top, kind)
    }


def _value(node: Any) -> float:
    return float(node.scaledValue() if isinstance(node, libe57.ScaledIntegerNode) else node.value())


def _pose(scan: Any) -> Points:
    def values(part: str, names: str) -> Any:  # by name, since files order them as they like
        return [_value(scan["pose"][part][name]) for name in names] if scan.isDefined(f"pose/{part}") else None

    quaternion = values("rotation", "xyzw")
    rotation = Rotation.from_quat(quaternion).as_matrix() if quaternion and any(quaternion) else None
    return make_pose(rotation, values("translation", "xyz"))
