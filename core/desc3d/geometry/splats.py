"""Gaussian splats under a pose. Their fields are named as 3D Gaussian Splatting (Kerbl et al. 2023) writes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.errors import InputError
from desc3d.geometry.arrays import Points

_QUATERNION = ("rot_0", "rot_1", "rot_2", "rot_3")  # w, x, y, z
_LOG_SCALES = ("scale_0", "scale_1", "scale_2")  # flat splats have only two


def is_splat(fields: Mapping[str, NDArray[Any]]) -> bool:
    return fields.keys() >= {*_QUATERNION, *_LOG_SCALES[:2]}


def transformed_splats(fields: Mapping[str, NDArray[Any]], rotation: Points, scale: float) -> dict[str, NDArray[Any]]:
    """The fields that change under a similarity, in their own precision. `rotation` may mirror."""
    from scipy.spatial.transform import Rotation

    # An ellipsoid is its own image through its centre, so -R serves for a mirroring R.
    x, y, z, w = Rotation.from_matrix(rotation * np.sign(np.linalg.det(rotation))).as_quat()
    product = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
    changed = _mixed(fields, _QUATERNION, product)
    changed |= {name: fields[name] + float(np.log(scale)) for name in _LOG_SCALES if name in fields}
    count = sum(name.startswith("f_rest_") for name in fields)
    top = round(np.sqrt(count / 3 + 1)) - 1
    if 3 * top * (top + 2) != count:
        raise InputError(f"These splats cannot be rotated: {count} fields f_rest_* make no whole degree of harmonics.")
    for degree in range(1, top + 1):
        matrix = _harmonic_rotation(degree, rotation)
        for channel in range(3):  # all of red's coefficients come first
            first = channel * count // 3 + degree**2 - 1
            changed |= _mixed(fields, tuple(f"f_rest_{first + order}" for order in range(len(matrix))), matrix)
    return changed


def _mixed(fields: Mapping[str, NDArray[Any]], names: tuple[str, ...], matrix: Points) -> dict[str, NDArray[Any]]:
    rows = np.einsum("ij,jn->in", matrix, np.stack([fields[name] for name in names]))
    return {name: row.astype(np.result_type(fields[name], np.float32)) for name, row in zip(names, rows, strict=True)}


def _harmonic_rotation(degree: int, rotation: Points) -> Points:
    """(2l+1, 2l+1): the coefficients that show, along each rotated direction, what the old ones showed along it."""
    directions = np.random.default_rng(0).normal(size=(8 * degree, 3))
    return np.asarray(np.linalg.pinv(_basis(degree, directions @ rotation.T)) @ _basis(degree, directions), np.float64)


def _basis(degree: int, directions: Points) -> Points:
    """(N, 2l+1) real spherical harmonics with the Condon-Shortley phase, for orders -l to l."""
    from scipy.special import sph_harm_y

    x, y, z = directions.T[:, :, None]
    orders = np.arange(-degree, degree + 1)
    values = sph_harm_y(degree, abs(orders), np.arctan2(np.hypot(x, y), z), np.arctan2(y, x))
    return np.asarray(np.where(orders < 0, values.imag, values.real) * np.where(orders, np.sqrt(2), 1))
