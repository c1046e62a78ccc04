"""E57, through pye57's binding of libE57Format. Its own helpers refuse 16-bit colours and write float32."""

import uuid
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pye57 import libe57
from pye57.utils import convert_spherical_to_cartesian, get_fields
from scipy.spatial.transform import Rotation

from desc3d.errors import FormatError
from desc3d.files import COLOUR, NORMAL, WKT, Header, colours, columns_of, from_columns, records, stacked
from desc3d.geometry import Cloud, Points, make_pose, move
from desc3d_plugins.formats._common import by_name, check_count, check_room

_NAMES = {
    **{axis: f"cartesian{axis.upper()}" for axis in "xyz"},
    **{name: f"nor:normal{name[1].upper()}" for name in NORMAL},
    **{name: f"color{name.title()}" for name in COLOUR},
}
_STANDARD: tuple[str, ...] = ("intensity", "timeStamp", "rowIndex", "columnIndex", "returnIndex", "returnCount")
_STANDARD += ("isIntensityInvalid", "isColorInvalid", "isTimeStampInvalid")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_EXTENSIONS = {
    "": libe57.E57_V1_0_URI,
    "nor": "http://www.libe57.org/E57_NOR_surface_normals.txt",
    "desc3d": "urn:desc3d:fields",
}
_CHUNK = 200_000


def read(path: Path) -> Cloud:
    """All scans, each under its pose. Points that the file marks as invalid are NaN."""
    try:
        with closing(libe57.ImageFile(str(path), "r")) as image:
            root = image.root()
            scans = [root["data3D"][index] for index in range(root["data3D"].childCount())]
            parts, poses = [_read_scan(image, scan) for scan in scans], [_pose(scan) for scan in scans]
            wkt = root["coordinateMetadata"].value().strip() if root.isDefined("coordinateMetadata") else ""
            has_images = root.isDefined("images2D") and root["images2D"].childCount()
    except libe57.E57Exception as error:
        raise FormatError(f"truncated, or not an E57 file ({str(error).strip().splitlines()[0]})") from error
    if len(parts) > 1:
        for number, part in enumerate(parts):
            part["e57_scan"] = np.full(len(part["x"]), number, np.uint32)
    unread = ("images",) * bool(has_images) + ("the separate scans' poses",) * (len(parts) > 1)
    return from_columns(
        stacked(parts or [dict.fromkeys("xyz", np.empty(0))]),
        poses[0][:3, 3] if len(parts) == 1 else None,
        header=Header(crs={WKT: wkt.encode() + b"\0"} if wkt else {}, unread=unread),
    )


def _read_scan(image: Any, scan: Any) -> dict[str, NDArray[Any]]:
    ours = {theirs: own for own, theirs in _NAMES.items()}
    columns = {ours.get(name, name.rpartition(":")[2]): own for name, own in _read_records(image, scan).items()}
    polar = [columns.pop(name) for name in _SPHERICAL if name in columns]
    states = {system: columns.pop(f"{system}InvalidState", 0) for system in ("cartesian", "spherical")}
    if "x" in columns:
        points, invalid = np.stack([columns[axis] for axis in "xyz"], 1, dtype=np.float64), states["cartesian"]
    else:
        points, invalid = convert_spherical_to_cartesian(np.stack(polar, 1, dtype=np.float64)), states["spherical"]
    points[np.flatnonzero(invalid)] = np.nan
    pose = _pose(scan)
    columns |= dict(zip("xyz", move(points, pose).T, strict=True))
    if columns.keys() >= set(NORMAL):
        columns |= dict(zip(NORMAL, pose[:3, :3] @ np.stack([columns[name] for name in NORMAL]), strict=True))
    return columns


