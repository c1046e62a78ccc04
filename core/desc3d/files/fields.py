"""The names and scales that different programs give to the same fields."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.geometry import Cloud, Points
from desc3d.geometry.cloud import Fields

COLOUR, NORMAL = ("red", "green", "blue"), ("nx", "ny", "nz")
_ALIASES = {
    "x": "x easting east e rechtswert rechts ostwert ost oost este leste est lon longitude"
    " points0 pointsmxyz0 positionx posx xpos pointx px x1",
    "y": "y northing north n hochwert hoch nordwert nord noord norte lat latitude"
    " points1 pointsmxyz1 positiony posy ypos pointy py y1",
    "z": "z elevation elev height h höhe hoehe hohe hoogte cota quota altitude alt"
    " points2 pointsmxyz2 positionz posz zpos pointz pz z1",
    "nx": "nx normalx normalsx normals0",
    "ny": "ny normaly normalsy normals1",
    "nz": "nz normalz normalsz normals2",
    "red": "red r rf diffusered colorred",
    "green": "green g gf diffusegreen colorgreen",
    "blue": "blue b bf diffuseblue colorblue",
    "alpha": "alpha",
    "withheld": "withheld",
    "intensity": "intensity scalarintensity",
    "classification": "classification scalarclassification",
}
# What may follow a column's name, such as its unit.
QUALIFIER = re.compile(r"\(.*\)|\[.*\]|[ _/](?:[mck]?m|(?:us)?ft|ftus|feet|in|deg|coord\w*)$", re.IGNORECASE)
PTS_INTENSITY = (-2048, 2047)
SCAN_ANGLE_STEP = 0.006  # degrees, of LAS's point formats 6 to 10
_UNNAMED = re.compile(r"column_\d+")
_PROBES = 1000
# Up to here, float32 is within half a thousandth.
_LARGEST_SINGLE = 2**14


def squashed(name: str) -> str:
    """Lower case, without a unit or punctuation."""
    return re.sub(r"[\W_]", "", QUALIFIER.sub("", name.strip().lower()))


def usual_names(names: list[str]) -> list[str]:
    """The names, with the best candidate for each well-known field under our name for it."""
    names, keys = list(names), [squashed(name) for name in names]
    chosen = {}
    for usual, aliases in _ALIASES.items():
        if places := next(filter(None, ([p for p, key in enumerate(keys) if key == a] for a in aliases.split())), []):
            exact = [place for place in places if names[place] == usual]
            if usual in "xyz" and len(places) > 1 and len(exact) != 1:
                raise FormatError(f"several of its columns could be {usual}: {', '.join(names[p] for p in places)}")
            chosen[usual] = (exact or places)[0]
    for triple in COLOUR, NORMAL:  # a lone r may be a range
        if not chosen.keys() >= set(triple):
            chosen = {usual: place for usual, place in chosen.items() if usual not in triple}
    for usual, place in chosen.items():
        names[place] = usual
    return distinct_names(names)


def distinct_names(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for place, name in enumerate(names):
        name = name or unnamed(place)
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def unnamed(place: int) -> str:
    return f"column_{place + 1}"


def has_names(cloud: Cloud) -> bool:
    return cloud.normals is not None or not all(_UNNAMED.fullmatch(name) for name in cloud.fields)


def named_by_content(columns: list[NDArray[Any]], axes: Sequence[int] = (0, 1, 2)) -> dict[str, NDArray[Any]]:
    """Columns without a header: `axes` are the places of x, y and z. Normals and colours show what they are."""
    names = [unnamed(place) for place in range(len(columns))]
    numeric = [place for place, column in enumerate(columns) if not is_text(column)]
    for place, axis in zip(axes, "xyz", strict=False):
        names[place] = axis
    for triple, test in (NORMAL, _are_normals), (COLOUR, _are_colours):
        free = {place for place in numeric if names[place] == unnamed(place)}
        starts = [p for p in sorted(free) if free >= {p + 1, p + 2} and test(_probed(columns[p : p + 3]))]
        if len(starts) == 1 or (starts and triple == NORMAL):
            names[starts[-1] : starts[-1] + 3] = triple
    return dict(zip(names, columns, strict=True))


def _probed(columns: list[NDArray[Any]]) -> Points:
    return np.stack([column[:: len(column) // _PROBES + 1] for column in columns], 1, dtype=np.float64)


def _are_normals(rows: Points) -> bool:
    lengths = np.linalg.norm(rows, axis=1)
    lengths = lengths[lengths > 0]
    return bool(len(lengths) and np.all(abs(lengths - 1) < 0.01))


def _are_colours(rows: Points) -> bool:
    return bool(len(rows) and rows.max() > 1 and np.all((rows == rows.round()) & (rows >= 0) & (rows <= 255)))


def is_text(column: NDArray[Any]) -> bool:
    return column.dtype.kind not in "biuf"


def fits(column: NDArray[Any], kind: Any) -> bool:
    """Whether that type holds every value exactly."""
    if is_text(column) or column.dtype == kind:
        return not is_text(column)
    with np.errstate(invalid="ignore", over="ignore"):
        return all(
            np.array_equal(column[rows].astype(kind), column[rows], equal_nan=True) for rows in blocks(len(column))
        )


def fits_a_double(column: NDArray[Any]) -> bool:
    is_long = column.dtype.kind in "iu" and column.dtype.itemsize == 8
    return not is_long or bool(column.min(initial=0) >= -(2**53) and column.max(initial=0) <= 2**53)


def blocks(count: int, size: int = 2**15) -> list[slice]:
    """Runs of rows. At the default size, their temporaries stay in the cache."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def colours(fields: Fields) -> dict[str, NDArray[Any]]:
    """Red, green and blue as uint8, or uint16 for whole numbers with more levels. Empty if there are none."""
    if not fields.keys() >= set(COLOUR) or any(is_text(fields[name]) for name in COLOUR):
        return {}
    given = [fields[name] for name in COLOUR]
    if all(own.dtype == np.uint8 for own in given):
        return dict(zip(COLOUR, given, strict=True))
    top, step, runs = max(np.nanmax(own, initial=0) for own in given), 1.0, blocks(len(given[0]))
    if top <= 1 and any(own.dtype.kind == "f" for own in given):
        step = 1 / 255
    elif top > 255:  # 8 bits are widened by either factor
        exact = (each for each in (257, 256) if not any((own[rows] % each > 0).any() for own in given for rows in runs))
        step = next(exact, 1)
    kind = np.uint8 if top / step < 255.5 else np.uint16
    result = {name: np.empty(len(given[0]), kind) for name in COLOUR}
    for own, column in zip(given, result.values(), strict=True):
        for rows in runs:
            column[rows] = np.fmin(np.fmax(np.rint(own[rows] / step), 0), 65535)
    return result


