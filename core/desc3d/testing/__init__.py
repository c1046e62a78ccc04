"""Holds components to what they declare, alone and in combination. It needs no data and no test framework."""

from desc3d.testing.checks import Finding, check, findings
from desc3d.testing.hybrids import combinations, covering, exercise, tiny

__all__ = ["Finding", "check", "combinations", "covering", "exercise", "findings", "tiny"]
