"""How a kernel shares one item among the 32 lanes of a GPU's warp, when it is launched with `warp=True`.

These are the definitions for a single lane, which is what a CPU thread is. `cuda_compiling` swaps in the warp's.
Every lane runs the whole body, so only loops over `lanes` are shared out, and all lanes must reach each call below.
"""

from typing import Any

import numpy as np

from desc3d.compute.compiling import inlined

WARP = 32

# `lanes(stop)` and `lanes(start, stop)` are this lane's share of the range.
lanes: Any = range


@inlined
def lane() -> Any:
    """This lane's number, unsigned."""
    return np.uint64(0)


@inlined
def lane_count() -> Any:
    return np.uint64(1)


@inlined
def sync_lanes() -> None:
    """Wait for the other lanes, and see what they wrote."""


@inlined
def lane_sum(value: Any) -> Any:
    return value


@inlined
def lane_max(value: Any) -> Any:
    return value


@inlined
def count_lanes(flag: Any) -> tuple[Any, Any]:
    """In how many earlier lanes the flag is set, and in how many of all."""
    return np.uint64(0), np.uint64(flag)


@inlined
def accumulate(array: Any, index: Any, value: Any) -> None:
    """`array[index] += value`, where other lanes may add to the same entry."""
    array[index] += value


@inlined
def store_min(array: Any, index: Any, value: Any) -> None:
    """Lower `array[index]` to `value`, where other lanes may lower the same entry."""
    array[index] = min(array[index], value)


@inlined
def fill(array: Any, value: Any) -> None:
    """Set every entry of a vector, once all lanes are done with its earlier values."""
    sync_lanes()
    for i in lanes(len(array)):
        array[i] = value
    sync_lanes()
