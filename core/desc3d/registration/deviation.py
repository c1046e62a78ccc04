"""How far each point of an aligned scan lies from a reference."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from desc3d.errors import InputError
from desc3d.files import as_cloud, in_unit, unit_scaling, usable
from desc3d.geometry import Cloud, Points, Scan, move, pick_radius
from desc3d.geometry.cells import cell_keys
from desc3d.geometry.distances import plane_distances
from desc3d.geometry.mesh_distances import mesh_distances
from desc3d.registration.planar import is_planar
from desc3d.registration.result import Registration
from desc3d.threads import own_threads, thread_count

# In support radii, the voxel of the points whose normals give the sign.
_VOXEL = 1 / 15


@own_threads()
def deviations(source: Any, target: Any, result: Registration) -> Points:
    """Each source point's signed distance from the target's surface, once it is aligned.

    To a mesh it is exact, and positive outside. To a cloud it is measured from the plane through the 10 nearest points,
    or beyond the cloud's rim from the nearest one, and is positive on the side of its normals or its sensor.

    Args:
        source: As for `register`.
        target: Likewise.
        result: What `register` returned for them.

    Returns:
        (N,), in the target's unit. NaN for a point that is not finite.

    Example:
        result = desc3d.register("source.ply", "target.ply")
        inside = abs(desc3d.deviations("source.ply", "target.ply", result)) <= 0.01
    """
    if not isinstance(result, Registration) or not result.success:
        raise InputError("Deviations take a successful result of `register`, or one that you have `accepted()`.")
    ours, given = as_cloud(source, "the source"), as_cloud(target, "the target")
    rows, theirs = ours.finite_rows(), in_unit(given.finite())
    points = move(ours.points[rows], unit_scaling(given.header) @ result.transform)
    # Queries in spatial order find the tree's nodes in the cache, which is several times as fast for a shuffled cloud.
    order = np.argsort(cell_keys(points - points[:1], _VOXEL * result.radius))
    points, rows, distances = points[order], rows[order], np.full(len(ours), np.nan)
    if theirs.faces is not None and len(theirs.faces):
        distances[rows] = mesh_distances(points, theirs.points, theirs.faces)
    else:
        distances[rows] = _from_cloud(points, usable(theirs))
    return distances


def _from_cloud(points: Points, cloud: Cloud) -> Points:
    scan, is_2d = Scan(cloud, pick_radius([cloud]), _VOXEL), is_planar(cloud)
    points, tree = scan.to_local(points), KDTree(scan.to_local(cloud.points), balanced_tree=False, compact_nodes=False)
    distances, directions = plane_distances(points, tree, is_2d)
    outwards = scan.origin - points if is_2d else scan.normals[scan.tree.query(points, workers=thread_count())[1]]
    return np.asarray(scan.radius * np.copysign(distances, np.einsum("ij,ij->i", directions, outwards)))
