"""Reading LAS and LAZ."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import laspy
import lazrs
import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files import blocks, empty_columns, from_columns, georeferenced
from desc3d.geometry import Cloud
from desc3d.threads import parallel_map
from desc3d_plugins.formats._common import check_count, check_memory, mapped
from desc3d_plugins.formats.las.compression import decompressed, most_points
from desc3d_plugins.formats.las.records import read_crs


def read(path: Path) -> Cloud:
    content = mapped(path)
    _check_records(content)
    with path.open("rb") as file:
        las = laspy.LasHeader.read_from(file, read_evlrs=True)
        count, layout = las.point_count, las.point_format
        header = georeferenced(
            read_crs(las, bytes(content[: las.offset_to_point_data])),
            las=las,
            unread=("waveforms",) * bool(layout.has_waveform_packet),
            standard_time=bool(las.global_encoding.gps_time_type) if "gps_time" in layout.dimension_names else None,
        )
        file.seek(las.offset_to_point_data)
        batches = _batches(file, content, las)
        kinds = {name: own.dtype for name, own in _dimensions(np.zeros(1, layout.dtype()), las)}
        columns, start = empty_columns(kinds, count), 0

        def unpack(job: tuple[NDArray[Any], int]) -> None:
            records, first = job
            for name, values in _dimensions(records, las):
                columns[name][first : first + len(records)] = values

        try:
            for batch in batches:
                records = np.frombuffer(batch, layout.dtype())
                parallel_map(unpack, [(records[rows], start + rows.start) for rows in blocks(len(records))])
                start += len(records)
        except lazrs.LazrsError as error:
            raise FormatError(
                f"truncated or damaged: it does not hold the {count} points that its header promises"
            ) from error
    return from_columns(columns, header=header)


def _check_records(content: memoryview) -> None:
    """laspy believes the header's numbers of records, and would make billions of empty ones."""
    if bytes(content[:4]) != b"LASF" or len(content) < 227:
        raise FormatError("truncated, or not a LAS file: it has no whole header")
    (points, records), extended = struct.unpack_from("<II", content, 96), 0
    if content[25] >= 4:
        (extended,) = struct.unpack_from("<I", content, 243)
    if max(points, 54 * (records + extended)) > len(content):
        raise FormatError("truncated: its header promises more records than it holds")


def _batches(file: BinaryIO, content: memoryview, las: Any) -> Any:
    """The points' bytes, once it is known that there can be as many as promised."""
    count, row, body = las.point_count, las.point_format.size, content[las.offset_to_point_data :]
    if not las.are_points_compressed or not count:
        check_count(count, min(count, len(body) // row))
        return [body[: count * row]]
    check_memory(count * (row + 24))
    description = bytes(las.vlrs.get("LasZipVlr")[0].record_data)
    if (most := most_points(file, description)) is not None and most < count:
        raise FormatError(f"truncated or damaged: its header promises {count} points and it holds at most {most}")
    return decompressed(file, description, count, row, most is not None)


def _dimensions(records: NDArray[Any], las: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    points = laspy.ScaleAwarePointRecord(records, las.point_format, las.scales, las.offsets)
    for name in (*"xyz", *list(las.point_format.dimension_names)[3:]):
        own = np.asarray(points[name])
        yield from [(name, own)] if own.ndim == 1 else ((f"{name}_{place}", each) for place, each in enumerate(own.T))
