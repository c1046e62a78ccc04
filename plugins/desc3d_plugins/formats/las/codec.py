"""LAS and LAZ, through laspy."""

import struct
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import laspy
import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import (
    COLOUR,
    WKT,
    Header,
    colours,
    columns_of,
    distinct_names,
    fits,
    from_columns,
    squashed,
    stacked,
    widened,
)
from desc3d.geometry import Cloud, Points
from desc3d_plugins.formats._common import check_count, check_room

_PROJECTION = "LASF_Projection"
# Records that describe the old file's layout, or its old coordinate system.
_STALE = (_PROJECTION, "liblas", "copc", "laszip encoded", "LAStools")
# The parallel backend keeps a pool of threads, which a forked process would wait on for ever.
_BACKEND = laspy.LazBackend.Lazrs
_CHUNK = 500_000
_COARSEST_STEP, _STEPS_ACROSS, _MOST_STEPS = 1e-3, 1e6, 4e9
_NORMAL = ("NormalX", "NormalY", "NormalZ")  # as PDAL names them
_NAME_LENGTH = 28


def read(path: Path) -> Cloud:
    size = path.stat().st_size
    _check_records(path, size)
    with laspy.open(path, laz_backend=_BACKEND) as file:
        header, count, row = file.header, file.header.point_count, file.header.point_format.size
        if not header.are_points_compressed:
            check_count(count, min(count, max(size - header.offset_to_point_data, 0) // row))
        check_room(count * (row + 24))
        try:
            parts = [_columns(points) for points in file.chunk_iterator(_CHUNK)]
        except Exception as error:
            raise FormatError(
                f"truncated or damaged: it does not hold the {count} points that its header promises"
            ) from error
    columns = stacked(parts or [_columns(laspy.ScaleAwarePointRecord.zeros(0, header=header))])
    records = [*header.vlrs, *(header.evlrs or ())]
    crs = {each.record_id: each.record_data_bytes() for each in records if each.user_id == _PROJECTION}
    unread = ("waveforms",) if header.point_format.has_waveform_packet else ()
    return from_columns(columns, header=Header(crs=crs, las=header, unread=unread))


def _check_records(path: Path, size: int) -> None:
    """laspy believes the header's numbers of records, and would make billions of empty ones."""
    with path.open("rb") as file:
        start = file.read(247)
    if not start.startswith(b"LASF") or len(start) < 227:
        raise FormatError("truncated, or not a LAS file: it has no whole header")
    (points, records), extended = struct.unpack_from("<II", start, 96), 0
    if start[25] >= 4:
        (extended,) = struct.unpack_from("<I", start, 243)
    if max(points, 54 * (records + extended)) > size:
        raise FormatError("truncated: its header promises more records than it holds")


def _columns(points: Any) -> dict[str, NDArray[Any]]:
    columns = {axis: np.asarray(points[axis]) for axis in "xyz"}
    for name in list(points.point_format.dimension_names)[3:]:
        own = np.asarray(points[name])
        columns |= {name: own} if own.ndim == 1 else {f"{name}_{place}": each for place, each in enumerate(own.T)}
    return columns


def write(path: Path, cloud: Cloud, compress: bool = False) -> None:
    columns = {name: own for name, own in columns_of(cloud, _NORMAL).items() if name not in ("x", "y", "z")}
    own_colours = cloud.header.las and all(name in columns and columns[name].dtype == np.uint16 for name in COLOUR)
    columns |= {} if own_colours else widened(colours(columns))
    header = _header(cloud, columns)
    columns = _assigned(columns, header.point_format)
    known = set(header.point_format.dimension_names)
    header.add_extra_dims(
        [laspy.ExtraBytesParams(name, _kind(own)) for name, own in columns.items() if name not in known]
    )
    _quantise(header, cloud.points, cloud.header.las)
    data = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header))
    data.x, data.y, data.z = cloud.points.T
    data.return_number[:] = data.number_of_returns[:] = 1
    for name, column in columns.items():
        data[name] = column
    with path.open("wb") as file:
        data.write(file, compress, _BACKEND)


