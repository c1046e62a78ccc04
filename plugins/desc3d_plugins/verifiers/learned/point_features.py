"""A sample of each scan's points under a pose, with what the PointNet reads of each. Lengths are in support radii.

Stored models hold networks that were fitted to these channels, so none may change. Each is of the order of 1.
"""

import math
from typing import NamedTuple

import numpy as np

from desc3d.compute import allocation_free, kernel, launch
from desc3d.geometry import (
    Floats,
    Indices,
    Points,
    Scan,
    Surface,
    Vector,
    add,
    clearance,
    dot,
    golden_stride,
    nearest,
    rotated,
    row_of,
    scaled,
    transformed,
)
from desc3d_plugins.verifiers.learned.planes import meet_planes
from desc3d_plugins.verifiers.learned.scan_evidence import ScanEvidence, cosine_to, scan_evidence, tangential

# The sample is stratified: this share of it has a nearest neighbour in the other scan, and comes first.
_PAIRED = 7 / 12
# At least the first number of points are searched, to estimate the strata's sizes, and at most the second.
_FEWEST_PROBES, _MOST_PROBES = 500, 20_000

# Where each group of channels starts.
_SHAPE, _PARTNER_SHAPE, _RESIDUALS, _PLANES, _VISIBILITY, _SIDES, LEVERAGE, _SCANS = 0, 3, 6, 14, 17, 24, 26, 29
CHANNELS = 34
HAS_PARTNER, HEIGHT, NORMAL_ANGLE = _RESIDUALS, _RESIDUALS + 1, _RESIDUALS + 2
_DAMPING = 0.003


class PointFeatures(NamedTuple):
    """For H poses and the P points of each scan: (H, 2, P, CHANNELS) `values`, and (H, 2, P) `weights`, which say how
    many points of the coarse surface each stands for. A place that no point fills has the weight 0.
    """

    values: Floats
    weights: Floats


def point_features(source: Scan, target: Scan, poses: Points, free_space: bool, count: int) -> PointFeatures:
    """Of `count` points of each scan. Without `free_space`, the channels that need a sensor's position are 0."""
    shape, scans = (2, len(poses), count), [scan_evidence(scan, free_space) for scan in (source, target)]
    values, weights = np.zeros((*shape, CHANNELS), np.float32), np.zeros(shape, np.float32)
    for side, own in enumerate((poses, np.linalg.inv(poses))):
        moving, fixed = scans[side], scans[1 - side]
        rows, partners = np.full((2, *shape[1:]), -1)
        launch(_describe, len(poses), moving, fixed, own, rows, partners, values[side], weights[side], grain=4)
        _write_leverage(
            values[side], moving.surface.points[rows], moving.surface.normals[rows[:, : _most_paired(count)]]
        )
        hidden, roughness = np.sqrt([[moving.hidden, fixed.hidden], [moving.roughness, fixed.roughness]])
        values[side, ..., _SCANS:] = *(2 * hidden), *(5 * roughness), free_space
    return PointFeatures(values.swapaxes(0, 1), weights.swapaxes(0, 1))


def _write_leverage(values: Floats, points: Points, normals: Points) -> None:
    """Each paired point's leverage in point-to-plane ICP, its distance from the overlap's centroid, and the extent.

    A wrong pose agrees on planes. It fails at the few points that constrain the motions which those leave free.
    """
    paired = normals.shape[1]
    is_paired = values[:, :paired, HAS_PARTNER]
    shares = (is_paired / np.maximum(is_paired.sum(1, keepdims=True), 1))[:, None]
    levers = points - shares @ points[:, :paired]
    squares = np.einsum("hpi,hpi->hp", levers, levers)
    extents = np.sqrt(shares @ squares[:, :paired, None]) + 0.1
    jacobians = np.concatenate([normals, np.cross(levers[:, :paired] / extents, normals)], 2)
    inliers = is_paired * np.exp(-np.square(np.square(values[:, :paired, [HEIGHT, NORMAL_ANGLE]])).sum(2))
    hessians = (jacobians * (inliers / (inliers.sum(1, keepdims=True) + 1))[..., None]).mT @ jacobians
    leverages = np.einsum("hpi,hpi->hp", jacobians @ np.linalg.inv(hessians + _DAMPING * np.eye(6)), jacobians)
    values[:, :paired, LEVERAGE] = is_paired * np.log(leverages / 6 + 0.1)
    values[..., LEVERAGE + 1] = np.log(np.sqrt(squares) / extents[:, 0] + 0.2)
    values[..., LEVERAGE + 2] = np.log(extents[:, 0])


@allocation_free
def _describe(
    first: int,
    last: int,
    moving: ScanEvidence,
    fixed: ScanEvidence,
    poses: Points,
    rows: Indices,
    partners: Indices,
    values: Floats,
    weights: Floats,
) -> None:
    for h in range(first, last):
        pose = poses[h]
        _stratified_sample(moving.surface, fixed.surface, pose, rows[h], partners[h], weights[h])
        unscale = 1 / math.sqrt(dot(row_of(pose, 0), row_of(pose, 0)))  # a pose may have a scale
        for place in range(rows.shape[1]):
            i, j, out = rows[h, place], partners[h, place], values[h, place]
            if i < 0:
                continue
            point, normal = row_of(moving.surface.points, i), row_of(moving.surface.normals, i)
            position, turned = transformed(pose, point), scaled(rotated(pose, normal), unscale)
            _write_shape(out, _SHAPE, moving.surface, i)
            out[_PLANES] = meet_planes(moving.planes, point, normal)[0]
            is_on, beyond = meet_planes(fixed.planes, position, turned)
            out[_PLANES + 1], out[_PLANES + 2] = is_on, 2 * math.sqrt(beyond)
            if j >= 0:
                _write_shape(out, _PARTNER_SHAPE, fixed.surface, j)
                centroid = scaled(rotated(pose, row_of(moving.surface.centroids, i)), unscale)
                _write_residuals(out, position, turned, centroid, fixed, j)
            if len(fixed.image.ranges):
                _write_visibility(out, moving, i, fixed, j, position, turned)


