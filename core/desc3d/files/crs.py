"""Coordinate systems, as far as aligning needs them: whether x and y are angles."""

import re

import numpy as np

from desc3d.geometry import Cloud

WKT, _GEO_KEYS = 2112, 34735
_MODEL_TYPE, _GEOGRAPHIC = 1024, 2
_PROBES = 2000
# With no stated system, a cloud is in degrees if it is this much taller than wide, and this many widths from (0, 0).
_TALLER, _AWAY = 100, 20


def is_in_degrees(cloud: Cloud) -> bool:
    low, high = np.quantile(cloud.points[:: len(cloud) // _PROBES + 1], [0.02, 0.98], axis=0)
    furthest = np.sort(np.maximum(abs(low), abs(high))[:2])
    if furthest[0] > 90 or furthest[1] > 360:
        return False
    if cloud.header.in_degrees:
        return True
    crs, width = cloud.header.crs, (high - low)[:2].max()
    if wkt := crs.get(WKT, b"").strip(b"\0"):
        return bool(re.search(rb"GEOG(CS|CRS)|EPSG:(4326|4269|4979)", wkt)) and not re.search(rb"PROJ(CS|CRS)", wkt)
    keys = np.frombuffer(crs.get(_GEO_KEYS, b""), "<u2", len(crs.get(_GEO_KEYS, b"")) // 8 * 4).reshape(-1, 4)[1:]
    if len(model := keys[keys[:, 0] == _MODEL_TYPE, 3]):
        return bool(model[0] == _GEOGRAPHIC)
    return bool(0 < width < min((high - low)[2] / _TALLER, furthest[1] / _AWAY))
