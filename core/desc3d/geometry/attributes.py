"""What a cloud's points carry beside their positions, in one form whatever the file."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.cloud import Cloud

Attribute = Literal["colour", "intensity", "normals"]

_COLUMNS = {"colour": ("red", "green", "blue"), "intensity": ("intensity",)}


def has_attribute(cloud: Cloud, name: Attribute) -> bool:
    if name == "normals":
        return cloud.normals is not None
    return all(key in cloud.fields and cloud.fields[key].dtype.kind in "biuf" for key in _COLUMNS[name])


def attribute_of(cloud: Cloud, name: Attribute) -> NDArray[Any] | None:
    """(N, 3) colours in [0, 1], (N,) intensities or (N, 3) unit normals. None if the cloud has none."""
    if not has_attribute(cloud, name):
        return None
    if name == "intensity":
        return cloud.fields[name]
    if name == "normals":
        return _unit(np.asarray(cloud.normals))
    colours = np.stack([cloud.fields[key] for key in _COLUMNS[name]], 1)
    top = np.nanmax(colours, initial=0)
    return np.asarray(
        colours / np.float32(1 if colours.dtype.kind == "f" and top <= 1 else 255 if top <= 255 else 65535)
    )


def voxel_means(values: NDArray[Any], voxels: Indices, directions: bool) -> Points:
    """The mean of the finite values in each voxel. `directions` stay of unit length, and may have either sign."""
    columns = values.reshape(len(values), -1).astype(np.float64)
    known = np.isfinite(columns).all(1)
    columns[~known] = 0
    if directions:  # opposed normals would cancel, so they follow one of their voxel's
        leaders = np.zeros((voxels.max() + 1, 3))
        leaders[voxels[known]] = columns[known]
        columns[np.einsum("ij,ij->i", columns, leaders[voxels]) < 0] *= -1
    means = np.stack([np.bincount(voxels, column) for column in columns.T], 1)
    means /= np.bincount(voxels, known).clip(1)[:, None]
    return _unit(means) if directions else means.reshape(-1, *values.shape[1:])


def _unit(vectors: Points) -> Points:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30))
