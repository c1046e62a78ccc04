"""2D laser scans. Each is extruded into walls, which the 3D steps refine and verify."""

import math

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry import Cloud, Points, Scan, coarse_surface, count_voxels, distinct_poses, make_pose, scale_of
from desc3d.geometry.voxels import middle, voxel_centroids, voxel_for
from desc3d.interfaces import SAME_POSE, Prior

UP = np.array([[0.0, 0, 1], [0, 0, 1]])

# A scan's outline fills this many voxels, of which a support radius spans the second number.
_VOXELS, _VOXELS_PER_RADIUS = 250, 8
# The heights of an outline's copies, in support radii.
_LAYERS = np.arange(-4, 5) / 9
# Doubling the voxel leaves half of a curve's voxels, and a quarter of a surface's.
_CURVE = 0.38
# The votes: how many headings, how far two normals may differ, and the size of a cell of translations.
_HEADINGS, _PARALLEL, _CELL = 180, math.cos(math.radians(12)), 0.2
_MOST_POINTS, _PEAKS = 1500, 4
# How many places are tried as the sensor's, and how much more the origin may hide.
_PLACES, _ORIGIN_MARGIN = 400, 0.03
_SCALE_STEP, _SCALE_STEPS = 1.05, 10


def is_planar(cloud: Cloud) -> bool:
    """Whether z is constant, and the points trace curves. A flat surface is not a 2D scan."""
    heights = cloud.points[:, 2]
    if heights[0] != heights[-1] or np.ptp(heights) or not (size := _voxel(cloud)):
        return False
    offsets = cloud.points - middle(cloud.points)
    return count_voxels(offsets, 2 * size) > _CURVE * count_voxels(offsets, size)


def planar_radius(source: Cloud, target: Cloud) -> float:
    """The smaller scan's, unless the other is a map that would then be too large."""
    low, high = sorted(map(_voxel, (source, target)))
    return float(f"{_VOXELS_PER_RADIUS * max(math.sqrt(low * min(high, 2 * low)), high / 40):.2g}")


def planar_scalings(source: Cloud, target: Cloud, guessed: float | None) -> list[float]:
    """Factors for the source, outwards from a guess or from the ratio of the scans' sizes."""
    first = guessed or _voxel(target) / _voxel(source)
    return [first * _SCALE_STEP**steps for steps in sorted(range(-_SCALE_STEPS, _SCALE_STEPS + 1), key=abs)]


def extruded(cloud: Cloud, radius: float) -> Cloud:
    centre = middle(cloud.points)
    outline = centre + voxel_centroids(cloud.points - centre, radius / 30)[0]
    walls = outline + (radius * _LAYERS)[:, None, None] * UP[0]
    origin = np.zeros(2) if cloud.viewpoint is None else cloud.viewpoint[:2]
    sensor = np.append(_sensor(outline[:, :2], origin, radius), centre[2])
    return Cloud(walls.reshape(-1, 3), cloud.name, viewpoint=sensor, header=cloud.header)


def flattened(pose: Points) -> Points:
    """The nearest (4, 4) motion in the plane, of the same scale, between extruded scans' own units."""
    heading = math.atan2(pose[1, 0] - pose[0, 1], pose[0, 0] + pose[1, 1])
    scale = scale_of(pose) if abs(scale_of(pose) - 1) > 1e-9 else 1.0
    return _pose(heading, pose[0, 3], pose[1, 3]) @ make_pose(scale * np.eye(3))