def _header(cloud: Cloud, columns: Mapping[str, NDArray[Any]]) -> Any:
    """As the cloud's own file had it, where that still holds, with the coordinate system that it is in now."""
    old, crs, coloured = cloud.header.las, cloud.header.crs, columns.keys() >= set(COLOUR)
    legacy = old.point_format.id < 6 if old else bool(crs) and WKT not in crs
    timed = any(squashed(name) == "gpstime" for name in columns)
    layout = 2 * coloured + timed if legacy else 8 if "nir" in columns else 6 + coloured
    header = laspy.LasHeader(version="1.2" if legacy and WKT not in crs else "1.4", point_format=layout)
    header.generating_software, header.global_encoding.wkt = "desc3d", WKT in crs or (not legacy and not crs)
    if old:
        for name in "file_source_id", "uuid", "system_identifier":
            setattr(header, name, getattr(old, name))
        header.global_encoding.gps_time_type = old.global_encoding.gps_time_type
        kept = [each for each in [*old.vlrs, *(old.evlrs or ())] if each.user_id not in _STALE and not _is_layout(each)]
        header.vlrs.extend(deepcopy([each for each in kept if len(each.record_data_bytes()) < 2**16]))
        if large := [each for each in kept if len(each.record_data_bytes()) >= 2**16]:
            header.version, header.evlrs = laspy.header.Version(1, 4), laspy.vlrs.vlrlist.VLRList(large)
    header.vlrs.extend(laspy.VLR(_PROJECTION, number, "", content) for number, content in crs.items())
    return header


def _is_layout(record: Any) -> bool:
    """The description of extra bytes, or of waveforms."""
    return bool(record.user_id == "LASF_Spec" and record.record_id >= 4)


def _assigned(columns: Mapping[str, NDArray[Any]], layout: Any) -> dict[str, NDArray[Any]]:
    """The columns under the names of standard dimensions where they fit one, and else under other names."""
    standard = {squashed(each.name): each for each in layout.dimensions}
    placed: dict[str, NDArray[Any]] = {}
    extra = {}
    for name, column in columns.items():
        dimension = standard.get(squashed(name))
        if dimension is None:
            extra[name] = column
        elif dimension.name not in (*placed, *"XYZ") and _in_range(column, dimension):
            placed[dimension.name] = column.astype(dimension.dtype or np.uint8)
        else:
            extra[f"raw_{name}"] = column
            if name == "intensity" and np.isfinite(column).all():  # viewers look only here
                low, high = min(column.min(), 0), max(column.max(), 1)
                placed[name] = ((column - float(low)) / (float(high) - low) * 65535).round().astype(np.uint16)
    names = distinct_names([name.encode("ascii", "replace").decode()[:_NAME_LENGTH] for name in extra])
    return placed | dict(zip(names, extra.values(), strict=True))


def _in_range(column: NDArray[Any], dimension: Any) -> bool:
    if dimension.kind == laspy.DimensionKind.FloatingPoint:
        return fits(column, dimension.dtype)
    return fits(column, np.int64) and dimension.min <= column.min(initial=0) and column.max(initial=0) <= dimension.max


def _kind(column: NDArray[Any]) -> Any:
    return {"|b1": np.uint8, "<f2": np.float32}.get(column.dtype.str, column.dtype)


def _quantise(header: Any, points: Points, old: Any) -> None:
    """A power of ten for the step: at most a thousandth, the old file's, and a millionth of the extent."""
    low, high = (points.min(0), points.max(0)) if len(points) else (np.zeros(3), np.zeros(3))
    extent = float((high - low).max()) or 1.0
    step = 10 ** np.floor(np.log10(min(_COARSEST_STEP, extent / _STEPS_ACROSS, *(old.scales if old else ()))) + 1e-9)
    step = max(step, 10 ** np.ceil(np.log10(extent / _MOST_STEPS)))
    header.scales, header.offsets = np.full(3, step), ((low + high) / 2e3 / step).round() * 1e3 * step
