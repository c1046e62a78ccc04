"""Solvers, refiners and verifiers as plugins, and the caller's own correspondences."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import desc3d
from desc3d import registry
from desc3d.geometry import Scan, evaluate_poses, fit_pose, make_pose, move, pose_error, random_rotation
from desc3d.interfaces import Detector, Encoder, Loss, Orienter, Refiner, Scorer, Solver, Verification, Verifier
from desc3d.testing import check


@pytest.fixture(autouse=True)
def own_registry():
    yield
    registry._catalogue.cache_clear()


def degrees_off(result, room):
    return pose_error(result.transform, room[2], room[0].mean(0))[0]


@pytest.fixture(scope="module")
def rows(room):
    """300 right correspondences."""
    distances, partners = KDTree(room[1]).query(move(room[0], room[2]))
    near = np.random.default_rng(0).choice(np.flatnonzero(distances < 0.02), 300, replace=False)
    return np.c_[near, partners[near]]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("ransac", "solver"), ("consensus", "solver"), ("unrefined", "refiner"), ("inlier-margin", "verifier")],
)
def test_swapping_one_step_keeps_the_others_and_their_weights(name, kind, room, tmp_path):
    default = desc3d.compose()
    desc3d.compose(f"default+{name}").save(tmp_path / "swapped.safetensors")
    swapped = desc3d.compose(tmp_path / "swapped.safetensors")
    changed = {key for key, value in swapped.spec if value != getattr(default.spec, key)}
    assert changed == {kind} and swapped.fingerprint() == default.fingerprint()
    if kind != "verifier":
        torch.testing.assert_close(swapped.verifier.state_dict(), default.verifier.state_dict())
    result = desc3d.register(*room[:2], swapped)
    assert result.success and result.status == "aligned" and degrees_off(result, room) < 2


def test_a_solver_that_only_solves_serves_either_verifier(room):
    class Triples(Solver):
        def solve(self, matches, tolerance, rng):
            triples = rng.integers(len(matches), size=(2000, 3))
            poses = (fit_pose(matches.source[rows], matches.target[rows]) for rows in triples)
            return max(poses, key=lambda pose: np.sum(matches.residuals(pose) < tolerance))

    registry.add("triples", Triples)
    for pipeline in "default+triples", "default+triples+inlier-margin":
        result = desc3d.register(*room[:2], pipeline, keypoints=2000)
        assert result.success and degrees_off(result, room) < 1


def test_a_strangers_refiner_and_verifier_serve_pairs_and_many_scans(room):
    calls = []

    class Counting(Refiner):
        def refine(self, source, target, poses):
            calls.append(len(poses))
            return evaluate_poses(source, target, poses)

    class Doubting(Verifier):
        def verify(self, problem, candidates):
            return Verification(problem, candidates, np.array([0.25]), "ambiguous")

    registry.add("counting", Counting), registry.add("doubting", Doubting)
    assert desc3d.register(*room[:2], "default+counting").success
    for_a_pair = len(calls)
    assert desc3d.register_many(room[:2], "default+counting").success and len(calls) > 2 * for_a_pair > 0
    result = desc3d.register(*room[:2], "default+doubting", keypoints=500)
    assert (result.confidence, result.status) == (0.25, "ambiguous") and "another pose" in result.reason
    assert not desc3d.register_many(room[:2], "default+doubting", keypoints=500).success
    with pytest.raises(AssertionError, match="gives a right pose"):
        check("doubting")


def test_without_refinement_the_pose_is_the_solvers(room, rows):
    shifted = make_pose(None, np.array([0.02, 0, 0])) @ room[2]
    ends = np.stack([room[0][rows[:, 0]], move(room[0][rows[:, 0]], shifted)], 1)
    unrefined, refined = (
        desc3d.register(*room[:2], name, correspondences=ends) for name in ("default+unrefined", "default")
    )
    np.testing.assert_allclose(unrefined.transform, shifted, atol=1e-4)
    assert pose_error(refined.transform, room[2], room[0].mean(0))[1] < 0.01


@pytest.mark.parametrize("count", [5, 300])
def test_correspondences_go_through_solver_refiner_and_verifier(room, rows, count):
    given = rows[:count].copy()
    given[30:, 1] = np.random.default_rng(0).integers(len(room[1]), size=len(given[30:]))
    result = desc3d.register(*room[:2], correspondences=torch.from_numpy(given))
    assert result.success and degrees_off(result, room) < 1
    assert result.matches == count and min(count, 30) <= result.inliers < 40
    np.testing.assert_allclose(result.matched[:, 1], room[1][given[:, 1]], atol=1e-9)


def test_correspondences_need_no_weights_if_the_verifier_reads_no_descriptors(room, rows):
    assert desc3d.register(*room[:2], "points+pointnet", correspondences=rows).success
    with pytest.raises(desc3d.InputError, match="no trained weights"):
        desc3d.register(*room[:2], "points+pointnet")


@pytest.mark.parametrize("pipeline", ["default", "default+inlier-margin"])
def test_correspondences_that_agree_on_a_wrong_pose_are_no_success(room, pipeline):
    wrong = make_pose(random_rotation(np.random.default_rng(0)))
    wrong[:3, 3] = room[1].mean(0) - move(room[0].mean(0), wrong)
    ends = np.stack([room[0][::200], move(room[0][::200], wrong)], 1)
    assert not desc3d.register(*room[:2], pipeline, correspondences=ends).success


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([[0, 0], [1, 1]], "from 3 to"),
        ([[0.5, 0]] * 3, "whole numbers"),
        ([[0, 0], [1], [2, 2]], "differ in length"),
        ([[0, 0], [1, -1], [2, 2]], "negative"),
        ([[0, 0], [1, 10**7], [2, 2]], "outside the target"),
        (np.full((4, 2, 3), np.nan), "not finite"),
    ],
)
def test_bad_correspondences_are_named(room, given, message):
    with pytest.raises(desc3d.InputError, match=message):
        desc3d.register(*room[:2], correspondences=given)


@pytest.mark.parametrize(
    ("base", "missing"),
    [
        (Solver, "solve"),
        (Refiner, "refine"),
        (Verifier, "verify"),
        (Detector, "select"),
        (Scorer, "score"),
        (Encoder, "gives and forward"),
        (Orienter, "from_patches"),
        (Loss, "forward"),
    ],
)
def test_a_component_that_lacks_a_method_is_refused_when_it_is_registered(base, missing):
    with pytest.raises(desc3d.InputError, match=f"'mine' from a script must implement {missing}\\."):
        registry.add("mine", type("Mine", (base,), {}))
    with pytest.raises(desc3d.InputError, match=f"must implement {missing}"):
        registry.Entry("theirs", base.kind, f"desc3d.interfaces:{base.__name__}").load()


@pytest.mark.parametrize("voxel", [0, 0.3])
def test_attributes_follow_their_points_through_downsampling(voxel):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.uniform(0, 1, (20_000, 3)) * [1, 1, 0.01], np.zeros((5000, 3))])
    fields = dict(zip(("red", "green", "blue"), (255 * points.T).round().astype(np.uint8), strict=True))
    normals = rng.choice([-2.0, 2.0], (len(points), 1)) * [0, 0, 1]
    scan = Scan(desc3d.Cloud(points, normals=normals, fields=fields | {"intensity": 50 * points[:, 0]}), 0.2, voxel)
    positions = scan.to_cloud(scan.points)
    assert len(positions) < 1000 if voxel else len(positions) == 20_001
    np.testing.assert_allclose(scan.attribute("colour"), positions, atol=0.003)
    np.testing.assert_allclose(scan.attribute("intensity"), 50 * positions[:, 0], atol=1e-4)
    np.testing.assert_allclose(abs(scan.attribute("normals")[:, 2]), 1, atol=1e-6)
    assert Scan(points, 0.2, voxel).attribute("colour") is None


def test_a_component_gets_the_attributes_that_it_declares_or_the_call_is_refused(room):
    seen = []

    class Photometric(Refiner):
        attributes = ("intensity",)

        def refine(self, source, target, poses):
            seen.append(abs(source.attribute("intensity") - source.to_cloud(source.points)[:, 0]).max())
            return evaluate_poses(source, target, poses)

    registry.add("photometric", Photometric)
    clouds = [desc3d.Cloud(points, fields={"intensity": points[:, 0]}) for points in room[:2]]
    desc3d.register(*clouds, "default+photometric"), desc3d.register_many(clouds, "default+photometric")
    assert seen and max(seen) < 1e-5
    with pytest.raises(desc3d.InputError, match="'photometric' needs intensity, and the target has none"):
        desc3d.register(clouds[0], room[1], "default+photometric")


def test_a_model_is_saved_only_when_it_is_trained_and_never_over_a_file(tmp_path):
    with pytest.raises(desc3d.InputError, match="no trained weights"):
        desc3d.compose("points").save(tmp_path / "a.safetensors")
    (tmp_path / "a.safetensors").write_text("mine")
    with pytest.raises(desc3d.InputError, match="already exists"):
        desc3d.compose().save(tmp_path / "a.safetensors")
