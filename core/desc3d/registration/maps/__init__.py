"""Maps: a large cloud or many keyframes, described once, in which scans are located."""

from desc3d.registration.maps.map import Map

__all__ = ["Map"]
