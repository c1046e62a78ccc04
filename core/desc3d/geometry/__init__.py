"""Clouds, neighbours, normals and poses."""

from desc3d.geometry.cloud import Cloud, Floats, Indices, Mask, Points
from desc3d.geometry.neighbours import Neighbours
from desc3d.geometry.poses import fit_pose, inverse, make_pose, move, pose_error, random_rotation
from desc3d.geometry.scan import Patches, Scan
from desc3d.geometry.sensor import spread_directions
from desc3d.geometry.vectors import (
    Vector,
    add,
    add_products,
    central_moments,
    cross,
    dot,
    extreme_axis,
    scaled,
    tangent,
    write_frame,
)
from desc3d.geometry.voxels import count_voxels, pick_radius, representatives, voxel_centroids, voxel_for

__all__ = [
    "Cloud",
    "Floats",
    "Indices",
    "Mask",
    "Neighbours",
    "Patches",
    "Points",
    "Scan",
    "Vector",
    "add",
    "add_products",
    "central_moments",
    "count_voxels",
    "cross",
    "dot",
    "extreme_axis",
    "fit_pose",
    "inverse",
    "make_pose",
    "move",
    "pick_radius",
    "pose_error",
    "random_rotation",
    "representatives",
    "scaled",
    "spread_directions",
    "tangent",
    "voxel_centroids",
    "voxel_for",
    "write_frame",
]
