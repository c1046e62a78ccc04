"""Reading and writing."""

from desc3d.files.atomic import check_output, write_atomically
from desc3d.files.clouds import CLOUD_SUFFIXES, as_cloud, read, usable
from desc3d.files.writing import check_points_name, write_points

__all__ = [
    "CLOUD_SUFFIXES",
    "as_cloud",
    "check_output",
    "check_points_name",
    "read",
    "usable",
    "write_atomically",
    "write_points",
]
