"""`register` on simulated and real scans."""

import json

import numpy as np
import pytest

import desc3d
from conftest import write_ply
from desc3d.datasets import open_dataset
from desc3d.geometry import make_pose, move, pose_error, random_rotation


def assert_right(result, truth, source, within=0.03):
    angle, distance = pose_error(result.transform, truth, source.mean(0))
    assert result.success and angle < 1.5 and distance < within


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1000, 0), (0.001, 0), (1, (1.6e7, -4.5e6, 436))])
def test_any_pose_unit_and_place(room, unit, shift):
    rng = np.random.default_rng(0)
    one, other = (make_pose(random_rotation(rng), unit * rng.normal(0, 3, 3) + shift) for _ in range(2))
    source, target = move(unit * room[0], one), move(unit * room[1], other)
    truth = other @ make_pose(room[2][:3, :3], unit * room[2][:3, 3]) @ np.linalg.inv(one)
    assert_right(desc3d.register(source, target, keypoints=2000), truth, source, 0.03 * unit)


def test_strays_repeats_and_uneven_density(room):
    rng = np.random.default_rng(0)
    dense = np.repeat(room[0], 10, 0) + rng.normal(0, 0.004, (10 * len(room[0]), 3))
    target = np.vstack([room[1], np.zeros((5000, 3)), rng.normal(0, 1e5, (5, 3)), [[np.nan] * 3]])
    assert_right(desc3d.register(dense, target, keypoints=2000), room[2], room[0])


def test_the_same_input_gives_the_same_pose(room):
    first, second = (desc3d.register(*room[:2], keypoints=1000) for _ in range(2))
    np.testing.assert_array_equal(first.transform, second.transform)
    np.testing.assert_allclose(desc3d.register(room[0], room[0], keypoints=1000).transform, np.eye(4), atol=1e-6)


def hopeless(kind, seed):
    rng = np.random.default_rng(seed)
    if kind == "unrelated rooms":
        return open_dataset(None)[29 + 10 * seed].cloud(0).points
    if kind in ("three points", "noise"):
        return rng.normal(size=(3 if kind == "three points" else 5000, 3))
    u, v = rng.uniform(-2, 2, (2, 15_000))
    if kind == "sphere":
        return (x := rng.normal(size=(15_000, 3))) / np.linalg.norm(x, axis=1, keepdims=True)
    walls = np.maximum(abs(v) - 1, 0) if kind == "corridor" else 0 * u
    return np.stack([u, v.clip(-1, 1), 2 - walls], 1) + rng.normal(0, 0.002, (15_000, 3))


@pytest.mark.parametrize("kind", ["unrelated rooms", "plane", "corridor", "sphere", "noise", "three points"])
def test_no_success_is_claimed_where_there_is_no_answer(kind):
    result = desc3d.register(hopeless(kind, 0), hopeless(kind, 1), keypoints=2000)
    assert not result.success and result.reason and 0 <= result.confidence < 0.5
    assert np.isfinite(result.transform).all()


def test_register_command(desc, room, tmp_path):
    source, target = write_ply(tmp_path / "a.ply", room[0]), write_ply(tmp_path / "b.ply", room[1])
    plain, as_json = (desc("register", source, target, "--keypoints", 1000, *more) for more in ([], ["--json"]))
    answer = json.loads(as_json.stdout)
    assert (plain.returncode, answer["success"]) == (0, True) and 0.5 <= answer["confidence"] <= 1
    np.testing.assert_allclose(np.loadtxt(plain.stdout.splitlines()), answer["transform"], atol=1e-12)
    np.testing.assert_allclose(answer["transform"], room[2], atol=0.04)

    failed = desc("register", source, write_ply(tmp_path / "c.ply", hopeless("noise", 0)), "--keypoints", 500)
    assert failed.returncode == 1 and "Not trustworthy" in failed.stderr
    missing = desc("register", source, "nowhere.ply")
    assert (missing.returncode, missing.stdout, missing.stderr) == (2, "", "desc: nowhere.ply: no such file.\n")


def test_demo_never_replaces_a_picture(desc, tmp_path):
    (tmp_path / "demo.png").write_text("mine")
    assert desc("demo").returncode == 0
    assert (tmp_path / "demo.png").read_text() == "mine"
    assert (tmp_path / "demo-2.png").read_bytes().startswith(b"\x89PNG")


def test_real_kitchen_fragments(reference):
    pair = reference("kitchen_pair")
    turn = make_pose(random_rotation(np.random.default_rng(0)), np.array([40.0, -7, 3]))
    source = move(pair["points1"], turn)
    result = desc3d.register(source, reference("fragment")["points"])
    assert_right(result, pair["pose_1_to_0"] @ np.linalg.inv(turn), source, within=0.05)


@pytest.mark.parametrize("numbers", [(6, 3), (4, 1)])
def test_look_alike_parts_of_an_object_are_not_a_success(outside_data, numbers):
    scene = open_dataset(outside_data / "data" / "scans" / "validation" / "stanford-bunny")[0]
    (pair,) = (pair for pair in scene.pairs if (pair.source, pair.target) == numbers)
    result = desc3d.register(*map(scene.cloud, numbers))
    assert not result.success or pose_error(result.transform, pair.pose, np.zeros(3))[0] < 5


def test_a_lidars_own_rings_are_not_a_success(outside_data):
    scene = open_dataset(outside_data / "data" / "scans" / "validation" / "kitti-00")[0]
    for pair in [pair for pair in scene.pairs if 0.23 < pair.overlap < 0.32][:5]:
        result = desc3d.register(scene.cloud(pair.source), scene.cloud(pair.target))
        assert not result.success or pose_error(result.transform, pair.pose, np.zeros(3))[1] < 2


def test_two_crops_of_a_centred_cloud(room):
    points = room[1] - np.median(room[1], axis=0)
    low, high = np.quantile(points[:, 1], [0.25, 0.75])
    turn = make_pose(random_rotation(np.random.default_rng(0)))
    source = points[points[:, 1] < high]
    assert_right(desc3d.register(source, move(points[points[:, 1] > low], turn), keypoints=2000), turn, source)
