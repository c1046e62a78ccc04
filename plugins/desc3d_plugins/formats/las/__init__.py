"""LAS."""

from pathlib import Path

from desc3d.geometry import Cloud
from desc3d.interfaces import Format


class Las(Format):
    """Versions 1.0 to 1.4, compressed or not, and COPC."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "crs")
    requires = ("laspy", "lazrs")

    def read(self, path: Path) -> Cloud:
        from desc3d_plugins.formats.las.codec import read

        return read(path)

    def write(self, path: Path, cloud: Cloud) -> None:
        from desc3d_plugins.formats.las.codec import write

        write(path, cloud, path.suffix.lower() == ".laz")