def colour_bytes(fields: Fields) -> list[NDArray[Any]]:
    """`colours` in 8 bits."""
    return [own if own.dtype == np.uint8 else (own >> 8).astype(np.uint8) for own in colours(fields).values()]


def widened(colour: Fields) -> dict[str, NDArray[Any]]:
    """`colours` in 16 bits."""
    return {name: own * np.uint16(257) if own.dtype == np.uint8 else own for name, own in colour.items()}


def columns_of(cloud: Cloud, normal: tuple[str, str, str] = NORMAL) -> dict[str, NDArray[Any]]:
    """x, y, z, any normals under the given names, and the fields."""
    vectors = {("x", "y", "z"): cloud.points} | ({} if cloud.normals is None else {normal: cloud.normals})
    return {name: rows[:, i] for names, rows in vectors.items() for i, name in enumerate(names)} | dict(cloud.fields)


def bounds(points: Points) -> tuple[Points, Points]:
    """The least and greatest of each axis. Reducing rows of three directly is ten times slower."""
    if not points.flags.c_contiguous:
        return np.array([axis.min() for axis in points.T]), np.array([axis.max() for axis in points.T])
    wide = len(points) // 512 * 512
    rows = points[:wide].reshape(-1, 3 * 512)
    parts = [reduce(rows[run], 0).reshape(-1, 3) for run in blocks(len(rows), 256) for reduce in (np.min, np.max)]
    axes = np.concatenate([points[wide:], *parts]).T.copy()
    return axes.min(1), axes.max(1)


def single_is_enough(cloud: Cloud) -> bool:
    """Whether float32 holds the points exactly, or to a millionth of their extent and half a thousandth of the unit.

    At map coordinates it does not.
    """
    low, high = bounds(cloud.points)
    limit = min(16 * (high - low).max(), _LARGEST_SINGLE / min(cloud.header.unit or 1, 1))
    return bool(max(-low.min(), high.max()) < limit) or fits(cloud.points, np.float32)
