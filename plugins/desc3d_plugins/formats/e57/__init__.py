"""E57."""

from pathlib import Path

from desc3d.geometry import Cloud
from desc3d.interfaces import Format


class E57(Format):
    """All scans as one cloud, each under its pose."""

    holds = ("normals", "colour", "numbers", "viewpoint", "wkt")
    requires = ("pye57",)

    def read(self, path: Path) -> Cloud:
        from desc3d_plugins.formats.e57.codec import read

        return read(path)

    def write(self, path: Path, cloud: Cloud) -> None:
        from desc3d_plugins.formats.e57.codec import write

        write(path, cloud)
