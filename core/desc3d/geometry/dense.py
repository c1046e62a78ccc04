"""Point-to-plane refinement on every point of two clouds, through the leaves of a shared octree."""

import numpy as np

from desc3d.deadline import check_deadline
from desc3d.geometry.arrays import Points
from desc3d.geometry.motions import Motions
from desc3d.geometry.poses import make_pose, move, random_rotation
from desc3d.geometry.residuals import Fit, Residuals
from desc3d.geometry.scan import Scan
from desc3d.geometry.voxel_moments import shared_leaves, voxel_moments
from desc3d.threads import parallel_map

# A pair with so many points in all is dense.
DENSE_PAIR = 80_000
# The smallest leaf, in support radii; the points that a cell needs to be split; and the octree's depth.
_VOXEL, _SPLIT, _DEPTH = 1 / 15, 32, 3
_FEWEST_PASSES, _MOST_PASSES = 3, 8
# Each pass has another grid. A step rests on those of this many passes, which evens out where their walls fall.
_GRIDS = 2
# A leaf's variance is drawn towards the sensor's noise, which is this quantile of all, as if by this many points.
_NOISE_QUANTILE, _PRIOR_POINTS = 0.3, 6


def dense_icp(source: Scan, target: Scan, pose: Points, motions: Motions) -> Fit:
    """From a pose that is already within the noise or so. It ends once a step is no larger than its own error."""
    rng, grids = np.random.default_rng(0), list[Residuals]()
    for number in range(1, _MOST_PASSES + 1):
        check_deadline()
        # An oblique grid, since a wall that ran along the cells' faces would be split by its noise.
        to_grid = make_pose(random_rotation(rng) @ target.axes.T / _VOXEL, rng.uniform(0, 2**_DEPTH, 3))
        grids = [*grids, _leaf_residuals(source, target, pose, to_grid)][-_GRIDS:]
        residuals = Residuals.joined(grids)
        step = residuals.step(pose, motions)
        pose = motions.pose(step) @ pose
        if number >= _FEWEST_PASSES and not residuals.is_significant(step, pose, motions):
            break
    return Fit(pose, residuals, tuple(grids))


def _leaf_residuals(source: Scan, target: Scan, pose: Points, to_grid: Points) -> Residuals:
    sides = [
        (source.cloud.points, to_grid @ pose @ source.from_cloud),
        (target.cloud.points, to_grid @ target.from_cloud),
    ]
    ours, theirs = parallel_map(lambda side: voxel_moments(*side), sides)
    leaves = shared_leaves(ours, theirs, _SPLIT, _DEPTH)
    offsets, totals = leaves.centroids[:, 1] - leaves.centroids[:, 0], leaves.counts.sum(1)
    along, across = leaves.spreads.T
    noise = np.quantile(along, _NOISE_QUANTILE) + 1e-9 if len(along) else 1.0
    along = (along * (totals - 4) + _PRIOR_POINTS * noise) / (totals - 4 + _PRIOR_POINTS) + _NOISE_QUANTILE * noise
    # Where the clouds fill different parts of a leaf, an error of its normal counts too.
    sideways = np.square(offsets).sum(1) - np.einsum("ij,ij->i", offsets, leaves.normals) ** 2
    variances = along * ((1 / leaves.counts).sum(1) + 2 * sideways.clip(0) / (across + 1e-9) / totals)
    from_grid = np.linalg.inv(to_grid)
    normals, there = (
        move(leaves.normals, make_pose(from_grid[:3, :3] / _VOXEL)),
        move(leaves.centroids[:, 1], from_grid),
    )
    points = move(leaves.centroids[:, 0], np.linalg.inv(pose) @ from_grid)
    return Residuals(points, normals, np.einsum("ij,ij->i", there, normals), variances)
