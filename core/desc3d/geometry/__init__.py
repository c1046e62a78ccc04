"""Clouds, neighbours, normals and poses."""

from desc3d.geometry.arrays import Floats, Indices, Mask, Points
from desc3d.geometry.attributes import Attribute, has_attribute
from desc3d.geometry.cells import sorted_cells
from desc3d.geometry.cloud import Cloud
from desc3d.geometry.dense import dense_icp
from desc3d.geometry.free_space import (
    NO_RANGE_IMAGE,
    RangeImage,
    clearance,
    free_space_violation,
    hidden_share,
    range_image,
)
from desc3d.geometry.icp import Refinement, coarse_icp, evaluate_poses, point_to_plane_icp
from desc3d.geometry.matching import mutual_rows, nearest_rows, squared_distances
from desc3d.geometry.model_views import count_in_view, is_supported
from desc3d.geometry.motions import Motions
from desc3d.geometry.neighbours import Grid, Neighbours
from desc3d.geometry.oriented import SceneSurface, background_of, diameter_of, model_surface, scene_surface
from desc3d.geometry.overlap import denoised_eigenvalue, free_motions, hovers, is_above, overlap_of
from desc3d.geometry.poses import (
    distinct_poses,
    fit_pose,
    inverse,
    make_pose,
    move,
    pose_distances,
    pose_error,
    poses_from_moments,
    random_rotation,
    scale_of,
    surface_errors,
)
from desc3d.geometry.residuals import Fit, Residuals, surface_residuals
from desc3d.geometry.scan import Patches, Scan
from desc3d.geometry.scan_surfaces import COARSE_VOXEL, coarse_surface, evenly_spaced, fine_surface
from desc3d.geometry.sensor import cube_pixel, fibonacci_directions, locate_sensor
from desc3d.geometry.suppression import suppress, suppress_to_count
from desc3d.geometry.surface import Surface, make_surface, nearest
from desc3d.geometry.vectors import (
    SYMMETRIC,
    Vector,
    add,
    add_products,
    azimuth_of,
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
    "Attribute",
    "Cloud",
    "Fit",
    "Floats",
    "Grid",
    "Indices",
    "Mask",
    "Motions",
    "Neighbours",
    "Patches",
    "Points",
    "RangeImage",
    "Refinement",
    "Residuals",
    "Scan",
    "SceneSurface",
    "Surface",
    "Vector",
    "add",
    "add_products",
    "azimuth_of",
    "background_of",
    "central_moments",
    "clearance",
    "coarse_icp",
    "coarse_surface",
    "count_in_view",
    "count_voxels",
    "cross",
    "cube_pixel",
    "denoised_eigenvalue",
    "dense_icp",
    "diameter_of",
    "distinct_poses",
    "dot",
    "evaluate_poses",
    "evenly_spaced",
    "extreme_axis",
    "fibonacci_directions",
    "fine_surface",
    "fit_pose",
    "free_motions",
    "free_space_violation",
    "has_attribute",
    "hidden_share",
    "hovers",
    "inverse",
    "is_above",
    "is_supported",
    "locate_sensor",
    "make_pose",
    "make_surface",
    "model_surface",
    "move",
    "mutual_rows",
    "nearest",
    "nearest_rows",
    "overlap_of",
    "pair_radius",
    "pick_radius",
    "point_to_plane_icp",
    "pose_distances",
    "pose_error",
    "poses_from_moments",
    "random_rotation",
    "range_image",
    "representatives",
    "rotated",
    "row_of",
    "scale_of",
    "scaled",
    "scene_surface",
    "sorted_cells",
    "squared_distances",
    "sum_products",
    "sum_vectors",
    "suppress",
    "suppress_to_count",
    "surface_errors",
    "surface_residuals",
    "tangent",
    "transformed",
    "voxel_centroids",
    "voxel_for",
    "write_frame",
]
