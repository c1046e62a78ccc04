"""E57, through pye57's binding of libE57Format. Its own helpers refuse 16-bit colours and write float32."""

from pathlib import Path

from desc3d.geometry import Cloud
from desc3d.interfaces import Format


class E57(Format):
    """All scans as one cloud, each under its pose. Lengths are metres, unless a coordinate system says otherwise."""

    holds = ("normals", "colour", "numbers", "viewpoint", "stations", "wkt", "unit")
    requires = ("pye57",)

    def read(self, path: Path) -> Cloud:
        from desc3d_plugins.formats.e57.reading import read

        return read(path)

    def write(self, path: Path, cloud: Cloud) -> None:
        from desc3d_plugins.formats.e57.writing import write

        write(path, cloud)
