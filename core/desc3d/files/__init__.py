"""Reading and writing."""

from desc3d.files.atomic import check_output, write_atomically
from desc3d.files.clouds import CLOUD_SUFFIXES, as_cloud, read, usable

__all__ = ["CLOUD_SUFFIXES", "as_cloud", "check_output", "read", "usable", "write_atomically"]
