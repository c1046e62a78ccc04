"""`detect`, `desc keypoints`, and the detectors."""

from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import desc3d
from conftest import write_ply
from desc3d import InputError, registry
from desc3d.datasets import open_dataset
from desc3d.geometry import Scan, make_pose, move, pose_error, random_rotation, representatives, suppress
from desc3d.interfaces import Ranking

DETECTORS = [entry.name for entry in registry.entries("detector")]


@pytest.fixture(scope="module")
def chair():
    return open_dataset("shapes")[49].cloud(0).points


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize("count", [1, 40, 5000])
def test_distinct_finite_rows_best_first(chair, name, count):
    points = np.vstack([[[np.nan] * 3], chair[:700], np.tile(chair[:1], (50, 1))])
    found = desc3d.detect(points, count, name)
    assert len(np.unique(found.points, axis=0)) == len(found)
    assert len(found) == min(count, 700) or (name == "voxel" and len(found) > 600)
    np.testing.assert_array_equal(found.points, points[found.indices])
    assert np.isfinite(found.points).all() and (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("name", DETECTORS)
def test_a_lone_point_is_its_own_keypoint(name):
    assert desc3d.detect(np.ones((3, 3)), 5, name, radius=1).points.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("name", ["ukpgan", "iss", "harris", "centroid", "farthest"])
@pytest.mark.parametrize("subject", ["shape", "scan"])
def test_keypoints_do_not_depend_on_pose_order_or_unit(chair, room, name, subject):
    points, rng = chair if subject == "shape" else room[0], np.random.default_rng(0)
    order, pose = rng.permutation(len(points)), make_pose(1000 * random_rotation(rng), np.array([1.6e7, -4.5e6, 436]))
    before, after = desc3d.detect(points, 16, name), desc3d.detect(move(points[order], pose), 16, name)
    assert order[after.indices].tolist() == before.indices.tolist()
    np.testing.assert_allclose(after.scores, before.scores, rtol=1e-2)


def test_a_score_does_not_depend_on_its_batch(chair):
    pipeline, scan = desc3d.compose("ukpgan").train(), Scan(chair, 0.3, voxel=0)
    places = scan.points.astype(np.float32)
    everything, few = (pipeline.infer(scan, own, ["scores"])["scores"] for own in (places, places[900:3:-300].copy()))
    np.testing.assert_allclose(few, everything[900:3:-300], atol=1e-3)


@pytest.mark.parametrize("name", ["ukpgan", "harris", "iss", "centroid"])
def test_a_boxs_keypoints_are_at_its_corners_or_edges(name):
    points = np.random.default_rng(0).uniform(-1, 1, (4000, 3))
    points = points / abs(points).max(1, keepdims=True) * [0.5, 0.4, 0.3]
    corners = np.array(list(product((-0.5, 0.5), (-0.4, 0.4), (-0.3, 0.3))))
    found = desc3d.detect(points, 8, name).points
    assert ((corners[-1] - abs(found) < 0.1).sum(1) >= 2).all()
    # ISS passes over a patch with two equal variances, as a box's corner has.
    assert name == "iss" or (cdist(corners, found).min(1) < 0.15).sum() >= 7


def test_suppression_against_the_greedy_rule():
    places = np.random.default_rng(0).integers(0, 6, (300, 3)).astype(float)
    kept = []
    for row, place in enumerate(places):
        kept += [row] if all(np.linalg.norm(place - places[other]) > 2 for other in kept) else []
    ranking = Ranking(np.arange(300), places, -np.arange(300.0))
    assert ranking.rows[suppress(ranking.positions, 2)].tolist() == kept
    assert ranking.rows[suppress(ranking.positions, 2, 3)].tolist() == kept[:3]


def test_farthest_points_against_the_greedy_rule(chair):
    rows = [np.linalg.norm(chair - chair.mean(0), axis=1).argmax()]
    while len(rows) < 20:
        rows.append(cdist(chair, chair[rows]).min(1).argmax())
    assert desc3d.detect(chair, 20, "farthest").indices.tolist() == rows


def test_each_voxel_is_represented_by_a_point_of_its_own(room):
    rows, centroids = representatives(room[0] - np.median(room[0], axis=0), 0.1)
    assert len(set(rows)) == len(rows)
    assert np.linalg.norm(room[0][rows] - np.median(room[0], axis=0) - centroids, axis=1).max() < 0.1


def test_without_a_count_all_salient_points_are_kept(chair):
    found = desc3d.detect(chair, None)
    assert 4 < len(found) < 100 and found.scores.min() > 0 and pdist(found.points).min() > 0.38 * found.radius


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 0}, "whole number"),
        ({"count": None, "pipeline": "iss"}, "Give a count"),
        ({"pipeline": "equivariant"}, "gives no scores.*harris"),
        ({"pipeline": "ukpgan-paper"}, "no trained weights"),
        ({"pipeline": "haris"}, "harris"),
        ({"pipeline": "iss", "device": "nowhere"}, "device"),
        ({"pipeline": {"stages": ["spherical"], "detector": {"salient": {"pipeline": "multiview"}}}}, "no scores"),
    ],
)
def test_bad_arguments_are_named(chair, arguments, message):
    with pytest.raises(InputError, match=message):
        desc3d.detect(chair, **arguments)


@pytest.mark.parametrize(("shorthand", "detector"), [("equivariant+iss", "iss"), ("equivariant+salient", "ukpgan")])
def test_a_detector_feeds_describe(room, shorthand, detector):
    expected = desc3d.detect(room[0], 30, detector, radius=0.5).indices
    np.testing.assert_array_equal(desc3d.describe(room[0], 30, shorthand).indices, expected)
    np.testing.assert_array_equal(desc3d.describe(room[0], 30, "equivariant", detector=detector).indices, expected)


def test_few_learned_keypoints_align_a_pair(room):
    result = desc3d.register(room[0], room[1], keypoints=250, detector="ukpgan")
    assert pose_error(result.transform, room[2], room[0].mean(0))[0] < 1


@pytest.mark.parametrize("name", [None, "k.xyz", "k.npy"])
def test_keypoints_command(desc, chair, tmp_path, name):
    points = chair + np.array([1.6e7, -4.5e6, 436])
    arguments = (
        "keypoints",
        write_ply(tmp_path / "chair.ply", points),
        "--count",
        12,
        *(["--out", name] if name else []),
    )
    written = desc(*arguments).stdout.strip()
    assert written == (name or "chair-keypoints.ply")
    np.testing.assert_array_equal(desc3d.read(written).points, desc3d.detect(points, 12).points)
    assert "already exists" in desc(*arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "chair.ply", "--force"], "is an input"),
        (["--out", "k.rcp"], "formats are"),
        (["--count", "x"], "auto"),
    ],
)
def test_keypoints_command_refuses(desc, chair, tmp_path, arguments, message):
    result = desc("keypoints", write_ply(tmp_path / "chair.ply", chair), *arguments)
    assert result.returncode == 2 and message in result.stderr
