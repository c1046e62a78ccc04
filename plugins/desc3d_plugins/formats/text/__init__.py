"""Tables of text."""

from pathlib import Path

from desc3d.geometry import Cloud
from desc3d.interfaces import Format
from desc3d_plugins.formats.text import codec


class Text(Format):
    """A line for each point."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "text")

    def read(self, path: Path) -> Cloud:
        return codec.read(path)

    def write(self, path: Path, cloud: Cloud) -> None:
        codec.write(path, cloud, "," if path.suffix.lower() == ".csv" else " ")


class Pts(Format):
    """A table whose counts of points are checked."""

    holds = ("8-bit colour", "intensity")

    def read(self, path: Path) -> Cloud:
        return codec.read(path, counted=True)

    def write(self, path: Path, cloud: Cloud) -> None:
        codec.write_pts(path, cloud)


class Open3dText(Format):
    """Six columns: a point, and its normal or colour."""

    def read(self, path: Path) -> Cloud:
        return codec.read(path, coloured=path.suffix.lower() == ".xyzrgb")
