"""File formats."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from desc3d.geometry import Cloud
from desc3d.interfaces.component import Component

Holdable = Literal[
    "normals",
    "viewpoint",
    "stations",  # several scans, each with its pose
    "faces",
    "colour",
    "8-bit colour",
    "alpha",
    "intensity",
    "numbers",  # any numeric field, as far as float64 holds it
    "64-bit integers",
    "text",
    "crs",
    "wkt",  # a coordinate system, if it can be given as WKT
    "unit",  # one that comes without a coordinate system
]


class Format(Component):
    """Reads one kind of file, and may write it. Its registry entry lists its `suffixes`.

    `desc3d.read` and `desc3d.write` do what all formats share: naming the file in errors, dropping points that are not
    finite, warning of what is lost, and replacing a file atomically. Import a library inside the methods, and name it
    in `requires`. A format whose `Config` has the field `columns` is given the caller's.
    """

    kind = "format"
    required: ClassVar[tuple[str, ...]] = ("read",)
    # What `write` keeps beside the points. The user is warned of everything else.
    holds: ClassVar[tuple[Holdable, ...]] = ()
    # Whether it stores triangles only, so that a cloud without faces cannot be written.
    needs_faces: ClassVar[bool] = False
    # For `registry.add`, which has no entry to take them from. By default, a dot and its name.
    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def writes(cls) -> bool:
        return cls.write is not Format.write

    def read(self, path: Path) -> Cloud:
        """Every point of the file, invalid ones as NaN. Raise `FormatError` with the cause if it is damaged.

        `desc3d.files.from_columns` makes a cloud of named columns.
        """
        raise NotImplementedError

    def caveats(self, cloud: Cloud) -> list[str]:
        """Warnings that `holds` cannot express. Each continues a sentence that begins with the file's name."""
        return []

    def write(self, path: Path, cloud: Cloud) -> None:
        """Write finite points, and only such fields as it `holds`. `path` is a temporary file with the final name."""
        raise NotImplementedError
