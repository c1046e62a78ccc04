"""Clouds from named columns, which is how most files hold them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files.fields import COLOUR, NORMAL, blocks, fits_a_double, is_text, squashed, usual_names
from desc3d.geometry import Cloud, Indices, Points
from desc3d.geometry.cloud import Fields, Header
from desc3d.threads import parallel_map

POINT_ARRAYS = ("points", "xyz", "pcd", "vertices", "positions", "coords", "keypoints")
_TRIPLES = (
    dict.fromkeys(POINT_ARRAYS, ("x", "y", "z"))
    | dict.fromkeys(("normals", "normal"), NORMAL)
    | dict.fromkeys(("colors", "colours", "color", "rgb"), COLOUR)
)


def from_columns(
    columns: Fields, viewpoint: Any = None, faces: Indices | None = None, header: Header | None = None
) -> Cloud:
    """A cloud of (N,) columns. Coordinates, normals, colour and the like are found under any of their usual names."""
    header = header or Header()
    names = dict(zip(usual_names(list(columns)), columns, strict=True))
    left = {usual: columns[name] for usual, name in names.items()}
    if absent := [axis for axis in "xyz" if axis not in left or is_text(left[axis])]:
        raise FormatError(
            f"it has no numbers for {' or '.join(absent)}, only {', '.join(list(left)[:20]) or 'nothing'}"
        )

    count = len(left["x"])
    if uneven := [name for name, column in left.items() if column.shape != (count,)]:
        raise FormatError(f"its column {uneven[0]} does not have one value for each of its {count} points")
    has_normals = all(name in left and not is_text(left[name]) for name in NORMAL)
    copies: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def vectors(names: Iterable[str]) -> Points:
        parts = [left.pop(name) for name in names]
        if (whole := _vectors_behind(parts)) is None:
            whole = np.empty((count, 3))
            rows = _side_by_side(parts)
            copies.extend(zip(whole.T, parts, strict=True) if rows is None else [(whole, rows)])
        return whole

    def field(column: NDArray[Any]) -> NDArray[Any]:
        """In native byte order, and no longer holding the whole file in memory."""
        if is_text(column):
            return column if column.dtype == object else np.require(column, str, ["O", "E"])
        if column.flags.owndata and column.dtype.isnative:
            return column
        copies.append((np.empty(count, column.dtype.newbyteorder("=")), column))
        return copies[-1][0]

    def copy(run: slice) -> None:
        for rows in blocks(run.stop - run.start, 2**13):  # each record is fetched from memory once
            for new, old in copies:
                new[run][rows] = old[run][rows]

    points, normals = vectors("xyz"), vectors(NORMAL) if has_normals else None
    fields = {name: field(column) for name, column in left.items()}
    parallel_map(copy, blocks(count if copies else 0, 2**18))
    # Writers put the viewpoint at the origin when they do not know it.
    known = viewpoint is not None and np.any(viewpoint) and np.isfinite(viewpoint).all()
    return Cloud(
        points,
        normals=normals,
        viewpoint=np.array(viewpoint, np.float64) if known else None,
        fields=fields,
        faces=faces if faces is not None and len(faces) else None,
        header=replace(header, in_degrees=True) if squashed(names["x"]).startswith("lon") else header,
    )


def empty_columns(kinds: Mapping[str, Any], count: int) -> dict[str, NDArray[Any]]:
    """Columns of these types for a reader to fill. `from_columns` takes them over without a copy."""
    usual = dict(zip(usual_names(list(kinds)), kinds, strict=True))
    columns: dict[str, NDArray[Any]] = {}
    for triple in ("x", "y", "z"), NORMAL:
        if all(name in usual and np.dtype(kinds[usual[name]]).kind == "f" for name in triple):
            columns |= dict(zip((usual[name] for name in triple), np.empty((count, 3)).T, strict=True))
    return {name: columns[name] if name in columns else np.empty(count, kind) for name, kind in kinds.items()}


def _vectors_behind(columns: list[NDArray[Any]]) -> Points | None:
    """The (N, 3) array of which these are the columns, in order, if there is one."""
    owner = columns[0].base
    if not isinstance(owner, np.ndarray) or owner.size != 3 * len(columns[0]) or owner.dtype != np.float64:
        return None
    if not (owner.flags.owndata and owner.flags.c_contiguous):
        return None
    whole = owner.reshape(-1, 3)
    return (
        whole
        if all(a.__array_interface__ == b.__array_interface__ for a, b in zip(columns, whole.T, strict=True))
        else None
    )


def _side_by_side(columns: list[NDArray[Any]]) -> NDArray[Any] | None:
    """Three columns as one (N, 3) view, if they fill the rows of one array. That is copied several times faster."""
    first, size = columns[0], columns[0].itemsize
    places = [(own.ctypes.data - first.ctypes.data, own.strides, own.dtype) for own in columns]
    if places != [(axis * size, (3 * size,), first.dtype) for axis in range(3)]:
        return None
    return np.lib.stride_tricks.as_strided(first, (len(first), 3), (3 * size, size), writeable=False)


def split_columns(arrays: Fields | NDArray[Any]) -> dict[str, NDArray[Any]]:
    """(N,) columns of named (N, ...) arrays, or of a structured array. `colors` becomes red, green and blue."""
    if isinstance(arrays, np.ndarray):
        arrays = {name: arrays.reshape(-1)[name] for name in arrays.dtype.names or ()}
    columns: dict[str, NDArray[Any]] = {}
    for name, array in arrays.items():
        own = [array] if array.ndim == 1 else list(array.reshape(len(array), int(np.prod(array.shape[1:]))).T)
        triple = _TRIPLES.get(name.lower()) if len(own) == 3 else None
        names = [name] if len(own) == 1 else triple or [f"{name}_{place}" for place in range(len(own))]
        columns |= dict(zip(names, own, strict=True))
    return columns


def stacked(parts: Sequence[Fields]) -> dict[str, NDArray[Any]]:
    """The parts' columns end to end. Where a part lacks one, it gets NaN or empty text."""
    if len(parts) == 1:
        return dict(parts[0])
    counts = [len(next(iter(part.values()))) for part in parts]
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        given = [part[name] for part in parts if name in part]
        if any(map(is_text, given)):
            gap: Any = np.array("")
            given = [own if is_text(own) else own.astype(str) for own in given]
        else:  # as floats, 64-bit integers would lose digits
            gap = np.float32("nan") if all(map(fits_a_double, given)) else given[0].dtype.type(0)
        pieces = iter(given)
        columns[name] = np.concatenate(
            [
                next(pieces) if name in part else np.full(n, gap)
                for part, n in zip(parts, counts, strict=True)
                if n or name in part
            ]
        )
    return columns
