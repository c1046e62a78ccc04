"""Clouds, neighbours, normals and poses."""

from desc3d.geometry.arrays import Floats, Indices, Mask, Points
from desc3d.geometry.cells import sorted_cells
from desc3d.geometry.cloud import Cloud
from desc3d.geometry.contact import stiffness
from desc3d.geometry.freespace import BLIND, Sight, clearance, intrusion, sight
from desc3d.geometry.icp import OUTLINE_VOXEL, Fit, outline, overlap_of, polish, refine, settle
from desc3d.geometry.neighbours import Neighbours
from desc3d.geometry.poses import fit_pose, inverse, make_pose, move, pose_error, poses_from_moments, random_rotation
from desc3d.geometry.scan import Patches, Scan
from desc3d.geometry.sensor import cube_pixel, locate_sensor, spread_directions
from desc3d.geometry.surface import Surface, make_surface, nearest
from desc3d.geometry.vectors import (
    SYMMETRIC,
    Vector,
    add,
    add_products,
    central_moments,
    cross,
    dot,
    extreme_axis,
    placed,
    row_of,
    scaled,
    tangent,
    turned,
    write_frame,
)
from desc3d.geometry.voxels import count_voxels, pair_radius, pick_radius, representatives, voxel_centroids, voxel_for

__all__ = [
    "BLIND",
    "OUTLINE_VOXEL",
    "SYMMETRIC",
    "Cloud",
    "Fit",
    "Floats",
    "Indices",
    "Mask",
    "Neighbours",
    "Patches",
    "Points",
    "Scan",
    "Sight",
    "Surface",
    "Vector",
    "add",
    "add_products",
    "central_moments",
    "clearance",
    "count_voxels",
    "cross",
    "cube_pixel",
    "dot",
    "extreme_axis",
    "fit_pose",
    "intrusion",
    "inverse",
    "locate_sensor",
    "make_pose",
    "make_surface",
    "move",
    "nearest",
    "outline",
    "overlap_of",
    "pair_radius",
    "pick_radius",
    "placed",
    "polish",
    "pose_error",
    "poses_from_moments",
    "random_rotation",
    "refine",
    "representatives",
    "row_of",
    "scaled",
    "settle",
    "sight",
    "sorted_cells",
    "spread_directions",
    "stiffness",
    "tangent",
    "turned",
    "voxel_centroids",
    "voxel_for",
    "write_frame",
]
