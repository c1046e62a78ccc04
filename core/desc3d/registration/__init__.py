"""Aligning scans: pairs, many at once, and the files that hold their poses."""

from desc3d.registration.pairwise import register
from desc3d.registration.result import Registration

__all__ = ["Registration", "register"]