@kernel
def _most_paired(count: int) -> int:
    return round(_PAIRED * count)


@allocation_free
def _stratified_sample(
    moving: Surface, fixed: Surface, pose: Points, rows: Indices, partners: Indices, weights: Floats
) -> None:
    """Fill in the sampled points' rows and weights, and the rows of the nearest neighbours that they have."""
    count, paired, unpaired = len(moving.points), 0, 0
    stride, most_paired = golden_stride(count), _most_paired(len(rows))
    most_unpaired = len(rows) - most_paired
    for step in range(min(count, _MOST_PROBES)):
        if paired >= most_paired and unpaired >= most_unpaired and step >= _FEWEST_PROBES:
            break
        i = step * stride % count
        j = nearest(fixed, transformed(pose, row_of(moving.points, i)), fixed.radius)
        if j >= 0 and paired < most_paired:
            rows[paired], partners[paired] = i, j
        elif j < 0 and unpaired < most_unpaired:
            rows[most_paired + unpaired] = i
        paired, unpaired = paired + (j >= 0), unpaired + (j < 0)
    for start, most, found in (0, most_paired, paired), (most_paired, most_unpaired, unpaired):
        for place in range(start, start + min(found, most)):
            weights[place] = found / min(found, most) * count / (paired + unpaired)


@allocation_free
def _write_shape(out: Floats, first: int, surface: Surface, row: int) -> None:
    """The surface variation, the density, and how far the neighbours lie to one side, as at a scan's boundary."""
    out[first] = 5 * math.sqrt(surface.variation[row])
    out[first + 1] = 2 * math.log(surface.centroids[row, 3] / 10)
    out[first + 2] = 20 * tangential(row_of(surface.centroids, row), row_of(surface.normals, row))


@allocation_free
def _write_residuals(
    out: Floats, position: Vector, normal: Vector, centroid: Vector, fixed: ScanEvidence, j: int
) -> None:
    other, other_centroid = row_of(fixed.surface.normals, j), row_of(fixed.surface.centroids, j)
    offset, cosine = add(position, row_of(fixed.surface.points, j), -1.0), dot(normal, other)
    # The centroid's height over the tangent plane measures mean curvature.
    curvature, other_curvature = dot(centroid, normal), math.copysign(1.0, cosine) * dot(other_centroid, other)
    out[HAS_PARTNER] = 1
    out[HEIGHT] = math.sqrt(abs(dot(offset, other)) / 0.06)
    out[NORMAL_ANGLE] = 2.5 * math.sqrt(max(1 - abs(cosine), 0.0))
    out[_RESIDUALS + 3] = 8 * tangential(offset, other)
    out[_RESIDUALS + 4] = math.sqrt(60 * abs(curvature + other_curvature))
    out[_RESIDUALS + 5] = math.sqrt(60 * abs(curvature - other_curvature))
    out[_RESIDUALS + 6] = math.sqrt(abs(dot(add(add(offset, centroid, 1.0), other_centroid, -1.0), other)) / 0.06)
    # Whether the two scans end on the same side, or one goes on where the other stops.
    out[_RESIDUALS + 7] = math.asinh(1000 * (dot(centroid, other_centroid) - curvature * other_curvature * abs(cosine)))


@allocation_free
def _write_visibility(
    out: Floats, moving: ScanEvidence, i: int, fixed: ScanEvidence, j: int, position: Vector, turned: Vector
) -> None:
    """Each sensor's angle of incidence, and where the point lies in each range image."""
    point, normal = row_of(moving.surface.points, i), row_of(moving.surface.normals, i)
    own, other = cosine_to(moving.image, point, normal), cosine_to(fixed.image, position, turned)
    out[_VISIBILITY], out[_VISIBILITY + 1] = abs(own), abs(other)
    out[_VISIBILITY + 2] = math.copysign(1.0, own) * other
    ahead, behind = clearance(fixed.image, position)
    if not math.isnan(ahead):
        out[_VISIBILITY + 3], out[_VISIBILITY + 4], out[_VISIBILITY + 5] = 1, math.asinh(ahead), math.asinh(behind)
    out[_VISIBILITY + 6] = math.asinh(clearance(moving.image, point)[0])
    out[_SIDES] = math.asinh(math.copysign(100.0, own) * dot(row_of(moving.surface.centroids, i), normal))
    if j >= 0:
        partner, partner_normal = row_of(fixed.surface.points, j), row_of(fixed.surface.normals, j)
        towards = math.copysign(20.0, cosine_to(fixed.image, position, partner_normal))
        out[_SIDES + 1] = math.asinh(towards * dot(add(position, partner, -1.0), partner_normal))
