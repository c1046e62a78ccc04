"""The learned verifier's PointNet, and what it reads of each point."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import desc3d
from desc3d.geometry import Scan, coarse_icp, coarse_surface, make_pose, move, pick_radius, random_rotation
from desc3d_plugins.verifiers.learned import pointnet
from desc3d_plugins.verifiers.learned.point_features import (
    CHANNELS,
    HAS_PARTNER,
    HEIGHT,
    LEVERAGE,
    PointFeatures,
    point_features,
)
from desc3d_plugins.verifiers.learned.pointnet import PointNet, point_sample


def scans_and_truth(room):
    radius = pick_radius([desc3d.Cloud(room[0])])
    source, target = (Scan(points, radius, 0) for points in room[:2])
    return source, target, source.pose_between_scans(target, room[2])


def floor(rng, count=20_000):
    return rng.random((count, 3)) * [8, 6, 0]


def test_neighbourhood_centroids_agree_with_a_naive_twin(room):
    surface = coarse_surface(scans_and_truth(room)[0])
    for row in range(0, len(surface.points), 97):
        offsets = surface.points - surface.points[row]
        weights = (1 - np.square(offsets).sum(1) / surface.radius**2).clip(0)
        expected = *(weights @ offsets / weights.sum()), weights.sum()
        np.testing.assert_allclose(surface.centroids[row], expected, atol=1e-3)


@pytest.mark.parametrize("count", [192, 576])
def test_the_weights_estimate_each_scans_size_and_overlap(room, count):
    source, target, truth = scans_and_truth(room)
    values, weights = point_features(source, target, truth[None], True, count)
    surfaces = [coarse_surface(scan) for scan in (source, target)]
    for side, pose in enumerate((truth, np.linalg.inv(truth))):
        ours, theirs = surfaces[side], surfaces[1 - side]
        paired = np.sum(KDTree(theirs.points).query(move(ours.points, pose))[0] < theirs.radius)
        assert weights[0, side].sum() == pytest.approx(len(ours.points), rel=1e-4)
        assert weights[0, side] @ values[0, side, :, HAS_PARTNER] == pytest.approx(paired, rel=0.1)


def test_a_pose_that_is_off_by_a_height_shows_it_at_every_point():
    scan = Scan(floor(np.random.default_rng(0)), 1.0, 0)
    poses = np.array([make_pose(None, np.array([0, 0, height])) for height in (0.0, 0.06)])
    values = point_features(scan, scan, poses, False, 192).values[:, :, :112, HEIGHT]
    np.testing.assert_allclose(values, np.broadcast_to([[[0]], [[1]]], values.shape), atol=1e-3)


def test_the_few_points_off_a_plane_have_the_most_leverage():
    rng = np.random.default_rng(0)
    wall = rng.random((800, 3)) * [0, 1.5, 1.2] + [4, 2, 0.4]
    scan = Scan(np.vstack([floor(rng), wall]), 1.0, 0)
    values, weights = point_features(scan, scan, np.eye(4)[None], False, 1200)
    leverages = np.exp(values[0, 0, weights[0, 0] > 0, LEVERAGE])
    on_wall = len(coarse_surface(Scan(wall, 1.0, 0)).points) / len(coarse_surface(scan).points)
    assert np.mean(leverages > 3) == pytest.approx(on_wall, rel=0.3) and np.median(leverages) < 0.7


@pytest.mark.parametrize("free_space", [False, True])
@pytest.mark.parametrize("points", [np.eye(3), np.linspace([0, 0, 0], [5, 0, 0], 100)])
def test_three_points_a_line_or_no_overlap_have_finite_odds(points, free_space):
    scan, poses = Scan(points, 1.0, 0), np.array([np.eye(4), make_pose(None, np.full(3, 50.0))])
    odds = desc3d.compose("default").verifier.pointnet.log_odds(point_features(scan, scan, poses, free_space, 192))
    assert np.isfinite(odds).all() and odds[1] < 0


@pytest.mark.parametrize("free_space", [False, True])
def test_it_believes_only_the_true_pose_whichever_scan_is_the_source(room, free_space):
    source, target, truth = scans_and_truth(room)
    rng, network = np.random.default_rng(0), desc3d.compose("default").verifier.pointnet
    starts = np.array([truth, *(make_pose(random_rotation(rng)) for _ in range(8))])
    poses = coarse_icp(source, target, starts, 700, 15).poses
    odds = network.log_odds(point_features(source, target, poses, free_space, 576))
    assert odds[0] > 3 and odds[1:].max() < -3
    backwards = network.log_odds(point_features(target, source, np.linalg.inv(poses), free_space, 576))
    np.testing.assert_allclose(backwards, odds, atol=1e-2)


def test_a_fit_learns_that_a_few_points_rule_a_pose_out_and_repeats(monkeypatch):
    monkeypatch.setattr(pointnet, "_EPOCHS", 100)
    rng = np.random.default_rng(0)

    def candidates():
        values, right = rng.normal(0, 0.3, (3, 2, 20, CHANNELS)).astype(np.float32), rng.permutation(4)[:3] == 0
        values[..., HAS_PARTNER] = 1
        values[~right, 0, :2, HEIGHT] = 3
        return PointFeatures(values, np.ones(values.shape[:3], np.float32)), right

    samples, networks = [point_sample(*candidates()) for _ in range(32)], (PointNet(), PointNet())
    for network in networks:
        assert not network.fitted
        network.fit(samples, 1)
    assert networks[0].fitted and torch.equal(networks[0].layer4, networks[1].layer4)
    for features, right in (candidates() for _ in range(10)):
        np.testing.assert_array_equal(networks[0].log_odds(features) > 0, right)
