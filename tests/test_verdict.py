"""What `register` says of mirrored, scaled, symmetric and repeating scans, and what the user can do then."""

import json
from dataclasses import replace

import numpy as np
import pytest

import desc3d
from conftest import write_ply
from desc3d.datasets import open_dataset
from desc3d.geometry import make_pose, move, pose_error, random_rotation
from desc3d.interfaces import Status
from desc3d.registration import diagnosis
from desc3d.registration.downsampling import downsample
from desc3d.registration.estimate import Estimate
from desc3d.registration.registrar import Registrar
from desc3d.training.verifier_cases import make_case
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, Solids

HERE = np.eye(4)


def posed(points, seed=0):
    rng = np.random.default_rng(seed)
    pose = make_pose(random_rotation(rng), rng.normal(size=3))
    return move(points, pose), pose


def is_near(result, truth, points, distance):
    return np.linalg.norm(move(points, result.transform) - move(points, truth), axis=1).mean() < distance


def plate(seed, boss, one_side=False):
    """An oblong plate with a rib across each end, which has four symmetries, and perhaps a boss, which has none."""
    solids, rng = Solids(), np.random.default_rng(seed)
    solids.add(BOX, HERE, (0, 0, 0), (1, 0.6, 0.08))
    for x in -0.46, 0.46:
        solids.add(BOX, HERE, (x, 0, 0), (0.08, 0.6, 0.3))
    if boss:
        solids.add(CYLINDER, HERE, (0.2, 0.13, 0.07), (0.1, 0.1, 0.1))
    points = rng.normal(solids.sample(20_000, rng), 0.001)
    return points[points[:, 2] > 0] if one_side else points


def shelves(seed, start, stop):
    solids, rng = Solids(), np.random.default_rng(seed)
    solids.add(BOX, HERE, (8, 0.8, 0), (16, 2.2, 0.02))
    for x in np.arange(0, 16, 1.3):
        solids.add(BOX, HERE, (x, 0, 1), (0.08, 0.6, 2))
        solids.add(BOX, HERE, (x + 0.4, 0, 0.85), (0.4, 0.5, 0.3))
    for z in 0.7, 1.5:
        solids.add(BOX, HERE, (8, 0, z), (16, 0.6, 0.04))
    points = rng.normal(solids.sample(40_000, rng), 0.003)
    return points[(points[:, 0] > start) & (points[:, 0] < stop)]


@pytest.mark.parametrize("axes", [[0, 2, 1], [1, 0, 2]])
def test_a_mirrored_scan_is_named(room, axes):
    result = desc3d.register(posed(room[0][:, axes])[0], room[1])
    assert not result.success and result.status == "mirrored" and "mirror" in result.reason


@pytest.mark.parametrize(
    ("rigid", "mirrored", "gain", "status"),
    [
        (0.99, 0.99, 2.0, "mirrored"),
        (0.85, 0.999, 0.8, "mirrored"),
        (0.99, 0.99, 1.2, "aligned"),
        (0.99, 0.85, 2.0, "aligned"),
        (0.85, 0.85, 2.0, "uncertain"),
    ],
)
def test_a_mirror_image_is_weighed_by_its_odds_and_its_fitness(room, monkeypatch, rigid, mirrored, gain, status):
    registrar = Registrar(desc3d.compose("default"))
    source, target = downsample(registrar.pipeline, *map(desc3d.Cloud, room[:2]))
    estimate = Estimate(np.eye(4), rigid, Status.ALIGNED, "", None)
    monkeypatch.setattr(diagnosis._Pair, "suspects", lambda pair, mirror: [(-1.0, 2)])
    monkeypatch.setattr(diagnosis, "fitness", lambda ours, *_: 1 if ours is source else gain)
    monkeypatch.setattr(registrar, "finish", lambda *_: replace(estimate, confidence=mirrored))
    found = diagnosis.diagnosed(registrar, source, target, estimate, None)
    assert found.status == status and ("mirror" in found.reason) == (found.confidence < 0.5) == (status != "aligned")


@pytest.mark.parametrize(
    ("dataset", "index", "factor", "cause"),
    [
        ("simulated", 209, -1, "mirror"),
        ("simulated", 319, 0.95, "scale"),
        ("simulated", 369, 1.05, "scale"),
        ("sites", 309, 0.9, "scale"),
    ],
)
def test_a_changed_scan_is_declined_though_a_rigid_pose_fits_much_of_it(dataset, index, factor, cause):
    scene = open_dataset(dataset)[index]
    result = desc3d.register(factor * scene.cloud(1).points, scene.cloud(0).points)
    assert not result.success and cause in result.reason


def test_a_mirrored_scan_is_left_out_of_many(tour):
    scans = [tour[0][0], tour[0][1], tour[0][2] * [1, 1, -1]]
    assert [pose is not None for pose in desc3d.register_many(scans).transforms] == [True, True, False]


@pytest.mark.parametrize("factor", [0.95, 1.05, 0.8, 1.3])
def test_another_scale_is_named_with_its_factor(room, factor):
    result = desc3d.register(factor * posed(room[0])[0], room[1])
    assert not result.success and result.status == "scale" and "scale" in result.reason
    assert float(result.reason.split()[-1]) == pytest.approx(1 / factor, rel=0.012)


