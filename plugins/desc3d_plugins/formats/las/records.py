"""The variable-length records of a LAS header."""

import struct
from collections.abc import Mapping
from typing import Any

import laspy
import numpy as np

from desc3d.files import GEO_KEYS, GEOTIFF, PROJJSON, WKT, WKT2

_PROJECTION = "LASF_Projection"
# Other programs' copies of the coordinate system. PDAL trusts them over the standard's record.
_COPIES = {("liblas", WKT), ("PDAL", PROJJSON)}
_INDEXES = ("copc", "laszip encoded", "LAStools")


def all_records(header: Any) -> list[Any]:
    return [*header.vlrs, *(header.evlrs or ())]


def read_crs(header: Any, start: bytes) -> dict[int, bytes]:
    """`start` is all that precedes the points."""
    copies = {own.record_id: own for own in all_records(header) if (own.user_id, own.record_id) in _COPIES}
    standard = {own.record_id: own for own in all_records(header) if own.user_id == _PROJECTION}
    crs = {number: bytes(own.record_data_bytes()) for number, own in (copies | standard).items()}
    crs = {number: content for number, content in crs.items() if number in GEOTIFF or content.strip(b"\0 '\"")}
    has_wkt = bool(crs.keys() & {WKT, WKT2, PROJJSON})
    if (
        GEO_KEYS in crs
        and (keys := _without_padding(crs[GEO_KEYS], start))
        and not (header.global_encoding.wkt and has_wkt)
    ):
        return crs | {GEO_KEYS: keys}
    return {number: content for number, content in crs.items() if number not in GEOTIFF}


def _without_padding(directory: bytes, start: bytes) -> bytes:
    """Empty if it has no keys. laspy counts padding as keys, and one with the id 0 makes GDAL drop them all."""
    rows = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)
    found = start.find(_PROJECTION.encode() + struct.pack("<xH", GEO_KEYS))
    declared = int.from_bytes(start[found + 58 : found + 60], "little") if found >= 0 else len(rows)
    keys = rows[1 : 1 + declared]
    keys = keys[keys[:, 0] != 0]
    return directory[:6] + struct.pack("<H", len(keys)) + keys.tobytes() if len(keys) else b""


def crs_records(crs: Mapping[int, bytes]) -> list[Any]:
    return [laspy.VLR("PDAL" if number == PROJJSON else _PROJECTION, number, "", own) for number, own in crs.items()]


def lasting_records(header: Any) -> list[Any]:
    """Those that describe neither the old file's layout nor its coordinate system."""
    return [
        own
        for own in all_records(header)
        if own.user_id not in (_PROJECTION, "liblas", *_INDEXES)
        and (own.user_id, own.record_id) not in _COPIES
        and not (own.user_id == "LASF_Spec" and own.record_id >= 4)  # extra bytes and waveforms
    ]
