"""Conflicts at full resolution: small features decide a part's pose and its handedness."""

import numpy as np
import pytest

import desc3d
from desc3d.geometry import Conflicts, Scan, make_pose, move, random_rotation

HALF_TURN = np.diag([-1.0, -1, 1, 1])
MIRROR = np.diag([-1.0, 1, 1, 1])
SIZE = np.array([2, 1.2, 0.2])
TOP, BOTTOM, SIDES = [(2, 1)], [(2, -1)], [(0, 1), (0, -1), (1, 1), (1, -1)]
HOLE = (0.4, 0.2), 0.06


def plate(seed, faces, holes=(), noise=0.001, density=4000):
    """Some of its faces, each as an axis and a sign. Each hole, a centre and a radius, is blind and opens upwards."""
    rng, parts = np.random.default_rng(seed), []
    for axis, sign in faces:
        points = rng.uniform(-SIZE / 2, SIZE / 2, (int(density * SIZE.prod() / SIZE[axis]), 3))
        points[:, axis] = sign * SIZE[axis] / 2
        parts.append(points)
    points = np.concatenate(parts)
    for centre, radius in holes:
        points[(np.linalg.norm(points[:, :2] - centre, axis=1) < radius) & (points[:, 2] > 0), 2] = 0
        angles, heights = rng.uniform(0, [2 * np.pi, 0.1], (int(density * 0.2 * np.pi * radius), 2)).T
        wall = np.c_[centre + radius * np.c_[np.cos(angles), np.sin(angles)], heights]
        points = np.concatenate([points, wall])
    return rng.normal(points, noise)


def conflicts(source, target, poses):
    ours, theirs = Scan(source, 0.25, 0), Scan(target, 0.25, 0)
    return Conflicts.under(ours, theirs, np.array([ours.pose_between_scans(theirs, pose) for pose in poses]))


def registered(source, target, seed):
    rotated = move(source, make_pose(random_rotation(np.random.default_rng(seed))))
    result = desc3d.register(rotated, target)
    return result, np.linalg.norm(move(rotated, result.transform) - source, axis=1).mean()


@pytest.mark.parametrize("noise", [0.0005, 0.003])
def test_a_hole_conflicts_only_where_it_is_misplaced(noise):
    points = conflicts(*(plate(seed, TOP + SIDES, [HOLE], noise) for seed in (0, 1)), [np.eye(4), HALF_TURN])
    assert points.counts[0] < 4 and points.exceed(0).tolist() == [False, True] and not points.exceed(1).any()


@pytest.mark.parametrize("noise", [0.0005, 0.003])
def test_faces_that_one_scan_did_not_see_are_no_conflicts(noise):
    view, model = plate(0, TOP + SIDES[:1], noise=noise), plate(1, TOP + SIDES + BOTTOM, noise=noise)
    points = conflicts(view, model, [np.eye(4)])
    assert points.counts[0] < 4 and points.overlaps[0] > 1.9 * len(view)


def test_outliers_and_a_dent_rule_out_no_equivalent_pose():
    rng = np.random.default_rng(0)
    scan = np.concatenate([plate(0, TOP + SIDES, [HOLE]), rng.uniform(-0.6 * SIZE, 0.6 * SIZE, (2000, 3))])
    points = conflicts(scan, plate(1, TOP + SIDES), [np.eye(4), HALF_TURN])
    assert points.counts.min() > 20 and not points.exceed(0).any() and not points.exceed(1).any()


def test_scattered_outliers_do_not_hide_a_hole():
    scan = plate(0, TOP + SIDES, [HOLE])
    scan = np.concatenate([scan, np.random.default_rng(0).normal(scan[::60], 0.02)])
    assert conflicts(scan, plate(1, TOP + SIDES, [HOLE]), [np.eye(4), HALF_TURN]).exceed(0).tolist() == [False, True]


@pytest.mark.parametrize("faces", [TOP + SIDES + BOTTOM, TOP + SIDES[::2]], ids=["closed", "view"])
@pytest.mark.parametrize("seed", [0, 1])
def test_one_small_hole_decides_a_plate_and_its_handedness(faces, seed):
    scan, model = plate(2 * seed, faces, [HOLE]), plate(2 * seed + 1, TOP + SIDES + BOTTOM, [HOLE])
    result, error = registered(scan, model, seed)
    assert result.success and error < 0.01
    result = registered(move(scan, MIRROR), model, seed)[0]
    assert not result.success and "mirror" in result.reason


@pytest.mark.parametrize("seed", [0, 1])
def test_views_of_a_plate_from_either_side_are_not_called_mirrored(seed):
    holes = [((0.4, 0.2), 0.1), ((-0.7, -0.3), 0.1)]
    source, target = (plate(2 * seed + n, [*TOP, (0, 1), (1, sign)], holes) for n, sign in enumerate((1, -1)))
    result, error = registered(source, target, seed)
    assert "mirror" not in result.reason and (error < 0.01 or not result.success)
    assert not registered(move(source, MIRROR), target, seed)[0].success