def planar_hypotheses(source: Scan, target: Scan, count: int, prior: Prior) -> Points:
    """Up to (count, 4, 4) poses, best first: the peaks of a Hough transform over pairs of points with like normals."""
    ours, theirs = _outline(source), _outline(target)
    ours, peaks = np.ascontiguousarray(ours[:: len(ours) // _MOST_POINTS + 1]), np.zeros((_HEADINGS, _PEAKS, 4))
    if not len(ours) or not len(theirs):
        return np.empty((0, 4, 4))
    reach = sum(np.quantile(np.hypot(*each[:, :2].T), 0.99) for each in (ours, theirs))
    launch(_vote, _HEADINGS, ours, theirs, float(reach), max(_CELL, reach / 500), peaks, grain=8)
    best = peaks.reshape(-1, 4)[np.argsort(-peaks[..., 0].ravel(), kind="stable")]
    poses = np.array([_pose(*peak[1:]) for peak in best])
    poses = poses[prior.allows(poses)]
    return np.asarray(poses[distinct_poses(poses, coarse_surface(source).points, SAME_POSE)[:count]])


def _sensor(outline: Points, origin: Points, radius: float) -> Points:
    """The origin, unless the (N, 2) outline hides less of itself from some place inside it."""
    outline = np.ascontiguousarray(outline[:: len(outline) // _MOST_POINTS + 1])
    low, high = np.quantile(outline, [0.02, 0.98], 0)
    places = np.r_[[origin], low + (high - low) * np.random.default_rng(0).random((_PLACES, 2))]
    costs = _hidden_shares(outline, places, radius / 4)
    is_near = np.linalg.norm(origin - (low + high) / 2) < np.linalg.norm(high - low)
    return np.asarray(origin if is_near and costs[0] < costs.min() + _ORIGIN_MARGIN else places[1 + costs[1:].argmin()])


@kernel
def _hidden_shares(outline: Points, places: Points, margin: float) -> Points:
    shares, nearest = np.zeros(len(places)), np.empty(_HEADINGS + 1)
    beams, ranges = np.empty(len(outline), np.int64), np.empty(len(outline))
    for k in range(len(places)):
        nearest[:] = 1e300
        for i in range(len(outline)):
            x, y = outline[i, 0] - places[k, 0], outline[i, 1] - places[k, 1]
            beams[i], ranges[i] = int((math.atan2(y, x) / math.pi + 1) / 2 * _HEADINGS), math.sqrt(x * x + y * y)
            nearest[beams[i]] = min(nearest[beams[i]], ranges[i])
        for i in range(len(outline)):
            shares[k] += (0.95 * ranges[i] > nearest[beams[i]] + margin) / len(outline)
    return shares


def _voxel(cloud: Cloud) -> float:
    return voxel_for(cloud.points, _VOXELS, most=0.7)


def _pose(heading: float, x: float, y: float) -> Points:
    cosine, sine = math.cos(heading), math.sin(heading)
    return make_pose(np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]), np.array([x, y, 0]))


def _outline(scan: Scan) -> Points:
    """(N, 4): x, y and the normal of each point of one layer."""
    surface = coarse_surface(scan)
    rows = abs(surface.points[:, 2]) < 0.06
    return np.ascontiguousarray(np.c_[surface.points[rows, :2], surface.normals[rows, :2]])


@kernel
def _vote(first: int, last: int, ours: Points, theirs: Points, reach: float, cell: float, peaks: Points) -> None:
    """For each heading, its best (votes, heading, x, y). A source point votes once for a cell."""
    size = int(2 * reach / cell) + 2
    votes, voters = np.zeros((size, size)), np.zeros((size, size), np.int64)
    for h in range(first, last):
        heading = 2 * math.pi * h / _HEADINGS
        cosine, sine = math.cos(heading), math.sin(heading)
        votes[:], voters[:] = 0, -1
        for i in range(len(ours)):
            x, y = cosine * ours[i, 0] - sine * ours[i, 1], sine * ours[i, 0] + cosine * ours[i, 1]
            nx, ny = cosine * ours[i, 2] - sine * ours[i, 3], sine * ours[i, 2] + cosine * ours[i, 3]
            for j in range(len(theirs)):
                u, v = (theirs[j, 0] - x + reach) / cell, (theirs[j, 1] - y + reach) / cell
                if abs(nx * theirs[j, 2] + ny * theirs[j, 3]) > _PARALLEL and min(u, v) >= 0 and max(u, v) < size - 1:
                    for corner in range(4):
                        row, column = int(u) + (corner >> 1), int(v) + (corner & 1)
                        votes[row, column] += voters[row, column] != i
                        voters[row, column] = i
        for peak in range(_PEAKS):
            row, column = divmod(int(votes.argmax()), size)
            peaks[h, peak, 0], peaks[h, peak, 1] = votes[row, column], heading
            peaks[h, peak, 2], peaks[h, peak, 3] = row * cell - reach, column * cell - reach
            votes[max(row - 3, 0) : row + 4, max(column - 3, 0) : column + 4] = 0
