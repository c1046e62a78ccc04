"""From a caller's `initial`, `within` and `up` to a `Prior` in two scans' own units."""

import math
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from desc3d.errors import InputError
from desc3d.files.poses import read_pose
from desc3d.geometry import Points, Scan, make_pose, move, scale_of
from desc3d.interfaces import MOST_TILT, Guess, Prior
from desc3d.registration.planar import UP

# Unless `within` says otherwise, a guess is off by at most so many degrees and support radii.
_WITHIN = 30.0, 3.0
# How far a rotation that was rounded, as in a text file, may be from orthonormal.
_ROUNDING = 0.02
# An origin within this many support radii of a scan may be its sensor, about which odometry states its errors.
_NEAR_ORIGIN = 30


@dataclass(frozen=True)
class Known:
    """What the caller knows, in the clouds' common unit: a (4, 4) similarity, its limits, and (2, 3) up axes."""

    initial: Points | None = None
    within: tuple[float, float] | None = None
    up: Points | None = None
    planar: bool = False
    scaling: bool = False

    @classmethod
    def checked(cls, initial: Any, within: Any, up: Any, scaling: bool, units: tuple[Points, Points]) -> "Known":
        """`units` are the (4, 4) scalings from the source's coordinates, and from the target's, to the common unit."""
        if initial is None and within is not None:
            raise InputError("`within` says how far off the initial pose may be, so it needs one.")
        pose = None if initial is None else checked_pose(initial, units, scaling)
        return cls(pose, None if within is None else _limits(within), None if up is None else _axes(up), False, scaling)

    def in_plane(self) -> "Known":
        """For 2D scans, whose up axis is z."""
        return replace(self, up=UP, planar=True)

    def prior(self, source: Scan, target: Scan, factor: float = 1.0) -> Prior:
        """For scans of which the source's coordinates have been multiplied by the factor."""
        prior = Prior(None, self.up, self.planar, self.scaling)
        if self.initial is None:
            return prior
        rotation, centre = (
            Rotation.from_matrix(self.initial[:3, :3] / scale_of(self.initial)).as_matrix(),
            source.centre / factor,
        )
        pose = make_pose(rotation, target.to_local(move(centre, self.initial)))
        degrees, distance = (self.within[0], self.within[1] / source.radius) if self.within else _WITHIN
        pivots = np.array([np.zeros(3), source.origin][: 1 + bool(np.linalg.norm(source.origin) < _NEAR_ORIGIN)])
        guess = Guess(pose, math.radians(degrees), distance, pivots, stated=self.within is not None)
        if self.up is not None:
            tilt = math.acos(np.clip(rotation @ self.up[0] @ self.up[1], -1, 1))
            if tilt > guess.angle + MOST_TILT:
                raise InputError(
                    f"The initial pose tilts the source's up axis by {math.degrees(tilt):.0f} degrees from the"
                    " target's, so one of the two is wrong."
                )
        return replace(prior, guess=guess)


def _numbers(given: Any) -> Points:
    """Empty, if it is not an array of finite numbers."""
    try:
        numbers = np.array(given.detach().cpu().tolist() if torch.is_tensor(given) else given, np.float64)
    except (TypeError, ValueError):
        return np.empty(0)
    return numbers if np.isfinite(numbers).all() else np.empty(0)


def checked_pose(
    initial: Any, units: tuple[Points, Points], scaling: bool | None, name: str = "The initial pose"
) -> Points:
    """A matrix, result or file as a (4, 4) similarity in the common unit. `scaling` is None where it is no option."""
    is_file = isinstance(initial, str | os.PathLike)
    name = f"The pose in {os.fspath(initial)}" if is_file else name
    pose = _numbers(read_pose(initial) if is_file else getattr(initial, "transform", initial))
    if pose.shape not in ((3, 4), (4, 4)):
        raise InputError(f"{name} must be a 4x4 matrix of finite numbers, from source to target.")
    if len(pose) == 4 and not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-6):
        advice = " It looks transposed: the translation belongs in the last column." * (not pose[:3, 3].any())
        raise InputError(f"{name} must have 0 0 0 1 as its last row.{advice}")
    pose = units[1] @ make_pose(pose[:3, :3], pose[:3, 3]) @ np.linalg.inv(units[0])
    lengths = np.linalg.svd(pose[:3, :3], compute_uv=False)
    if not lengths[2] > (1 - _ROUNDING) * lengths[0] or np.linalg.det(pose) < 0:
        raise InputError(f"{name} is no rotation and translation: it mirrors, shears or flattens.")
    if not scaling and abs(lengths[1] - 1) > _ROUNDING:
        conversion = units[0][0, 0] / units[1][0, 0]
        wanted = f", and the scans' units call for {conversion:.6g}" * bool(conversion != 1)
        advice = " For a similarity, use --scale or scale=True." * (scaling is not None)
        raise InputError(f"{name} scales by {lengths[1] * conversion:.6g}{wanted}.{advice}")
    return pose


def _limits(within: Any) -> tuple[float, float]:
    limits = _numbers(within)
    if limits.shape != (2,) or limits.min() < 0:
        raise InputError(f"`within` is an angle in degrees and a length, neither of them negative, not {within!r}.")
    return min(float(limits[0]), 180.0), float(limits[1])


def _axes(up: Any) -> Points:
    is_two = not isinstance(up, str) and hasattr(up, "__len__") and len(up) == 2
    return np.array([_axis(each) for each in (up if is_two else (up, up))])


def _axis(given: Any) -> Points:
    if isinstance(given, str) and (name := given.lower().strip().removeprefix("+")).removeprefix("-") in (
        "x",
        "y",
        "z",
    ):
        return np.asarray(np.eye(3)["xyz".index(name[-1])] * (-1 if name[0] == "-" else 1))
    vector = _numbers(given.split(",") if isinstance(given, str) else given)
    if vector.shape != (3,) or not vector.any():
        raise InputError(f"An up axis is a name such as z or -y, or a vector such as 0,0,1, not {given!r}.")
    return np.asarray(vector / np.linalg.norm(vector))
