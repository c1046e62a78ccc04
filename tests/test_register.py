"""`register` on simulated and real scans."""

import json
import re
from functools import partial

import numpy as np
import pytest
import torch

import desc3d
from conftest import write_ply
from desc3d.datasets import open_dataset
from desc3d.geometry import make_pose, move, pose_error, random_rotation


def assert_right(result, truth, source, within=0.03):
    angle, distance = pose_error(result.transform, truth, source.mean(0))
    assert result.success and angle < 1.5 and distance < within


def turned(points, seed=0):
    turn = make_pose(random_rotation(np.random.default_rng(seed)), np.array([3.0, -2, 7]))
    return move(points, turn), turn


@pytest.mark.parametrize(
    "options", [{}, {"keypoints": 1000}, {"pipeline": "default+ransac"}, {"pipeline": "equivariant+cascade"}]
)
def test_any_pose(room, options):
    target, turn = turned(room[1])
    assert_right(desc3d.register(room[0], target, **options), turn @ room[2], room[0])


@pytest.mark.parametrize(("unit", "shift"), [(1000, 0), (0.001, 0), (1, (1.6e7, -4.5e6, 436))])
def test_another_unit_or_place_gives_the_same_pose(room, unit, shift):
    plain, other = desc3d.register(*room[:2]), desc3d.register(unit * room[0] + shift, unit * room[1] + shift)
    landed = (move(unit * room[0] + shift, other.transform) - shift) / unit
    np.testing.assert_allclose(landed, move(room[0], plain.transform), atol=2e-4)
    assert other.success


@pytest.mark.parametrize("index", range(9, 139, 10))
def test_every_kind_of_place_and_sensor_is_right_or_says_so(index):
    scene = open_dataset("worlds")[index]
    (pair,), source = scene.pairs, scene.cloud(1).points
    target, turn = turned(scene.cloud(0).points, index)
    result = desc3d.register(source, target)
    if result.success or pair.overlap > 0.5:
        angle, distance = pose_error(result.transform, turn @ pair.pose, source.mean(0))
        assert angle < 5 and (distance < 0.2 * result.radius if result.success else "slide" in result.reason)


@pytest.mark.parametrize("trouble", ["strays", "some zeros", "mostly zeros", "ten times as dense", "a tenth as dense"])
def test_strays_repeats_and_uneven_density(room, trouble):
    rng, (source, target, truth) = np.random.default_rng(0), room
    far = make_pose(None, np.array([4e5, 5e6, 100]))
    target = move(target, far)
    target = {
        "strays": np.vstack(
            [target, rng.normal(0, 1e5, (5, 3)), target[:20] + rng.normal(0, 30, (20, 3)), [[np.nan] * 3]]
        ),
        "some zeros": np.vstack([target, np.zeros((2000, 3))]),
        "mostly zeros": np.vstack([np.zeros((5 * len(target), 3)), target]),
        "ten times as dense": np.repeat(target, 10, 0) + rng.normal(0, 0.004, (10 * len(target), 3)),
        "a tenth as dense": rng.permutation(target)[::10],
    }[trouble]
    assert_right(desc3d.register(source, target), far @ truth, source)
    assert_right(desc3d.register(target, source), np.linalg.inv(far @ truth), move(source, far @ truth))


