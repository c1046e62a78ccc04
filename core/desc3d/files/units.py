"""Units of length, as files state them. A unit is its length in metres."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from desc3d.geometry import Cloud, Points
from desc3d.geometry.cloud import Header

_UNITS = {
    "metre": (1.0, "m|met(re|er)s?"),
    "millimetre": (1e-3, "mm|millimet(re|er)s?"),
    "centimetre": (1e-2, "cm|centimet(re|er)s?"),
    "decimetre": (0.1, "dm"),
    "micrometre": (1e-6, "[uµμ]m|microns?"),
    "kilometre": (1e3, "km|kilomet(re|er)s?"),
    "foot": (0.3048, "(i|intl?|international)?(ft|foot|feet)"),
    "US survey foot": (1200 / 3937, "(us|s|survey|ussurvey|uss)(ft|foot|feet)|(ft|foot|feet)us"),
    "inch": (0.0254, "in|inch(es)?"),
    "yard": (0.9144, "yd|yards?"),
}


def parse_unit(text: str) -> float | None:
    word = re.sub(r"[\W_]", "", text.lower())
    return next((length for length, spellings in _UNITS.values() if re.fullmatch(spellings, word)), None)


def unit_name(unit: float | None) -> str | None:
    if unit is None:
        return None
    return next((name for name, (length, _) in _UNITS.items() if same_unit(length, unit)), f"{unit:.10g} m")


def same_unit(one: float, other: float) -> bool:
    """Files round the US survey foot, which is two millionths longer than the foot."""
    return math.isclose(one, other, rel_tol=2e-7)


def unit_scaling(header: Header, unit: float | None = None) -> Points:
    """(4, 4), from a cloud's coordinates to this unit on all axes. If either is unknown, to the unit of its x and y."""
    factor = header.unit / unit if header.unit and unit and not same_unit(header.unit, unit) else 1.0
    return np.diag([factor, factor, factor * header.height_scale, 1])


def in_unit(cloud: Cloud, unit: float | None = None) -> Cloud:
    """Under `unit_scaling`. If that changes nothing, the cloud itself."""
    if np.array_equal(scaling := unit_scaling(cloud.header, unit), np.eye(4)):
        return cloud
    header = replace(cloud.header, unit=unit or cloud.header.unit, height_scale=1.0, crs={})
    return replace(cloud.moved(scaling), header=header)


def between_units(pose: Points, source: Header, target: Header, unit: float | None) -> Points:
    """A pose between two clouds that are `in_unit`, between their own coordinates."""
    return pose * unit_scaling(source, unit).diagonal() / unit_scaling(target, unit).diagonal()[:, None]


def common_unit(headers: Iterable[Header]) -> float | None:
    """That of the first which states one."""
    return next((header.unit for header in headers if header.unit), None)
