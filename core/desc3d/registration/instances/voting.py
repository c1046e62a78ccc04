"""Candidate poses of a model in a scene, from their geometry alone. Lengths are in support radii."""

import numpy as np

from desc3d.geometry import Mask, Points, Refinement, Scan, distinct_poses, point_to_plane_icp, sorted_cells
from desc3d.geometry.cells import cell_keys
from desc3d.geometry.icp import golden_stride
from desc3d.geometry.model_views import count_in_view
from desc3d.geometry.neighbours import Grid
from desc3d.geometry.oriented import background_of, diameter_of, model_surface, oriented_voxels, scene_surface
from desc3d.geometry.point_pairs import MOST_POINTS, PairTable, pair_table, vote
from desc3d.geometry.surface import Surface

# Pairs are made of points this far apart, or whose normals' cosine is below the second number.
_STEP, _SAME_NORMAL = 0.24, 0.8
# The longest pair, in diameters of the model.
_REACH = 0.6
# One point in each voxel of this size collects votes.
_REFERENCE_VOXEL = 0.65
# In each cell of this many diameters, so many poses go on to ICP, if they have this share of the best one's votes.
_CELL, _PER_CELL, _LEAST_VOTES = 0.35, 8, 0.1
_SAME_START, _SAME_END = 0.5, 0.25
# For each round of ICP: the model's points that it chooses from, how many it uses, and its iterations.
_EFFORTS = (200, 60, 5), (500, 150, 8)
# A glance at so many points drops the poses with less than this share supported, or this much violating beside that.
_GLANCE, _LEAST_SUPPORTED, _MOST_VIOLATING = 150, 0.22, 0.55


def voted_poses(model: Scan, scene: Scan) -> Refinement:
    """Coarsely refined and distinct, from all over the scene."""
    ours, theirs, diameter = model_surface(model), scene_surface(scene), diameter_of(model)
    foreground = ~background_of(scene, model)
    surface = theirs.surface
    points, normals = oriented_voxels(surface.points[foreground], surface.normals[foreground], _STEP, _SAME_NORMAL)
    poses = np.empty((0, 4, 4))
    if len(points):
        table = model.derived(pair_table, _table)
        grid = Grid(points, table.reach / 2)
        references = np.unique(cell_keys(grid.points, _REFERENCE_VOXEL), return_index=True)[1]
        poses = _local_maxima(*vote(table, grid, normals[grid.order], references), ours.points, diameter)
    for effort in _EFFORTS:
        refined = _oriented_icp(ours, surface, poses, *effort)
        refined = refined[distinct_poses(refined.poses, ours.points, _SAME_END)]
        refined = refined[_are_plausible(model, scene, refined.poses)]
        poses = refined.poses
    return refined


def _are_plausible(model: Scan, scene: Scan, poses: Points) -> Mask:
    counts = count_in_view(model, scene, poses, _GLANCE, exact=False)
    least = _LEAST_SUPPORTED / (1 + (scene.cloud.viewpoint is None))
    supported = counts.supported - counts.background / 2
    return np.asarray((supported > least * counts.in_view) & (counts.violating < _MOST_VIOLATING * supported))


def _table(model: Scan) -> PairTable:
    surface, step = model_surface(model), _STEP
    points, normals = oriented_voxels(surface.points, surface.normals, step, _SAME_NORMAL)
    while len(points) > MOST_POINTS:
        points, normals = oriented_voxels(surface.points, surface.normals, step := 1.1 * step, _SAME_NORMAL)
    return pair_table(points, normals, step, _REACH * diameter_of(model))


def _local_maxima(poses: Points, votes: Points, points: Points, diameter: float) -> Points:
    order = np.argsort(-votes, kind="stable")
    order = order[votes[order] > _LEAST_VOTES * votes.max()]
    centres = poses[order, :3] @ np.append(points.mean(0), 1)
    cells = sorted_cells(cell_keys(centres, _CELL * diameter))[1]
    by_cell = np.argsort(cells, kind="stable")
    ranks = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])
    poses = poses[order[np.sort(by_cell[ranks < _PER_CELL])]]
    return poses[distinct_poses(poses, points, _SAME_START)]


def _oriented_icp(
    model: Surface, scene: Surface, poses: Points, probes: int, sample: int, iterations: int
) -> Refinement:
    count = len(model.points)
    rows = np.arange(min(probes, count)) * golden_stride(count) % count
    settings = sample, iterations, 0.01, 0.003, 0.02
    return point_to_plane_icp(model.points[rows], scene, poses, *settings, normals=model.normals[rows])
