"""Reading and writing."""

from desc3d.files.atomic import check_output, write_atomically
from desc3d.files.clouds import as_cloud, rows_in, usable
from desc3d.files.reading import CLOUD_SUFFIXES, read, scans_among, scans_in
from desc3d.files.writing import format_to_write, write

__all__ = [
    "CLOUD_SUFFIXES",
    "as_cloud",
    "check_output",
    "format_to_write",
    "read",
    "rows_in",
    "scans_among",
    "scans_in",
    "usable",
    "write",
    "write_atomically",
]
