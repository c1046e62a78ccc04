"""Points on the surface of a mesh."""

import numpy as np

from desc3d.geometry.cloud import Cloud

# Several to each voxel that a scan is downsampled to, so that chance leaves no holes.
_SAMPLES = 150_000


def sample_surface(mesh: Cloud) -> Cloud:
    """The vertices, followed by points spread evenly over the faces, with normals that follow their winding.

    Numeric fields are interpolated.
    """
    assert mesh.faces is not None
    first, second, third = mesh.points[mesh.faces.T]
    along, across = second - first, third - first
    normals = np.cross(along, across)
    areas = np.linalg.norm(normals, axis=1).cumsum()
    if not len(areas) or not areas[-1] > 0:
        return Cloud(mesh.points, mesh.name, mesh.dropped, mesh.normals, mesh.viewpoint, mesh.fields)
    rng = np.random.default_rng(0)
    faces = areas.searchsorted((np.arange(_SAMPLES) + rng.random(_SAMPLES)) / _SAMPLES * areas[-1])
    low, high = np.sort(rng.random((2, _SAMPLES, 1)), 0)
    points = np.vstack([mesh.points, first[faces] + low * along[faces] + (high - low) * across[faces]])
    at_vertices = np.stack([np.bincount(mesh.faces.ravel(), axis.repeat(3), len(mesh)) for axis in normals.T], 1)
    normals = np.vstack([at_vertices, normals[faces]])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    weights, corners = np.hstack([1 - high, low, high - low]), mesh.faces[faces]
    fields = {
        name: np.append(column, (weights * column[corners]).sum(1).astype(column.dtype))
        for name, column in mesh.fields.items()
        if column.dtype.kind in "iuf"
    }
    return Cloud(points, mesh.name, mesh.dropped, normals, mesh.viewpoint, fields)
