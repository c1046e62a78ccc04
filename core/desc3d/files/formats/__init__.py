"""The file formats. Each one's module, and its library, is imported when it is first used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Format:
    """`holds` names what its writer keeps beside the points.

    `bytes` is colour in 8 bits, `numbers` any numeric field, `longs` whole numbers past 2^53, and `wkt` a coordinate
    system that is given as text. With `only`, it has no points but the faces' corners.

    A `generic` suffix is used for much else too.
    """

    module: str
    reader: str = "read"
    writer: str | None = "write"
    holds: str = ""
    generic: bool = False
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by function

    def function(self, name: str) -> Callable[..., Any]:
        return partial(getattr(import_module(f"{__name__}.{self.module}"), name), **self.options.get(name, {}))


_NUMBERS = "normals colour intensity numbers"
_TEXT = Format("text", holds=f"{_NUMBERS} longs text")
FORMATS = {
    ".ply": Format("ply", holds=f"{_NUMBERS} viewpoint faces"),
    ".pcd": Format("pcd", holds=f"{_NUMBERS} longs viewpoint"),
    ".las": Format("las", holds=f"{_NUMBERS} longs crs"),
    ".laz": Format("las", holds=f"{_NUMBERS} longs crs", options={"write": {"compress": True}}),
    ".e57": Format("e57", holds=f"{_NUMBERS} viewpoint wkt"),
    ".pts": Format("text", writer="write_pts", holds="bytes intensity", options={"read": {"counted": True}}),
    ".ptx": Format("ptx", writer=None),
    **dict.fromkeys((".xyz", ".asc"), _TEXT),
    ".xyzn": Format("text", writer=None),
    ".xyzrgb": Format("text", writer=None, options={"read": {"coloured": True}}),
    ".txt": Format("text", holds=_TEXT.holds, generic=True),
    ".csv": Format("text", holds=_TEXT.holds, generic=True, options={"write": {"separator": ","}}),
    ".npy": Format("arrays", "read_npy", "write_npy", _TEXT.holds),
    ".npz": Format("arrays", "read_npz", "write_npz", f"{_TEXT.holds} faces", generic=True),
    ".bin": Format("arrays", "read_bin", None, generic=True),
    ".obj": Format("polygons", "read_obj", "write_obj", "normals colour faces"),
    ".off": Format("polygons", "read_off", "write_off", "normals bytes alpha faces"),
    ".stl": Format("solids", "read_stl", "write_stl", "faces only"),
    ".glb": Format("solids", "read_glb", "write_glb", "bytes faces"),
}
