"""Clouds from named columns, which is how most files hold them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import FormatError
from desc3d.files.fields import COLOUR, NORMAL, is_text, squashed, usual_names
from desc3d.geometry import Cloud, Indices, Points
from desc3d.geometry.cloud import Fields, Header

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
    names = dict(zip(usual_names(list(columns)), columns, strict=True))
    left = {usual: columns[name] for usual, name in names.items()}
    if absent := [axis for axis in "xyz" if axis not in left or is_text(left[axis])]:
        raise FormatError(
            f"it has no numbers for {' or '.join(absent)}, only {', '.join(list(left)[:20]) or 'nothing'}"
        )

    def vectors(names: Iterable[str]) -> Points:
        return np.stack([left.pop(name) for name in names], 1, dtype=np.float64)

    points, normals = vectors("xyz"), vectors(NORMAL) if left.keys() >= set(NORMAL) else None
    # Writers put the viewpoint at the origin when they do not know it.
    known = viewpoint is not None and np.any(viewpoint) and np.isfinite(viewpoint).all()
    return Cloud(
        points,
        normals=normals,
        viewpoint=np.array(viewpoint, np.float64) if known else None,
        fields={name: _own_copy(column) for name, column in left.items()},
        faces=faces if faces is not None and len(faces) else None,
        header=replace(header or Header(), in_degrees=squashed(names["x"]).startswith("lon")),
    )


def _own_copy(column: NDArray[Any]) -> NDArray[Any]:
    """In native byte order, and no longer holding the whole file in memory."""
    return np.require(column, str if is_text(column) else column.dtype.newbyteorder("="), ["O", "E"])


def split_columns(arrays: Fields | NDArray[Any]) -> dict[str, NDArray[Any]]:
    """(N,) columns of named (N, ...) arrays, or of a structured array. `colors` becomes red, green and blue."""
    if isinstance(arrays, np.ndarray):
        arrays = {name: arrays.reshape(-1)[name] for name in arrays.dtype.names or ()}
    columns: dict[str, NDArray[Any]] = {}
    for name, array in arrays.items():
        own = array.reshape(len(array), int(np.prod(array.shape[1:]))).T
        triple = _TRIPLES.get(name.lower()) if len(own) == 3 else None
        names = [name] if len(own) == 1 else triple or [f"{name}_{place}" for place in range(len(own))]
        columns |= dict(zip(names, own, strict=True))
    return columns


def stacked(parts: Sequence[Mapping[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    """The parts' columns end to end. Where a part lacks one, it gets zeros or empty text."""
    if len(parts) == 1:
        return dict(parts[0])
    kinds = {name: column.dtype for part in parts for name, column in part.items()}
    return {
        name: np.concatenate([part[name] if name in part else np.zeros(len(part["x"]), kind) for part in parts])
        for name, kind in kinds.items()
    }
