"""Clouds, neighbours, normals and poses."""

from desc3d.geometry.arrays import Floats, Indices, Mask, Points
from desc3d.geometry.cells import sorted_cells
from desc3d.geometry.cloud import Cloud
from desc3d.geometry.free_space import NO_RANGE_IMAGE, RangeImage, clearance, free_space_violation, range_image
from desc3d.geometry.icp import COARSE_VOXEL, Fit, coarse_surface, overlap_of, polish, refine, settle
from desc3d.geometry.neighbours import Neighbours
from desc3d.geometry.overlap import stiffness
from desc3d.geometry.poses import fit_pose, inverse, make_pose, move, pose_error, poses_from_moments, random_rotation
from desc3d.geometry.scan import Patches, Scan
from desc3d.geometry.sensor import cube_pixel, fibonacci_directions, locate_sensor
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
    rotated,
    row_of,
    scaled,
    sum_products,
    sum_vectors,
    tangent,
    transformed,
    write_frame,
)
from desc3d.geometry.voxels import count_voxels, pair_radius, pick_radius, representatives, voxel_centroids, voxel_for

__all__ = [
    "COARSE_VOXEL",
    "NO_RANGE_IMAGE",
    "SYMMETRIC",
    "Cloud",
    "Fit",
    "Floats",
    "Indices",
    "Mask",
    "Neighbours",
    "Patches",
    "Points",
    "RangeImage",
    "Scan",
    "Surface",
    "Vector",
    "add",
    "add_products",
    "central_moments",
    "clearance",
    "coarse_surface",
    "count_voxels",
    "cross",
    "cube_pixel",
    "dot",
    "extreme_axis",
    "fibonacci_directions",
    "fit_pose",
    "free_space_violation",
    "inverse",
    "locate_sensor",
    "make_pose",
    "make_surface",
    "move",
    "nearest",
    "overlap_of",
    "pair_radius",
    "pick_radius",
    "polish",
    "pose_error",
    "poses_from_moments",
    "random_rotation",
    "range_image",
    "refine",
    "representatives",
    "rotated",
    "row_of",
    "scaled",
    "settle",
    "sorted_cells",
    "stiffness",
    "sum_products",
    "sum_vectors",
    "tangent",
    "transformed",
    "voxel_centroids",
    "voxel_for",
    "write_frame",
]