@pytest.mark.parametrize(
    ("factor", "ours", "theirs"),
    [(1000, "millimetres", "metres"), (1 / 25.4, "inches", "millimetres"), (1 / 0.3048, "feet", "metres")],
)
def test_another_unit_is_named(room, factor, ours, theirs):
    result = desc3d.register(factor * room[0], room[1])
    assert result.status == "scale" and f"units were {ours} and the target's {theirs}" in result.reason


@pytest.mark.parametrize("seed", [13, 70])
def test_a_distorted_scan_that_fits_slightly_better_at_another_scale_still_aligns(seed):
    source, target, truths = make_case(open_dataset("worlds"), np.random.default_rng(seed))
    result = desc3d.register(source, target)
    assert result.success and is_near(result, truths[0], source.points, result.radius)


def test_a_sensors_own_error_of_scale_is_no_fault(room):
    assert desc3d.register(1.01 * room[0], room[1]).success


@pytest.mark.parametrize("one_side", [False, True])
def test_a_symmetric_part_is_ambiguous_and_one_boss_decides_it(one_side):
    source, (target, truth) = plate(0, False, one_side), posed(plate(1, False))
    result = desc3d.register(source, target)
    assert result.status == "ambiguous" and len(result.alternatives) >= 3
    assert any(is_near(each, truth, source, 0.01) for each in (result, *result.alternatives))
    assert sum(each.confidence for each in (result, *result.alternatives)) <= 1

    source, (target, truth) = plate(0, True, one_side), posed(plate(1, True))
    result = desc3d.register(source, target)
    assert result.success and is_near(result, truth, source, 0.01) and not result.alternatives


def test_shelves_are_ambiguous_and_the_true_pose_is_listed():
    source, (target, truth) = shelves(0, 0.5, 9.5), posed(shelves(1, 3.5, 12.5))
    result = desc3d.register(source, target)
    assert result.status == "ambiguous" and "alternatives" in result.reason
    assert any(is_near(each, truth, source, 0.05) for each in (result, *result.alternatives))


@pytest.mark.parametrize("index", range(9, 109, 10))
def test_flight_lines_maps_and_changed_places_are_right_or_declined(index):
    scene = open_dataset("sites")[index]
    source, (target, pose) = scene.cloud(1).points, posed(scene.cloud(0).points, index)
    result = desc3d.register(source, target)
    angle, distance = pose_error(result.transform, pose @ scene.pairs[0].pose, source.mean(0))
    assert not result.success or (angle < 5 and distance < result.radius)
    assert result.status != "no-overlap" or result.overlap <= 0.5


def test_the_user_may_accept_the_best_guess_or_an_alternative(desc, tmp_path):
    write_ply(tmp_path / "a.ply", plate(0, False)), write_ply(tmp_path / "b.ply", posed(plate(1, False))[0])
    declined = desc("register", "a.ply", "b.ply", "--json", "--pose", "pose.txt")
    result = json.loads(declined.stdout)
    assert declined.returncode == 1 and "--accept 1" in declined.stderr and not (tmp_path / "pose.txt").exists()
    for choice, expected in enumerate([result, result["alternatives"][0]]):
        options = "--accept", choice, "--pose", "pose.txt", "--out", "out.npy", "--force", "--json"
        accepted = desc("register", "a.ply", "b.ply", *options)
        assert accepted.returncode == 0 and json.loads(accepted.stdout)["status"] == "accepted"
        np.testing.assert_allclose(np.loadtxt("pose.txt"), expected["transform"], atol=1e-12)
        np.testing.assert_allclose(desc3d.read("out.npy").points, move(plate(0, False), expected["transform"]))
    refused = desc("register", "a.ply", "b.ply", "--accept", 99)
    assert refused.returncode == 2 and "no pose 99" in refused.stderr


def test_there_is_nothing_to_accept_without_a_pose():
    with pytest.raises(desc3d.InputError, match="no pose to accept"):
        desc3d.register(np.eye(3), np.eye(3)).accepted()


def test_an_easy_pair_ends_at_the_first_try_and_a_doubtful_one_as_without_it(room):
    plain = desc3d.compose("default")
    plain.solver.config = plain.solver.config.model_copy(update={"first_try": None})
    sparse, usual = (desc3d.register(*room[:2], model) for model in ("default", plain))
    assert sparse.success and usual.success and sparse.matches < 0.7 * usual.matches
    assert is_near(sparse, usual.transform, room[0], 0.005)
    strangers = room[0], plate(0, boss=True) * 3
    with_try, without = (desc3d.register(*strangers, model) for model in ("default", plain))
    assert not with_try.success and np.array_equal(with_try.transform, without.transform)


def test_a_chance_suspicion_of_a_mirror_image_costs_no_second_registration(room, monkeypatch):
    confirmed = []
    monkeypatch.setattr(diagnosis, "_INLIERS_BESIDE", 0)
    monkeypatch.setattr(diagnosis, "_FEWEST_INLIERS", 0)
    monkeypatch.setattr(diagnosis._Pair, "confirmed", lambda _, factor, levels: confirmed.append(factor))
    assert desc3d.register(*room[:2]).success and not confirmed