def _read_records(image: Any, scan: Any) -> dict[str, NDArray[Any]]:
    vector = scan["points"]
    prototype, count = libe57.StructureNode(vector.prototype()), vector.childCount()
    numbers = (libe57.IntegerNode, libe57.ScaledIntegerNode, libe57.FloatNode)
    nodes = {name: node for name in get_fields(prototype) if isinstance(node := prototype[name], numbers)}
    check_room(8 * count * len(nodes))
    # A header that claims too much costs nothing, since these are not touched until they are filled.
    columns, held = {name: np.empty(count, _kind(node)) for name, node in nodes.items()}, 0
    if count:
        chunks, buffers = _buffers(image, list(nodes))
        with closing(vector.reader(buffers)) as reader:
            while held < count and (size := min(reader.read(), count - held)):
                for name, column in columns.items():
                    column[held : held + size] = chunks[name][:size]
                held += size
    check_count(count, held)
    return columns


def _kind(node: Any) -> Any:
    if isinstance(node, libe57.IntegerNode):
        return np.result_type(*map(np.min_scalar_type, (node.minimum(), node.maximum())))
    return np.float32 if isinstance(node, libe57.FloatNode) and node.precision() == libe57.E57_SINGLE else np.float64


def _buffers(image: Any, names: list[str]) -> tuple[dict[str, Points], Any]:
    chunks, buffers = {name: np.empty(_CHUNK) for name in names}, libe57.VectorSourceDestBuffer()
    for name, chunk in chunks.items():
        buffers.append(libe57.SourceDestBuffer(image, name, chunk, _CHUNK, True, True))
    return chunks, buffers


def _pose(scan: Any) -> Points:
    def values(part: str, names: str) -> Any:  # by name, since files order them as they like
        return [scan["pose"][part][name].value() for name in names] if scan.isDefined(f"pose/{part}") else None

    turn = values("rotation", "xyzw")
    return make_pose(Rotation.from_quat(turn).as_matrix() if turn and any(turn) else None, values("translation", "xyz"))


def write(path: Path, cloud: Cloud) -> None:
    """One scan, in float64, whose pose is the viewpoint."""
    origin = np.zeros(3) if cloud.viewpoint is None else cloud.viewpoint
    ours = by_name(records(columns_of(cloud.moved(make_pose(None, -origin))) | colours(cloud.fields)))
    names = _NAMES | {name: name for name in _STANDARD}
    columns = {names.get(name, f"desc3d:{'_' * name[0].isdigit()}{name}"): own for name, own in ours.items()}
    with closing(libe57.ImageFile(str(path), "w")) as image:
        for prefix, address in _EXTENSIONS.items():
            image.extensionsAdd(prefix, address)
        wkt = cloud.header.crs.get(WKT, b"").rstrip(b"\0").decode(errors="replace")
        about: dict[str, Any] = {
            "formatName": "ASTM E57 3D Imaging Data File",
            "guid": _guid(),
            "coordinateMetadata": wkt,
        }
        about |= {"versionMajor": 1, "versionMinor": 0} | {
            name: libe57.VectorNode(image, True) for name in ("data3D", "images2D")
        }
        root = _structure(image, about, image.root())
        pose = {
            "rotation": {"w": 1.0, "x": 0.0, "y": 0.0, "z": 0.0},
            "translation": dict(zip("xyz", origin, strict=True)),
        }
        scan = _structure(image, {"guid": _guid(), "pose": pose} | _limits(columns))
        prototype = _structure(image, {name: _node(image, own) for name, own in columns.items()})
        vector = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
        scan.set("points", vector)
        root["data3D"].append(scan)
        chunks, buffers = _buffers(image, list(columns))
        with closing(vector.writer(buffers)) as writer:
            for start in range(0, len(cloud), _CHUNK):
                size = min(_CHUNK, len(cloud) - start)
                for name, column in columns.items():
                    chunks[name][:size] = column[start : start + size]
                writer.write(size)


def _guid() -> str:
    return f"{{{uuid.uuid4()}}}"


def _limits(columns: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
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
