"""The fields of E57's point records, and the buffers that they pass through."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pye57 import libe57

from desc3d.files import COLOUR, NORMAL

NAMES = {
    **{axis: f"cartesian{axis.upper()}" for axis in "xyz"},
    **{name: f"nor:normal{name[1].upper()}" for name in NORMAL},
    **{name: f"color{name.title()}" for name in COLOUR},
}
CHUNK = 2**16
_BOUND_TYPES = tuple(map(np.dtype, ("u1", "u2", "f4")))  # the binding confuses the wider integers


def buffers(image: Any, kinds: Mapping[str, Any]) -> tuple[dict[str, NDArray[Any]], Any]:
    chunks = {name: np.empty(CHUNK, kind if kind in _BOUND_TYPES else np.float64) for name, kind in kinds.items()}
    bound = libe57.VectorSourceDestBuffer()
    for name, chunk in chunks.items():
        bound.append(libe57.SourceDestBuffer(image, name, chunk, CHUNK, True, True))
    return chunks, bound
