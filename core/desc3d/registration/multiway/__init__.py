"""Aligning many scans in one frame."""

from desc3d.registration.multiway.assembly import Assembly, Connection, Placement
from desc3d.registration.multiway.register import register_many

__all__ = ["Assembly", "Connection", "Placement", "register_many"]
