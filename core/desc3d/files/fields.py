"""The names and scales that different programs give to the same fields."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.geometry import Cloud, Points
from desc3d.geometry.cloud import Fields

COLOUR, NORMAL = ("red", "green", "blue"), ("nx", "ny", "nz")
_ALIASES = {
    "x": "x easting east e rechtswert lon longitude points0 pointsmxyz0 positionx posx xpos pointx px x1",
    "y": "y northing north n hochwert lat latitude points1 pointsmxyz1 positiony posy ypos pointy py y1",
    "z": "z elevation elev height h höhe altitude alt points2 pointsmxyz2 positionz posz zpos pointz pz z1",
    "nx": "nx normalx normalsx normals0",
    "ny": "ny normaly normalsy normals1",
    "nz": "nz normalz normalsz normals2",
    "red": "red r rf diffusered colorred",
    "green": "green g gf diffusegreen colorgreen",
    "blue": "blue b bf diffuseblue colorblue",
    "alpha": "alpha",
    "intensity": "intensity scalarintensity",
    "classification": "classification scalarclassification",
}
_UNIT = re.compile(r"\(.*\)|\[.*\]|[ _](mm|cm|m|ft|coord\w*)$")
_UNNAMED = re.compile(r"column_\d+")
_PROBES = 1000


def squashed(name: str) -> str:
    """Lower case, without a unit or punctuation."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", name.strip().lower()))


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


def named_by_content(columns: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Columns without a header: the first three of numbers are x, y, z. Normals and colours show what they are."""
    names = [unnamed(place) for place in range(len(columns))]
    numeric = [place for place, column in enumerate(columns) if not is_text(column)]
    for place, axis in zip(numeric, "xyz", strict=False):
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
    with np.errstate(invalid="ignore", over="ignore"):
        return not is_text(column) and np.array_equal(column.astype(kind), column, equal_nan=True)


def colours(fields: Fields) -> dict[str, NDArray[Any]]:
    """Red, green and blue as uint8, or uint16 for whole numbers with more levels. Empty if there are none."""
    if not fields.keys() >= set(COLOUR) or any(is_text(fields[name]) for name in COLOUR):
        return {}
    values = np.nan_to_num(np.stack([fields[name] for name in COLOUR]))
    top = values.max(initial=0)
    if values.dtype.kind == "f" and top <= 1:
        values = values * 255
    elif top > 255:
        values = next((values // step for step in (257, 256) if not (values % step).any()), values)
    values = values.round()
    kind = np.uint8 if values.max(initial=0) <= 255 else np.uint16
    return dict(zip(COLOUR, values.clip(0, 65535).astype(kind), strict=True))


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


def records(columns: Fields) -> NDArray[Any]:
    """One little-endian record for each row. Names become single ASCII words, as headers need them."""
    names = distinct_names([re.sub(r"\W", "_", name, flags=re.ASCII) for name in columns])
    kinds = ["u1" if own.dtype == bool else own.dtype.newbyteorder("<") for own in columns.values()]
    return np.rec.fromarrays(list(columns.values()), dtype=list(zip(names, kinds, strict=True)))


def single_is_enough(points: Points) -> bool:
    """Whether float32 keeps a millionth of their extent. At map coordinates it does not."""
    return not len(points) or bool(abs(points).max() < 16 * np.ptp(points, axis=0).max())
