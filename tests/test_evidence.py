"""What the learned verifier measures of a pose, and the artefacts that it is fitted through."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from desc3d.geometry import Cloud, Scan, coarse_surface, make_pose, move, pick_radius, random_rotation
from desc3d.training.artefacts import corrupted
from desc3d_plugins.verifiers.learned import contacts
from desc3d_plugins.verifiers.learned.planes import dominant_planes


def rectangle(corner, one, other, count=6000):
    return corner + np.random.default_rng(count).random((count, 2)) @ np.array([one, other], float)


def ball(centre, radius):
    rays = np.random.default_rng(0).normal(size=(4000, 3))
    return centre + radius * rays / np.linalg.norm(rays, axis=1, keepdims=True)


HERE = np.eye(4)
FLOOR = rectangle([0, 0, 0], [8, 0, 0], [0, 6, 0], 20_000)
WALL = rectangle([0, 0, 0], [8, 0, 0], [0, 0, 3], 10_000)
TABLE = rectangle([2, 2, 1.5], [3, 0, 0], [0, 3, 0])
BALL = ball([6.5, 3, 1], 0.8)


def counted(source, target, pose=HERE, viewpoints=(None, None)):
    """The counts of the source's points, for a pose between the clouds."""
    scans = [Scan(Cloud(each, viewpoint=at), 1.0, 0) for each, at in zip((source, target), viewpoints, strict=True)]
    return contacts.count_contacts(*scans, scans[0].pose_between_scans(scans[1], pose)[None], True)[0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_a_floor_and_a_wall_bound_a_scan_and_a_table_does_not(seed):
    pose = make_pose(random_rotation(np.random.default_rng(seed)))
    scan = Scan(move(np.vstack([FLOOR, WALL, TABLE, BALL]), pose), 1.0, 0)
    equations, bounds = dominant_planes(scan)
    floor, wall, table = equations @ scan.from_cloud @ pose
    expected = [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 1, -1.5]
    np.testing.assert_allclose([floor, wall, table * np.sign(table[2])], expected, atol=0.02)
    assert bounds[0] > bounds[1] > 0.2 and bounds[2] == 0


@pytest.mark.parametrize("points", [BALL, BALL[:3], np.linspace([0, 0, 0], [5, 0, 0], 100)])
def test_a_ball_a_line_or_three_points_have_no_large_plane(points):
    assert dominant_planes(Scan(points, 1.0, 0)).bounds.max(initial=0) < 0.1


def test_only_overlap_off_the_planes_is_nonplanar():
    bare, furnished = np.vstack([FLOOR, WALL]), np.vstack([FLOOR, WALL, BALL])
    on_ball = len(coarse_surface(Scan(BALL, 1.0, 0)).points)
    gain = counted(furnished, furnished) - counted(bare, bare)
    assert gain[contacts.NONPLANAR_INLIER] == pytest.approx(on_ball, rel=0.3)
    shifted = counted(np.vstack([bare, ball([6.8, 3, 1], 0.8)]), furnished) - counted(bare, bare)
    assert shifted[contacts.NONPLANAR_INLIER] < 0.3 * on_ball
    assert shifted[contacts.NONPLANAR_OUTLIER] > 0.1 * on_ball > gain[contacts.NONPLANAR_OUTLIER]


def test_points_under_the_other_scans_floor_are_beyond_its_bounds():
    room = np.vstack([FLOOR, WALL])
    above, below = (counted(BALL, room, make_pose(None, np.array([0, 0, z]))) for z in (0.0, -3.0))
    assert above[contacts.BEYOND_BOUNDS] == 0 and below[contacts.BEYOND_BOUNDS] == below[contacts.ALL]


def test_a_surface_that_was_seen_from_both_sides_is_counted_as_such():
    over, under = np.array([4, 3, 5.0]), np.array([4, 3, -5.0])
    same, opposite = (counted(FLOOR, FLOOR, viewpoints=(over, other)) for other in (over, under))
    assert same[contacts.SAME_SIDE] == same[contacts.OVERLAP] > 0 == same[contacts.OPPOSITE_SIDES]
    assert opposite[contacts.OPPOSITE_SIDES] == opposite[contacts.OVERLAP] > 0 == opposite[contacts.SAME_SIDE]


def test_a_corrupted_scan_keeps_its_pose_and_its_planes(room):
    source, rng = Cloud(room[0]), np.random.default_rng(0)
    for _ in range(3):
        changed = corrupted(source, rng)
        gaps = KDTree(source.points).query(changed.points)[0] / pick_radius([source])
        assert 0.5 * len(source) < len(changed) < 1.2 * len(source)
        assert 0 < np.median(gaps) < 0.02 < np.quantile(gaps, 0.99)