def test_a_small_piece_against_a_large_map(room):
    rooms = [open_dataset(None)[9 + 10 * number].cloud(0).points for number in range(25)]
    places = [np.array([6.0 * (number % 5), 0, 6.0 * (number // 5)]) for number in range(25)]
    whole = np.vstack([points + place for points, place in zip(rooms, places, strict=True)])
    truth = make_pose(None, places[1]) @ room[2]
    assert_right(desc3d.register(room[0], whole), truth, room[0])
    assert_right(desc3d.register(whole, room[0]), np.linalg.inv(truth), move(room[0], truth))


def test_the_same_input_gives_the_same_pose_with_any_threads(room, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    poses = []
    for threads in 1, 1, 2:
        torch.set_num_threads(threads)
        poses.append(desc3d.register(*room[:2]).transform)
    np.testing.assert_array_equal(poses[0], poses[1])
    np.testing.assert_allclose(poses[0], poses[2], atol=1e-6)


def test_a_cloud_against_itself_gives_the_identity_at_the_first_look(room):
    result = desc3d.register(room[0], room[0])
    np.testing.assert_allclose(result.transform, np.eye(4), atol=1e-9)
    assert result.success and result.overlap == 1 and result.matches < 600


@pytest.mark.parametrize("count", [100, 300, 800])
@pytest.mark.parametrize("seed", range(3))
def test_a_few_hundred_points_are_right_or_say_so(room, count, seed):
    source, target = (np.random.default_rng(seed).permutation(points)[:count] for points in room[:2])
    result = desc3d.register(source, target)
    angle, distance = pose_error(result.transform, room[2], source.mean(0))
    assert not result.success or (angle < 5 and distance < 0.2)


def hopeless(kind, seed):
    rng = np.random.default_rng(seed)
    if kind == "unrelated rooms":
        return open_dataset(None)[29 + 10 * seed].cloud(0).points
    if kind in ("three points", "noise"):
        return rng.normal(size=(3 if kind == "three points" else 5000, 3))
    noise, (u, v), x = rng.normal(0, 0.002, (15_000, 3)), rng.uniform(-2, 2, (2, 15_000)), rng.normal(size=(15_000, 3))
    if kind in ("sphere", "box", "cube"):
        sides = {"sphere": 1, "cube": 1, "box": [1, 0.7, 0.4]}[kind]
        return sides * x / np.linalg.norm(x, 2 if kind == "sphere" else np.inf, 1, keepdims=True) + noise
    if kind == "star":
        radii, angles = np.sqrt(u / 4 + 0.5), np.pi * v / 2
        return np.c_[radii * np.cos(angles), radii * np.sin(angles), 0.3 * radii * np.cos(5 * angles)] + noise
    if kind == "line":
        return np.outer(u, [1, 2, 3])
    walls = np.maximum(abs(v) - 1, 0) if kind == "corridor" else 0 * u
    return np.stack([u, v.clip(-1, 1), 2 - walls], 1) + noise * (10 if kind == "rough plane" else 1)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("unrelated rooms", "no overlap"),
        ("noise", "no overlap|ambiguous"),
        ("three points", "too few"),
        ("line", "too few|slide"),
        *((kind, "free to slide") for kind in ("plane", "rough plane", "corridor", "sphere")),
        *((kind, "ambiguous") for kind in ("box", "cube", "star")),
    ],
)
def test_no_success_is_claimed_where_there_is_no_answer(kind, reason):
    result = desc3d.register(hopeless(kind, 0), turned(hopeless(kind, 1))[0])
    assert not result.success and re.search(reason, result.reason) and 0 <= result.confidence < 0.5
    assert np.isfinite(result.transform).all()


@pytest.mark.parametrize("kind", ["plane", "corridor", "sphere", "box"])
@pytest.mark.parametrize(("count", "noise"), [(200, 0.005), (300, 0.005), (500, 0.01), (3000, 0.02)])
def test_nor_when_such_clouds_are_sparse_or_noisy(kind, count, noise):
    source, target = (np.random.default_rng(seed).normal(hopeless(kind, seed)[:count], noise) for seed in (2, 3))
    assert not desc3d.register(source, turned(target)[0]).success


@pytest.mark.parametrize("first", [10, 14, 16])
def test_nor_is_a_sparse_box_whose_few_keypoints_match_in_one_pose_only(first):
    source, target = (np.random.default_rng(n).normal(hopeless("box", n)[:300], 0.005) for n in (first, first + 1))
    assert not desc3d.register(source, turned(target)[0]).success


@pytest.mark.parametrize("kind", ["plane", "corridor", "box", "cube", "star"])
@pytest.mark.parametrize("seed", [0, 3, 5])
def test_nor_between_two_copies_of_a_symmetric_cloud(kind, seed):
    assert not desc3d.register(hopeless(kind, seed), turned(hopeless(kind, seed))[0]).success


@pytest.mark.parametrize("kind", ["unrelated rooms", "plane", "corridor", "sphere", "noise", "three points"])
def test_nor_with_a_solver_that_has_no_judge(kind):
    result = desc3d.register(hopeless(kind, 0), hopeless(kind, 1), "equivariant", keypoints=2000)
    assert not result.success and result.reason and 0 <= result.confidence < 0.5


def test_register_command(desc, room, tmp_path):
    source, target = write_ply(tmp_path / "a.ply", room[0]), write_ply(tmp_path / "b.ply", room[1])
    plain, as_json = (desc("register", source, target, *more) for more in ([], ["--json"]))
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
    assert_right(desc3d.register(source, move(points[points[:, 1] > low], turn)), turn, source)
