"""STL and GLB, through trimesh."""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.errors import FormatError
from desc3d.files import COLOUR, Header, colour_bytes, from_columns, single_is_enough, stacked
from desc3d.geometry import Cloud, make_pose, move
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import check_count, check_room

_STL_HEADER, _STL_TRIANGLE = 84, 50
_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}


class Stl(Format):
    """Three vertices for each triangle."""

    holds = ("faces",)
    needs_faces = True
    requires = ("trimesh",)

    def read(self, path: Path) -> Cloud:
        import trimesh

        content = path.read_bytes()
        promised, held = (
            int.from_bytes(content[80:_STL_HEADER], "little"),
            (len(content) - _STL_HEADER) // _STL_TRIANGLE,
        )
        if promised <= held:  # binary, whatever it begins with. Some programs pad the end.
            content = content[: _STL_HEADER + promised * _STL_TRIANGLE]
        elif b"\0" in content[:200] or b"solid" not in content[:200].lower():
            check_count(promised or 1, max(held, 0), "triangles")
        elif b"endsolid" not in content[-1000:].lower():
            raise FormatError("truncated: it has no endsolid line")
        return _flattened(trimesh.load_scene(io.BytesIO(content), "stl", process=False))

    def write(self, path: Path, cloud: Cloud) -> None:
        import trimesh

        mesh = trimesh.Trimesh(cloud.points, cloud.faces, process=False)
        # Its binary form is float32.
        mesh.export(str(path), "stl" if single_is_enough(cloud.points) else "stl_ascii")


class Glb(Format):
    """Every instance of every mesh, under its transform."""

    holds = ("8-bit colour", "faces")
    requires = ("trimesh",)

    def read(self, path: Path) -> Cloud:
        import trimesh

        content = path.read_bytes()
        if not content.startswith(b"glTF"):
            raise FormatError("not a GLB file: it does not begin with glTF")
        size, described = (int.from_bytes(content[start : start + 4], "little") for start in (8, 12))
        check_count(size, min(size, len(content)), "bytes")
        layout = json.loads(content[20 : 20 + described])
        if packed := _COMPRESSIONS.intersection(layout.get("extensionsRequired", ())):
            raise FormatError(f"its meshes are compressed by {min(packed)}. Export it without compression")
        if any(accessor["count"] > size for accessor in layout.get("accessors", ())):
            raise FormatError("truncated: its header promises more vertices than it holds")
        table = _flattened(trimesh.load_scene(io.BytesIO(content), "glb", process=False, skip_materials=True))
        unread = [part for part in ("materials", "textures", "animations", "skins") if layout.get(part)]
        unread += ["normals"] * (b'"NORMAL"' in content[20 : 20 + described])
        return replace(
            table, header=Header(unread=(*unread, *["the tree of nodes"] * (len(layout.get("nodes", ())) > 2)))
        )

    def write(self, path: Path, cloud: Cloud) -> None:
        """Vertices are float32, so they are stored about their centre, which goes into the node's transform."""
        import trimesh

        centre, colour = cloud.points.mean(0), colour_bytes(cloud.fields)
        points, painted = cloud.points - centre, np.stack(colour, 1).astype(np.uint8) if colour else None
        scene, faces = trimesh.Scene(), cloud.faces
        shape = (
            trimesh.PointCloud(points, painted)
            if faces is None
            else trimesh.Trimesh(points, faces, vertex_colors=painted, process=False)
        )
        scene.add_geometry(shape, transform=make_pose(None, centre))
        path.write_bytes(trimesh.exchange.gltf.export_glb(scene))


def _flattened(scene: Any) -> Cloud:
    """Every instance of every mesh, under its transform."""
    instances = [(pose, scene.geometry[name]) for pose, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    check_room(100 * sum(len(shape.vertices) for _, shape in instances))
    parts, faces, count = [dict.fromkeys("xyz", np.empty(0))], [np.empty((0, 3), np.int64)], 0
    for pose, shape in instances:
        columns = dict(zip("xyz", move(np.asarray(shape.vertices), pose).T, strict=True))
        if getattr(getattr(shape, "visual", None), "kind", None) == "vertex" and len(shape.visual.vertex_colors):
            columns |= dict(zip(COLOUR, np.asarray(shape.visual.vertex_colors).T, strict=False))
        if hasattr(shape, "faces"):  # a mirrored instance winds the other way
            faces.append(count + np.asarray(shape.faces).reshape(-1, 3)[:, :: 1 if np.linalg.det(pose) > 0 else -1])
        parts.append(columns)
        count += len(shape.vertices)
    return from_columns(stacked(parts), None, np.concatenate(faces))
