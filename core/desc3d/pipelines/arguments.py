"""Checks of the arguments that the public calls share."""

from numbers import Integral
from typing import Any

import numpy as np
import torch

from desc3d.errors import InputError
from desc3d.geometry import Cloud, Indices, pick_radius

# How many are described where the caller names no number.
KEYPOINTS = 5000


def choose_radius(radius: float | str | None, clouds: Any) -> float:
    """A given radius, checked; or, for None and "auto", one picked from the iterable of clouds."""
    if radius is None or radius == "auto":
        return pick_radius(clouds)
    try:
        if 1e-30 < float(radius) < 1e30:
            return float(radius)
    except (TypeError, ValueError):
        pass
    raise InputError(f"The radius must be a positive number or 'auto', not {radius!r}.")


def check_count(keypoints: Any) -> int:
    if not isinstance(keypoints, Integral) or int(keypoints) < 1:
        raise InputError(f"The number of keypoints must be a whole number from 1 up, not {keypoints!r}.")
    return int(keypoints)


def seeded(seed: int, *streams: int) -> np.random.Generator:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number from 0 up, not {seed!r}.")
    return np.random.default_rng([seed, *streams])


def checked_rows(keypoints: Any, cloud: Cloud, what: str = "Keypoint") -> Indices:
    rows = np.asarray(keypoints.cpu() if isinstance(keypoints, torch.Tensor) else keypoints)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise InputError("Keypoints must be a count, or a list of whole numbers that index the cloud's rows.")
    rows = rows.astype(np.int64)
    if (outside := rows[(rows < -len(cloud)) | (rows >= len(cloud))]).size:
        raise InputError(f"{what} index {outside[0]} is outside {cloud.name}, which has {len(cloud)} points.")
    if (missing := rows[~np.isfinite(cloud.points[rows]).all(1)]).size:
        raise InputError(f"{what} index {missing[0]} is a point of {cloud.name} that is not finite.")
    return np.asarray(rows % len(cloud))
