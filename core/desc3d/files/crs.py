"""Coordinate systems: their units, their WKT, and whether x and y are angles.

A system is held as LAS holds it, in records by their id. If it has both, its GeoTIFF keys count before its WKT.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from desc3d.files.units import same_unit, unit_name
from desc3d.geometry import Cloud
from desc3d.geometry.cloud import Header

WKT, WKT2, PROJJSON = 2112, 4224, 4225
GEO_KEYS, _GEO_DOUBLES, _GEO_TEXT = GEOTIFF = 34735, 34736, 34737
_MODEL_TYPE, _GEODETIC_CRS, _GEODETIC_UNIT = 1024, 2048, 2052
_PROJECTED_CRS, _UNIT, _UNIT_SIZE, _VERTICAL_CRS, _VERTICAL_UNIT = 3072, 3076, 3077, 4096, 4099
_GEOGRAPHIC, _GEOCENTRIC = 2, 3
_EPSG_CODES = range(1024, 32767)
_PROBES = 2000
# With no stated system, a cloud is in degrees if it is this much taller than wide, and this many widths from (0, 0).
_TALLER, _AWAY = 100, 20

Records = Mapping[int, bytes]
Units = tuple[float | None, float | None]  # horizontal and vertical


def georeferenced(crs: Records, **others: Any) -> Header:
    """A header with the system's units."""
    across, up = _units(crs)
    return Header(
        crs=crs, unit=across, height_scale=up / across if across and up and not same_unit(across, up) else 1.0, **others
    )


def as_wkt(crs: Records) -> str | None:
    """None if there is no system, or if its GeoTIFF keys define one of their own."""
    text, keys = _text(crs), _keys(crs)
    if not keys:
        system = None if re.match(r"\w+\s*\[", text) else _parsed(text)
        return _dumped(system) if system else text or None
    across, up = _units(crs)
    if _parsed(text) and all(
        a is b or (a and b and same_unit(a, b)) for a, b in zip(_units_of(_parsed(text)), (across, up), strict=True)
    ):
        return as_wkt({WKT: text.encode()})
    if not (system := _registered(keys) or _parsed(text)):
        return None
    system = system.sub_crs_list[0] if system.is_compound else system
    if across and not same_unit(across, _units_of(system)[0] or 0):
        return None
    vertical = _epsg(keys.get(_VERTICAL_CRS))
    vertical = vertical if vertical and vertical.is_vertical else None
    if not up or not (vertical or not same_unit(up, across or up)):
        return _dumped(system)
    if vertical and same_unit(up, _units_of(vertical)[1] or 0):
        heights = _dumped(vertical)
    else:  # the keys often give a datum by its system in metres, and then another unit
        datum = vertical.datum.name if vertical else "unknown"
        heights = f'VERT_CS["{datum}",VERT_DATUM["{datum}",2005],UNIT["{unit_name(up)}",{up!r}],AXIS["Up",UP]]'
    return f'COMPD_CS["{system.name} + height",{_dumped(system)},{heights}]'


def same_system(one: Records, other: Records) -> bool:
    """However each is spelled."""
    systems = [_parsed(as_wkt(crs) or "") for crs in (one, other)]
    return one == other or (None not in systems and bool(systems[0].equals(systems[1], ignore_axis_order=True)))


def _dumped(system: Any) -> str:
    """As WKT 1, which LAS asks for, if that can express it."""
    with suppress(RuntimeError):
        return str(system.to_wkt("WKT1_GDAL"))
    return str(system.to_wkt())


def _units(crs: Records) -> Units:
    keys = _keys(crs)
    across, up = _units_of(_parsed(_text(crs)))
    if keys.get(_MODEL_TYPE) == _GEOGRAPHIC:
        return None, None
    stated = _epsg_unit(keys.get(_GEODETIC_UNIT if keys.get(_MODEL_TYPE) == _GEOCENTRIC else _UNIT))
    return (
        stated or keys.get(_UNIT_SIZE) or _units_of(_registered(keys))[0] or across,
        _epsg_unit(keys.get(_VERTICAL_UNIT)) or _units_of(_epsg(keys.get(_VERTICAL_CRS)))[1] or up,
    )


def _units_of(system: Any) -> Units:
    if system is None or system.is_geographic:
        return None, None
    lengths = {axis.direction == "up": axis.unit_conversion_factor for axis in system.axis_info}
    return lengths.get(False), lengths.get(True)


def _text(crs: Records) -> str:
    texts = (crs.get(record, b"").strip(b"\0 \r\n") for record in (WKT, WKT2, PROJJSON))
    return next(filter(None, texts), b"").decode(errors="replace")


def _keys(crs: Records) -> dict[int, float]:
    """The GeoTIFF keys that are numbers."""
    directory, doubles = crs.get(GEO_KEYS, b""), crs.get(_GEO_DOUBLES, b"")
    rows = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:].tolist()
    values = np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist()
    return {
        key: values[value] if record else value
        for key, record, _, value in rows
        if key and (not record or (record == _GEO_DOUBLES and value < len(values)))
    }


def _registered(keys: Mapping[int, float]) -> Any:
    is_geodetic = keys.get(_MODEL_TYPE) in (_GEOGRAPHIC, _GEOCENTRIC)
    return _epsg(keys.get(_GEODETIC_CRS if is_geodetic else _PROJECTED_CRS))


def _epsg(code: float | None) -> Any:
    return _parsed(f"EPSG:{code}") if code in _EPSG_CODES else None


@lru_cache(64)
def _epsg_unit(code: float | None) -> float | None:
    if code not in _EPSG_CODES:
        return None
    from pyproj.database import get_units_map

    return next((unit.conv_factor for unit in get_units_map("EPSG", "linear").values() if unit.code == str(code)), None)


@lru_cache(64)
def _parsed(text: str) -> Any:
    """A `pyproj.CRS`, or None. PROJ would take any other word for the nearest name that it knows."""
    if not re.match(r"\w+\s*\[|\{|\+proj=|EPSG:\d", text, re.IGNORECASE):
        return None
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    with suppress(CRSError):
        return CRS.from_user_input(text)
    return None


def is_in_degrees(cloud: Cloud) -> bool:
    low, high = np.quantile(cloud.points[:: len(cloud) // _PROBES + 1], [0.02, 0.98], axis=0)
    furthest = np.sort(np.maximum(abs(low), abs(high))[:2])
    if furthest[0] > 90 or furthest[1] > 360:
        return False
    if cloud.header.in_degrees:
        return True
    if model := _keys(cloud.header.crs).get(_MODEL_TYPE):
        return model == _GEOGRAPHIC
    if text := _text(cloud.header.crs):
        return bool(system.is_geographic) if (system := _parsed(text)) else text.startswith("GEOGC")
    width = (high - low)[:2].max()
    return not cloud.header.unit and bool(0 < width < min((high - low)[2] / _TALLER, furthest[1] / _AWAY))
