"""Writing LAS and LAZ."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import laspy
import lazrs
import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import (
    COLOUR,
    GEO_KEYS,
    SCAN_ANGLE_STEP,
    WKT,
    Fields,
    as_wkt,
    blocks,
    bounds,
    colours,
    columns_of,
    distinct_names,
    fits,
    squashed,
    widened,
)
from desc3d.geometry import Cloud, Points
from desc3d_plugins.formats._lines import map_in_order
from desc3d_plugins.formats.las.compression import compress
from desc3d_plugins.formats.las.records import crs_records, lasting_records

_COARSEST_STEP, _STEPS_ACROSS, _MOST_STEPS = 1e-3, 1e6, 4e9
_NORMAL = ("NormalX", "NormalY", "NormalZ")  # as PDAL names them
_NAME_LENGTH, _MOST_EXTRA = 28, 341
_FIRST_EXTENDED = 6  # the first point format of LAS 1.4, which takes no GeoTIFF keys
_LEGACY_LIMITS = {"classification": 31, "return_number": 7, "number_of_returns": 7}
_DEFAULTS = {"return_number": 1, "number_of_returns": 1}
_WEEK = 604_800


class _Plan(NamedTuple):
    layout: int
    crs: Mapping[int, bytes]
    standard: dict[str, NDArray[Any]]
    extra: dict[str, NDArray[Any]]
    caveats: list[str]


def caveats(cloud: Cloud) -> list[str]:
    return _plan(cloud).caveats


def write(path: Path, cloud: Cloud) -> None:
    plan = _plan(_with_sources(cloud))
    header = _header(cloud, plan)
    _quantise(header, *bounds(cloud.points), cloud.header.las)
    returns = np.zeros(16, np.int64)
    for rows in blocks(len(cloud) if "return_number" in plan.standard else 0):
        returns += np.bincount(plan.standard["return_number"][rows].astype(np.intp), minlength=16)
    header.number_of_points_by_return[:] = returns[1:] if returns.any() else [len(cloud), *[0] * 14]
    header.point_count, header.are_points_compressed = len(cloud), path.suffix.lower() == ".laz"
    layout, batches = header.point_format, _records(cloud.points, plan, header)
    description = bytes(lazrs.LazVlr.new_for_compression(layout.id, layout.num_extra_bytes).record_data())
    if header.are_points_compressed:
        header.vlrs.append(laspy.vlrs.known.LasZipVlr(description))
    with path.open("wb") as file:
        header.write_to(file, encoding_errors="replace")
        if header.are_points_compressed:
            compress(file, description, len(cloud), layout.size, batches)
        else:
            file.writelines(batches)
        if header.evlrs:
            header.number_of_evlrs, header.start_of_first_evlr = len(header.evlrs), file.tell()
            header.evlrs.write_to(file, as_extended=True, encoding_errors="replace")
            file.seek(0)
            header.write_to(file, ensure_same_size=True, encoding_errors="replace")


def _with_sources(cloud: Cloud) -> Cloud:
    """With each point's station, from 1, as its `point_source_id` if that is unused."""
    stations = cloud.fields.get(cloud.header.station_field)
    if (
        stations is None
        or stations.dtype.kind not in "iu"
        or np.any(np.nan_to_num(cloud.fields.get("point_source_id", 0)))
    ):
        return cloud
    return replace(cloud, fields={**cloud.fields, "point_source_id": stations.astype(np.uint16) + np.uint16(1)})


def _records(points: Points, plan: _Plan, header: Any) -> Iterator[Any]:
    layout, columns = header.point_format, _DEFAULTS | plan.standard | plan.extra
    record, bits = layout.dtype(), laspy.point.dims.get_sub_fields_dict(layout.id)

    def packed(rows: slice) -> Any:
        records = np.zeros(rows.stop - rows.start, record)
        for axis, name in enumerate("XYZ"):
            records[name] = np.rint((points[rows, axis] - header.offsets[axis]) / header.scales[axis])
        flags: dict[str, Any] = {}
        for name, column in columns.items():
            own = column if isinstance(column, int) else column[rows]
            if name in bits:
                byte, part = bits[name]
                flags[byte] = flags.get(byte, 0) | np.asarray(own, np.uint8) * np.uint8(part.mask & -part.mask)
            else:
                records[name] = own
        for byte, values in flags.items():
            records[byte] = values
        return records.view(np.uint8)

    return map_in_order(packed, blocks(len(points)))


def _plan(cloud: Cloud) -> _Plan:
    """The oldest point format that holds the fields, but none older than the source's, and where each field goes."""
    columns = {name: own for name, own in columns_of(cloud, _NORMAL).items() if name not in ("x", "y", "z")}
    old, crs, keys = cloud.header.las, dict(cloud.header.crs), {squashed(name): name for name in columns}
    own_colours = old and all(name in columns and columns[name].dtype == np.uint16 for name in COLOUR)
    columns |= {} if own_colours else widened(colours(columns))
    extended = (
        (old.point_format.id >= _FIRST_EXTENDED if old else GEO_KEYS not in crs)
        or bool(columns.keys() & {"scan_angle", "nir"} and not (old and "scan_angle_rank" in columns))
        or any(limit < np.nanmax(columns[name], initial=0) for name, limit in _LEGACY_LIMITS.items() if name in columns)
    )
    if crs and (extended or GEO_KEYS not in crs):
        if wkt := as_wkt(crs):
            crs = ({} if GEO_KEYS in crs else crs) | {WKT: wkt.encode() + b"\0"}
        else:
            extended = extended and GEO_KEYS not in crs
    if not extended and "scan_angle" in columns and "scan_angle_rank" not in columns:
        columns["scan_angle_rank"] = (columns["scan_angle"] * SCAN_ANGLE_STEP).round().clip(-90, 90)
    coloured = columns.keys() >= set(COLOUR)
    layout = (8 if "nir" in columns else _FIRST_EXTENDED + coloured) if extended else 2 * coloured + ("gpstime" in keys)
    return _Plan(layout, crs, *_assigned(columns, laspy.PointFormat(layout)))


