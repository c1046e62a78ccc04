"""Binary glTF. trimesh misreads quantised positions, and drops fans of triangles."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from desc3d.errors import FormatError
from desc3d.files import COLOUR, Header, blocks, bounds, colour_bytes, from_columns, stacked
from desc3d.geometry import Cloud, Indices, Points, make_pose, move
from desc3d.interfaces import Format
from desc3d.threads import parallel_map
from desc3d_plugins.formats._common import check_count, check_memory, mapped, write_records

_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}
_BYTE, _INDEX, _FLOAT = 5121, 5125, 5126
_COMPONENTS = {5120: "i1", _BYTE: "u1", 5122: "<i2", 5123: "<u2", _INDEX: "<u4", _FLOAT: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6


class Glb(Format):
    """Every instance of every mesh, under its transform."""

    holds = ("8-bit colour", "faces")

    def read(self, path: Path) -> Cloud:
        content = mapped(path)
        if bytes(content[:4]) != b"glTF":
            raise FormatError("not a GLB file: it does not begin with glTF")
        size, described = (int.from_bytes(content[start : start + 4], "little") for start in (8, 12))
        check_count(size, min(size, len(content)), "bytes")
        layout = json.loads(bytes(content[20 : 20 + described]).rstrip(b"\0"))
        if packed := _COMPRESSIONS.intersection(layout.get("extensionsRequired", ())):
            raise FormatError(f"its meshes are compressed by {min(packed)}. Export it without compression")
        if any(accessor["count"] > size for accessor in layout.get("accessors", ())):
            raise FormatError("truncated: its header promises more vertices than it holds")
        return _Document(layout, content[28 + described :]).cloud()

    def write(self, path: Path, cloud: Cloud) -> None:
        """Vertices are float32, so they are stored about their centre, which goes into the node's transform."""
        low, high = bounds(cloud.points)
        centre, colour, count = (low + high) / 2, colour_bytes(cloud.fields), len(cloud)
        extremes = {key: (own - centre).astype(np.float32).tolist() for key, own in (("min", low), ("max", high))}
        accessors: list[Any] = [{"componentType": _FLOAT, "type": "VEC3", "count": count, **extremes}]
        primitive: dict[str, Any] = {"attributes": {"POSITION": 0}, "mode": _POINTS}
        if colour:
            primitive["attributes"]["COLOR_0"] = len(accessors)
            accessors.append({"componentType": _BYTE, "type": "VEC4", "count": count, "normalized": True})
        if cloud.faces is not None and len(cloud.faces):
            primitive |= {"indices": len(accessors), "mode": _TRIANGLES}
            accessors.append({"componentType": _INDEX, "type": "SCALAR", "count": cloud.faces.size})
        with path.open("wb") as file:
            file.write(_start(accessors, primitive, centre))
            for rows in blocks(count):
                flat = cloud.points[rows].ravel()
                file.write((flat - np.tile(centre, len(flat) // 3)).astype("<f4").data)
            if colour:
                channels = dict(zip("rgba", [*colour, np.broadcast_to(np.uint8(255), count)], strict=True))
                write_records(file, channels, dict.fromkeys(channels, "u1"))
            if cloud.faces is not None:
                write_records(file, {"corners": cloud.faces.ravel()}, {"corners": "u4"})


def _start(accessors: list[Any], primitive: dict[str, Any], centre: Points) -> bytes:
    """All that precedes the accessors' values."""
    views, size = list[Any](), 0
    for own in accessors:
        length = own["count"] * _WIDTHS[own["type"]] * np.dtype(_COMPONENTS[own["componentType"]]).itemsize
        own["bufferView"] = len(views)
        views.append({"buffer": 0, "byteOffset": size, "byteLength": length})
        size += length
    layout = {
        "asset": {"version": "2.0", "generator": "desc3d"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "translation": centre.tolist()}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": size}],
    }
    text = json.dumps(layout).encode()
    text += b" " * (-len(text) % 4)
    if (total := 28 + len(text) + size) >= 2**32:
        raise FormatError("a GLB file holds at most 4 GB")
    return struct.pack("<4sIII4s", b"glTF", 2, total, len(text), b"JSON") + text + struct.pack("<I4s", size, b"BIN")


class _Document:
    def __init__(self, layout: dict[str, Any], buffer: memoryview) -> None:
        self.layout, self.buffer = layout, buffer

    def cloud(self) -> Cloud:
        layout, shown = self.layout, list(self._primitives())
        check_memory(100 * sum(layout["accessors"][own["attributes"]["POSITION"]]["count"] for _, own in shown))
        parts, faces, count = [], [], 0
        for pose, primitive in shown:
            points = _transformed(self._values(primitive["attributes"]["POSITION"]), pose)
            parts.append(dict(zip("xyz", points.T, strict=True)) | self._colours(primitive))
            if len(own := self._faces(primitive, len(points))):
                own = own + count if count else own
                faces.append(
                    own if np.linalg.det(pose) > 0 else own[:, ::-1]
                )  # a mirrored instance winds the other way
            count += len(points)
        unread = [part for part in ("materials", "textures", "animations", "skins") if layout.get(part)]
        unread += ["normals"] * any("NORMAL" in own["attributes"] for _, own in shown)
        unread += ["lines"] * any(_POINTS < own.get("mode", _TRIANGLES) < _TRIANGLES for _, own in shown)
        unread += ["the tree of nodes"] * (len(layout.get("nodes", ())) > 2)
        joined = np.concatenate(faces) if len(faces) > 1 else next(iter(faces), None)
        return from_columns(
            stacked(parts or [dict.fromkeys("xyz", np.empty(0))]), None, joined, Header(unread=tuple(unread))
        )

    def _primitives(self) -> Iterator[tuple[Points, dict[str, Any]]]:
        """Each that the scene shows, with its transform."""
        nodes = self.layout.get("nodes", [])
        roots = sorted(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", ())})
        if self.layout.get("scenes"):
            roots = self.layout["scenes"][self.layout.get("scene", 0)].get("nodes", ())
        waiting, seen = [(number, np.eye(4)) for number in reversed(roots)], set()
        while waiting:
            number, parent = waiting.pop()
            if number in seen:
                raise FormatError("its nodes do not form a tree")
            seen.add(number)
            node = nodes[number]
            pose = parent @ _transform(node)
            waiting += [(child, pose) for child in reversed(node.get("children", ()))]
            primitives = self.layout["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ()
            for instance in self._instances(node):
                yield from ((pose @ instance, own) for own in primitives if "POSITION" in own["attributes"])

    def _instances(self, node: dict[str, Any]) -> list[Points]:
        given = node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
        parts = {
            name.lower(): self._values(given[name]) for name in ("TRANSLATION", "ROTATION", "SCALE") if name in given
        }
        return [_transform(dict(zip(parts, own, strict=True))) for own in zip(*parts.values(), strict=True)] or [
            np.eye(4)
        ]

    def _faces(self, primitive: dict[str, Any], count: int) -> Indices:
        if (mode := primitive.get("mode", _TRIANGLES)) < _TRIANGLES:
            return np.empty((0, 3), np.int64)
        stored = self._stored(primitive["indices"])[:, 0] if "indices" in primitive else np.arange(count)
        order = np.empty(len(stored), np.int64)

        def widen(rows: slice) -> int:
            order[rows] = stored[rows]
            return int(stored[rows].max())

        if max(parallel_map(widen, blocks(len(order), 2**18)), default=-1) >= count:
            raise FormatError(f"truncated or damaged: a face names a vertex beyond its {count}")
        if mode == _TRIANGLES:
            return order[: len(order) // 3 * 3].reshape(-1, 3)
        steps = np.arange(len(order) - 2)
        corners = (
            (steps, steps + 1 + steps % 2, steps + 2 - steps % 2)
            if mode == _STRIP
            else (0 * steps, steps + 1, steps + 2)
        )
        return order[np.stack(corners, 1)]

    def _colours(self, primitive: dict[str, Any]) -> dict[str, NDArray[Any]]:
        if (number := primitive["attributes"].get("COLOR_0")) is None:
            return {}
        if (values := self._stored(number)).dtype != np.uint8:
            values = (
                (self._values(number).clip(0, 1) * 255).round().astype(np.uint8)
                if values.dtype.kind == "f"
                else (values >> 8).astype(np.uint8)
            )
        return dict(zip(COLOUR, values.T, strict=False))

    def _values(self, number: int) -> NDArray[Any]:
        """An accessor's (N, K) values. Normalised integers become fractions of 1."""
        stored = self._stored(number)
        is_normalised = self.layout["accessors"][number].get("normalized") and stored.dtype.kind != "f"
        return np.maximum(stored / np.iinfo(stored.dtype).max, -1) if is_normalised else stored

    def _stored(self, number: int) -> NDArray[Any]:
        accessor = self.layout["accessors"][number]
        kind, shape = accessor["componentType"], (accessor["count"], _WIDTHS[accessor["type"]])
        values = self._view(accessor, kind, shape) if "bufferView" in accessor else np.zeros(shape, _COMPONENTS[kind])
        if sparse := accessor.get("sparse"):
            rows = self._view(sparse["indices"], sparse["indices"]["componentType"], (sparse["count"], 1))[:, 0]
            values = values.copy()
            values[rows] = self._view(sparse["values"], kind, (sparse["count"], shape[1]))
        return values

    def _view(self, place: dict[str, Any], component: int, shape: tuple[int, int]) -> NDArray[Any]:
        view, kind = self.layout["bufferViews"][place["bufferView"]], np.dtype(_COMPONENTS[component])
        if "uri" in self.layout["buffers"][view["buffer"]]:
            raise FormatError("its vertices are outside its own buffer. Export it as a single GLB")
        strides = view.get("byteStride") or shape[1] * kind.itemsize, kind.itemsize
        content = self.buffer[view.get("byteOffset", 0) :][: view["byteLength"]]
        return np.ndarray(shape, kind, content, place.get("byteOffset", 0), strides)


def _transformed(stored: NDArray[Any], pose: Points) -> Points:
    """In blocks, so that there is no second copy in float64."""
    points = np.empty(stored.shape)
    parallel_map(lambda rows: np.copyto(points[rows], move(stored[rows], pose)), blocks(len(stored)))
    return points


def _transform(node: dict[str, Any]) -> Points:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    rotation = Rotation.from_quat(np.array(node.get("rotation", (0, 0, 0, 1)), float)).as_matrix()
    return make_pose(rotation * node.get("scale", 1), node.get("translation"))
