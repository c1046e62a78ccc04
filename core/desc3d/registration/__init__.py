"""Aligning scans: pairs, many at once, and the files that hold their poses."""