def _assigned(columns: Fields, layout: Any) -> tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]], list[str]]:
    """The columns that go into standard dimensions, those that go into extra bytes, and what to warn of."""
    dimensions = {squashed(each.name): each for each in layout.dimensions}
    standard: dict[str, NDArray[Any]] = {}
    extra, misfits = [], []
    for name, column in columns.items():
        dimension = dimensions.get(squashed(name))
        if dimension is None:
            extra.append((name, column))
        elif dimension.name in (*standard, *"XYZ"):
            extra.append((f"raw_{name}", column))
        elif _in_range(column, dimension):
            standard[dimension.name] = column
        else:
            extra.append((f"raw_{name}", column))
            valid = (column >= dimension.min) & (column <= dimension.max) & (column == np.floor(column))
            finite = np.isfinite(column)
            if name == "intensity" and np.any(finite & ~valid):  # viewers look only at the standard one
                low, high = (
                    float(np.min(column, initial=0, where=finite)),
                    float(np.max(column, initial=1, where=finite)),
                )
                standard[name] = np.where(finite, (column - low) / (high - low) * 65535, 0).round().astype(np.uint16)
            else:
                standard[dimension.name] = np.where(valid, column, _DEFAULTS.get(dimension.name, 0))
                misfits.append(name)
    if len(extra) > _MOST_EXTRA:
        raise FormatError(f"LAS holds {_MOST_EXTRA} fields beside its standard ones, and this cloud has {len(extra)}")
    taken = list(layout.dtype().names)  # laspy's names for bytes of flags
    names = distinct_names(taken + [name.encode("ascii", "replace").decode()[:_NAME_LENGTH] for name, _ in extra])
    warning = (
        f"has point format {layout.id}, whose {', '.join(misfits)} cannot take some of the values. Those points get the"
        " default, and all values are kept in extra bytes whose names begin with raw_"
    )
    return (
        standard,
        {name: own for name, (_, own) in zip(names[len(taken) :], extra, strict=True)},
        [warning] * bool(misfits),
    )


def _in_range(column: NDArray[Any], dimension: Any) -> bool:
    if dimension.kind == laspy.DimensionKind.FloatingPoint or column.dtype == dimension.dtype:
        return fits(column, dimension.dtype)
    is_whole = column.dtype.kind != "f" or fits(column, np.int64)
    return bool(is_whole and dimension.min <= column.min() and column.max() <= dimension.max)


def _header(cloud: Cloud, plan: _Plan) -> Any:
    """As the cloud's own file had it, where that still holds, with the coordinate system that it is in now."""
    old, has_keys = cloud.header.las, GEO_KEYS in plan.crs
    records = [*deepcopy(lasting_records(old) if old else []), *crs_records(plan.crs)]
    large = [own for own in records if len(own.record_data_bytes()) >= 2**16]
    uses_wkt = plan.layout >= _FIRST_EXTENDED or (WKT in plan.crs and not has_keys)
    header = laspy.LasHeader(
        version="1.4" if uses_wkt or large or len(cloud) >= 2**32 else "1.2", point_format=plan.layout
    )
    header.generating_software, header.global_encoding.wkt = "desc3d", uses_wkt
    for name in ("file_source_id", "uuid", "system_identifier") if old else ():
        setattr(header, name, getattr(old, name))
    is_standard, times = cloud.header.standard_time, plan.standard.get("gps_time", np.zeros(1))
    header.global_encoding.gps_time_type = int(np.any(abs(times) > _WEEK) if is_standard is None else is_standard)
    header.add_extra_dims([laspy.ExtraBytesParams(name, _kind(own)) for name, own in plan.extra.items()])
    for described in (own for record in header.vlrs.get("ExtraBytesVlr") for own in record.extra_bytes_structs):
        described.options &= ~(described.MIN_BIT_MASK | described.MAX_BIT_MASK)  # their ranges are not given
    header.vlrs.extend(own for own in records if not any(own is each for each in large))
    header.evlrs = laspy.vlrs.vlrlist.VLRList(large)
    return header


def _kind(column: NDArray[Any]) -> Any:
    return {"|b1": np.uint8, "<f2": np.float32}.get(column.dtype.str, column.dtype.newbyteorder("="))


def _quantise(header: Any, low: Points, high: Points, old: Any) -> None:
    """A power of ten for the step: at most a thousandth, the old file's, and a millionth of the extent."""
    extent = float((high - low).max()) or 1.0
    step = 10 ** np.floor(np.log10(min(_COARSEST_STEP, extent / _STEPS_ACROSS, *(old.scales if old else ()))) + 1e-9)
    step = max(step, 10 ** np.ceil(np.log10(extent / _MOST_STEPS)))
    header.scales, header.offsets = np.full(3, step), ((low + high) / 2e3 / step).round() * 1e3 * step
    header.mins, header.maxs = (np.rint((own - header.offsets) / step) * step + header.offsets for own in (low, high))
