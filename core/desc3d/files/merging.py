"""Several clouds as one."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import LossWarning
from desc3d.files.columns import stacked
from desc3d.files.fields import COLOUR, PTS_INTENSITY, SCAN_ANGLE_STEP, colours, fits, is_text, widened
from desc3d.geometry import Cloud

# Its name also tells a merged cloud from a scan.
SCAN = "desc3d_scan"

Columns = dict[str, NDArray[Any]]


def merge(numbered: Mapping[int, Cloud]) -> Cloud:
    """Clouds that are in one frame, with each field on one scale. The field `SCAN` is the number of each point's cloud.

    Where a cloud lacks a field or normals, they are NaN. A `LossWarning` says so.
    """
    clouds = list(numbered.values())
    parts = [dict(cloud.fields) | {SCAN: np.full(len(cloud), number, np.uint16)} for number, cloud in numbered.items()]
    las = next((cloud.header.las for cloud in clouds if cloud.header.las), None)
    standard_time = any(cloud.header.standard_time for cloud in clouds)
    _match_colours(parts, las is not None)
    _match_intensities([part for part in parts if "intensity" in part and not is_text(part["intensity"])])
    _match_point_formats(parts)
    for cloud, part in zip(clouds, parts, strict=True):
        # Seconds of an unknown week cannot be made standard time.
        if standard_time and cloud.header.standard_time is False and "gps_time" in part:
            part["gps_week_time"] = part.pop("gps_time")
    _warn_of_gaps(clouds, parts)
    normals = None
    if any(cloud.normals is not None for cloud in clouds):
        normals = np.concatenate(
            [np.full((len(own), 3), np.nan) if own.normals is None else own.normals for own in clouds]
        )
    starts = np.cumsum([0, *map(len, clouds)])
    faces = [cloud.faces + start for cloud, start in zip(clouds, starts, strict=False) if cloud.faces is not None]
    header = replace(
        clouds[0].header,
        paths=tuple(path for cloud in clouds for path in cloud.header.paths),
        unread=tuple(dict.fromkeys(part for cloud in clouds for part in cloud.header.unread)),
        las=las,
        standard_time=standard_time,
        stations={number: own.header.stations[0] for number, own in numbered.items() if len(own.header.stations) == 1},
        station_field=SCAN,
    )
    points, dropped = np.concatenate([cloud.points for cloud in clouds]), sum(cloud.dropped for cloud in clouds)
    return Cloud(
        points,
        "the merged cloud",
        dropped,
        normals,
        None,
        stacked(parts),
        np.concatenate(faces) if faces else None,
        header,
    )


def _match_colours(parts: Sequence[Columns], for_las: bool) -> None:
    """To 16 bits if any has them. LAS has 16, which some programs fill only up to 255."""
    coloured = [(part, own) for part in parts if (own := colours(part))]
    deep = [part["red"].dtype == np.uint16 and max(part[name].max() for name in COLOUR) > 255 for part, _ in coloured]
    widen = for_las or any(deep) or any(own["red"].dtype == np.uint16 for _, own in coloured)
    for (part, own), is_deep in zip(coloured, deep, strict=True):
        if not is_deep:
            matched = widened(own) if widen else own
            gaps = np.isnan(part["red"])
            part |= (
                {name: np.where(gaps, np.float32("nan"), each) for name, each in matched.items()}
                if gaps.any()
                else matched
            )


def _match_intensities(parts: Sequence[Columns]) -> None:
    """Fractions of 1, and bytes, take the range of the other scans."""
    columns = [part["intensity"] for part in parts]
    ranges = [(np.nanmin(own, initial=0), np.nanmax(own, initial=0)) for own in columns]
    fractions = [
        low == 0 < high <= 1 and not fits(np.nan_to_num(own), np.uint8)
        for own, (low, high) in zip(columns, ranges, strict=True)
    ]
    others = np.array([own for own, is_fraction in zip(ranges, fractions, strict=True) if not is_fraction and any(own)])
    if not len(others):
        return
    low, high = others.min(), others.max()
    if low < 0 and (low < PTS_INTENSITY[0] or high > PTS_INTENSITY[1]):
        if any(fractions) or others[:, 0].max() == 0:
            _warn("The scans' intensities are on different scales that they do not state, and are merged as they are.")
        return
    low, high = PTS_INTENSITY if low < 0 else (0, 255) if high <= 255 else (0, 65535)
    for part, column, is_fraction in zip(parts, columns, fractions, strict=True):
        if is_fraction or (column.dtype == np.uint8 and high > 255):
            scaled = (column * np.float64((high - low) / (1 if is_fraction else 255)) + low).round()
            kind = np.int16 if low else np.min_scalar_type(high)
            part["intensity"] = scaled.astype(kind) if fits(scaled, kind) else scaled


def _match_point_formats(parts: Sequence[Columns]) -> None:
    """The dimensions of LAS's point formats 0 to 5 as formats 6 to 10 have them, if any scan has those."""
    if any(part.keys() >= {"scan_angle", "scanner_channel"} for part in parts):
        for part in parts:
            if "scan_angle_rank" in part:
                part["scan_angle"] = (part.pop("scan_angle_rank") / SCAN_ANGLE_STEP).round().astype(np.int16)
                part.setdefault("scanner_channel", np.zeros(len(part[SCAN]), np.uint8))
                part.setdefault("overlap", np.zeros(len(part[SCAN]), np.uint8))


def _warn_of_gaps(clouds: Sequence[Cloud], parts: Sequence[Columns]) -> None:
    held = [[*part, *["normals"] * (cloud.normals is not None)] for cloud, part in zip(clouds, parts, strict=True)]
    shared = set(held[0]).intersection(*held)
    if gaps := [name for name in dict.fromkeys(name for own in held for name in own) if name not in shared]:
        _warn(
            f"Only some of the merged scans have {', '.join(gaps)}. The others' points get NaN or empty text, or 0"
            " where a file must hold whole numbers."
        )


def _warn(message: str) -> None:
    warnings.warn(message, LossWarning, stacklevel=4)
