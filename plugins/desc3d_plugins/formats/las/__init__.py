"""LAS and LAZ, through laspy and lazrs."""

from pathlib import Path

from desc3d.geometry import Cloud
from desc3d.interfaces import Format


class Las(Format):
    """Versions 1.0 to 1.4, compressed or not, and COPC."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "crs")
    requires = ("laspy", "lazrs", "pyproj")

    def read(self, path: Path) -> Cloud:
        from desc3d_plugins.formats.las.reading import read

        return read(path)

    def caveats(self, cloud: Cloud) -> list[str]:
        from desc3d_plugins.formats.las.writing import caveats

        return caveats(cloud)

    def write(self, path: Path, cloud: Cloud) -> None:
        from desc3d_plugins.formats.las.writing import write

        write(path, cloud)
