"""Aligning many scans in one frame."""

from desc3d.joining.assembly import Assembly, Connection, Placement
from desc3d.joining.joining import register_many

__all__ = ["Assembly", "Connection", "Placement", "register_many"]
