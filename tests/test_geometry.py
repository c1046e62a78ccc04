"""Compiled kernels against naive twins."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import desc3d
from desc3d.geometry import (
    Cloud,
    Patches,
    Scan,
    coarse_icp,
    extreme_axis,
    inverse,
    make_pose,
    move,
    overlap_of,
    pick_radius,
    pose_error,
    random_rotation,
    representatives,
    voxel_centroids,
)
from desc3d.harmonics import row_weights
from desc3d.interfaces import Matches
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids


@pytest.mark.parametrize("radius", [0.2, 0.5, 1.0, 2.3])
def test_neighbours(radius):
    rng = np.random.default_rng(0)
    scan = Scan(np.vstack([rng.normal(0, 1.5, (3000, 3)), [[1e12, 0, -1e15]]]), 1.0, voxel=0)
    centres = np.vstack([rng.normal(0, 2, (300, 3)), [[50, 50, 50]]]).astype(np.float32)
    found, distances = scan.grid.within(centres, radius), cdist(centres, scan.points)
    for k, centre in enumerate(centres):
        own = slice(found.starts[k], found.starts[k] + found.counts[k])
        assert set(found.index[own]) == set(np.flatnonzero(distances[k] <= radius))
        np.testing.assert_allclose(found.offsets[:, own].T, scan.points[found.index[own]] - centre, atol=1e-5)
    assert not found.sample(4)[-1].any()


def test_move_takes_any_array_of_points():
    rng = np.random.default_rng(0)
    pose, points = make_pose(random_rotation(rng), rng.normal(size=3)), rng.normal(size=(4, 5, 3))
    for given in points, points[0, 0], points[0, ::2].astype(np.float32), np.asfortranarray(points[0]), points[0, :0]:
        np.testing.assert_allclose(move(given, pose), given @ pose[:3, :3].T + pose[:3, 3])
    with pytest.raises(desc3d.InputError, match="cannot be moved"):
        move(points, np.eye(3))


def test_representatives_are_nearest_their_voxels_centroids():
    points = np.random.default_rng(0).normal(size=(2000, 3)) * [3, 2, 1]
    upright = (points - points.mean(0)) @ np.linalg.eigh(np.cov(points.T))[1]
    voxels = np.unique(np.round(upright / 1.5).astype(int), axis=0, return_inverse=True)[1]
    rows, centroids = representatives(points, 1.5)
    assert sorted(voxels[rows]) == list(range(voxels.max() + 1))
    for row, centroid in zip(rows, centroids, strict=True):
        own = points[voxels == voxels[row]]
        np.testing.assert_allclose(centroid, own.mean(0))
        assert np.linalg.norm(points[row] - centroid) < np.linalg.norm(own - centroid, axis=1).min() + 1e-3


def test_voxel_centroids():
    points = np.random.default_rng(0).normal(size=(500, 3))
    voxels = {}
    for point in points:
        voxels.setdefault(tuple(np.floor(point / 0.7)), []).append(point)
    centroids, counts = voxel_centroids(points, 0.7)
    np.testing.assert_allclose(centroids, [np.mean(voxels[key], 0) for key in sorted(voxels)])
    assert counts.tolist() == [len(voxels[key]) for key in sorted(voxels)]


@pytest.mark.parametrize("values", [(1, 2, 3), (0, 1, 1), (0, 0, 1), (1, 1, 1), (0, 0, 0), (1e-9, 1e-6, 2e-6)])
def test_extreme_axes(values):
    for seed in range(20):
        turn = random_rotation(np.random.default_rng(seed)) if seed else np.eye(3)
        matrix = turn @ np.diag(values) @ turn.T
        for largest, value in (False, min(values)), (True, max(values)):
            axis = np.array(extreme_axis(tuple(matrix[np.triu_indices(3)]), largest))
            assert np.linalg.norm(axis) == pytest.approx(1)
            np.testing.assert_allclose(matrix @ axis, value * axis, atol=1e-6 * max(values))


def naive_signal(offsets, shells, bandwidth, smooth):
    side, length = 2 * bandwidth, np.linalg.norm(offsets, axis=1)
    offsets, length = offsets[length > 0], length[length > 0]
    beta, alpha = np.arccos(offsets[:, 2] / length), np.arctan2(offsets[:, 1], offsets[:, 0])
    signal = np.zeros((shells, side, side))
    for place in np.stack([shells * length - 0.5, beta * side / np.pi - 0.5, alpha * bandwidth / np.pi], 1):
        corners = np.floor(place) + list(np.ndindex(2, 2, 2)) if smooth else [np.floor(place + 0.5)]
        for corner in corners:
            shell, row, column = map(int, corner)
            column += 0 if 0 <= row < side else bandwidth
            share = np.prod(1 - abs(place - corner)) if smooth else 1
            signal[np.clip(shell, 0, shells - 1), np.clip(row, 0, side - 1), column % side] += share
    return signal / (len(length) * row_weights(bandwidth)[:, None] / side)


@pytest.mark.parametrize("rule", ["smooth", "density"])
def test_spherical_signal(rule):
    scan = Scan(np.random.default_rng(0).normal(0, 0.6, (400, 3)), 1.0, voxel=0)
    stage = desc3d.compose({"stages": [{"spherical": {"bandwidth": 3, "shells": 3, "rule": rule}}]}).stages[
        "spherical_0"
    ]
    for centre, signal in zip(scan.points[::100], stage(Patches(scan, scan.points[::100].astype("f"))), strict=True):
        offsets = scan.points - centre
        expected = naive_signal(offsets[np.linalg.norm(offsets, axis=1) <= 1], 3, 3, rule == "smooth")
        np.testing.assert_allclose(signal, expected, atol=1e-4)


@pytest.mark.parametrize(("rows", "sizes"), [(3, (40, 40)), (1, (1, 1)), (70, (64, 50)), (2, (300, 900))])
def test_chamfer(rows, sizes):
    rng = torch.Generator().manual_seed(0)
    # In float32, rounding decides between two partners that are almost equally near.
    decoded, target = (torch.rand(rows, size, 3, generator=rng, dtype=torch.float64) for size in sizes)
    table = torch.cdist(decoded.requires_grad_(), target, compute_mode="donot_use_mm_for_euclid_dist")
    expected = table.amin(1).mean() + table.amin(2).mean()
    ours = desc3d.compose("folding").losses["chamfer_0"]({"decoded": decoded, "target": target})
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, decoded) for loss in (ours, expected)))


@pytest.mark.parametrize("kind", [BOX, ELLIPSOID, CYLINDER])
@pytest.mark.parametrize("centre", [(0.2, -0.1, 2.5), (1.2, 0.3, 0.4)])
def test_rays_stop_where_marching_along_them_does(kind, centre):
    solids, rays, steps = Solids(), np.linspace(-3, 3, 40), np.arange(0.05, 5, 0.002)
    solids.add(kind, np.eye(4), centre, (1, 1.5, 2), random_rotation(np.random.default_rng(1)))
    depth, _ = solids.cast(np.eye(4), rays, rays)
    directions = np.stack(np.broadcast_arrays(rays, rays[:, None], 1.0), -1)
    x, y, z = np.moveaxis(abs(move(directions[:, :, None] * steps[:, None], np.linalg.inv(solids.maps[0]))), -1, 0)
    inside = [np.maximum(x, y), np.hypot(np.hypot(x, y), z), np.hypot(x, y)][kind].clip(min=z) < 1
    hit = inside.any(2) & ~inside[..., 0]
    assert hit.sum() > 10
    np.testing.assert_allclose(depth[hit], steps[inside.argmax(2)][hit], atol=0.003)
    assert np.isfinite(depth[~hit]).sum() <= 2  # rays that graze between two steps


def test_simulated_poses_are_true(room):
    source, target, pose = room
    scan = Scan(target, 1.0, voxel=0)
    distances = scan.tree.query(scan.to_local(move(source, pose)))[0]
    assert np.quantile(distances, 0.3) < 0.02


def test_ransac_finds_a_pose_among_outliers():
    rng = np.random.default_rng(0)
    pose, source = make_pose(random_rotation(rng), rng.normal(size=3)), rng.uniform(-5, 5, (1000, 3))
    target = move(source, pose) + rng.normal(0, 0.02, source.shape)
    target[30:] = rng.uniform(-5, 5, (970, 3))
    frames = np.zeros((1000, 3, 3), np.float32)
    found = desc3d.compose("s2cnn").solver.solve(Matches(source, target, frames, frames), 0.25, rng)
    angle, distance = pose_error(found, pose, np.zeros(3))
    assert angle < 0.3 and distance < 0.03


def test_icp_recovers_a_small_offset(room):
    scan = Scan(room[0], 0.3, voxel=0)
    nudge = make_pose(
        np.array([[0.999, -0.04, 0], [0.04, 0.999, 0], [0, 0, 1]]) / [0.9998, 0.9998, 1], np.full(3, 0.08)
    )
    (pose,) = desc3d.compose().refiner.refine(scan, scan, coarse_icp(scan, scan, nudge[None], 800, 20).poses).poses
    np.testing.assert_allclose(pose, np.eye(4), atol=1e-3)
    assert overlap_of(scan, scan, pose) == 1


def test_radius_follows_the_unit_and_ignores_strays(room):
    radius = pick_radius([Cloud(room[0])])
    assert pick_radius([Cloud(1000 * room[0])]) == pytest.approx(1000 * radius)
    noisy = np.vstack([room[0], np.zeros((3000, 3)), [[1e7, 0, 0]]])
    assert pick_radius([Cloud(noisy)]) == pytest.approx(radius, rel=0.05)


@pytest.mark.parametrize("shift", [(0, 0, 0), (0, 0, -6), (1.6e7, -4.5e6, 436)])
def test_normals_face_the_sensor_wherever_the_scan_is(room, shift):
    scan = Scan(room[0] + shift, 0.3, voxel=0)
    towards = scan.to_local(np.array(shift, float)) - scan.points
    assert np.mean((scan.normals * towards).sum(1) > 0) > 0.9


def test_thinning_moves_with_the_cloud(room):
    pose = make_pose(random_rotation(np.random.default_rng(0)), np.array([1e6, -3, 2]))
    before, after = Scan(room[0], 0.3, voxel=0.2), Scan(move(room[0][::-1], pose), 0.3, voxel=0.2)
    assert len(before.points) == len(after.points) < len(room[0]) / 3
    assert after.tree.query(after.to_local(move(before.to_cloud(before.points), pose)))[0].max() < 1e-6


@pytest.mark.parametrize("factor", [1, -1, 0.95, 1000])
def test_inverse_undoes_a_pose_a_mirror_image_and_a_similarity(factor):
    rng = np.random.default_rng(0)
    pose = make_pose(factor * random_rotation(rng), rng.normal(size=3))
    np.testing.assert_allclose(inverse(pose) @ pose, np.eye(4), atol=1e-12)
