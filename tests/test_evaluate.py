"""The benchmark's rules, layouts and cache."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import desc3d
from conftest import write_scene
from desc3d.datasets import open_dataset
from desc3d.evaluation import Outcome, Report, benchmark
from desc3d.evaluation.metrics import pose_counts, pose_is_right
from desc3d.geometry import make_pose, move, pose_error
from desc3d.interfaces import Pair


@pytest.fixture
def data(tmp_path, room):
    """One pair with its true pose, and one whose stated pose is wrong."""
    wrong = make_pose(translation=np.array([0, 0, 2.0]))
    write_scene(tmp_path / "data" / "room", [room[1], room[0], room[1]], {(0, 1): room[2], (0, 2): wrong})
    return tmp_path / "data"


@pytest.fixture
def described(monkeypatch):
    """The keypoint rows of each scan that is really described."""
    calls, original = [], benchmark.describe_scan
    monkeypatch.setattr(benchmark, "describe_scan", lambda *given: calls.append(given[3]) or original(*given))
    return calls


def test_figures_are_averaged_over_scenes():
    big = [Outcome(0, 1, 0.05), Outcome(0, 2, 0.06, True, False), Outcome(0, 3, 0.3, False, False)]
    summary = Report({"big": big, "small": [Outcome(0, 2, 0.5, True, True)]}).summary()
    assert summary["mean"]["feature_match_recall"] == pytest.approx((200 / 3 + 100) / 2)
    assert summary["pooled"]["feature_match_recall"] == 75
    assert [summary["curve"][t] for t in ("0.04", "0.05", "0.20")] == pytest.approx([100, 250 / 3, 200 / 3])
    assert (summary["mean"]["registration_recall"], summary["pooled"]["right_claimed"]) == (75, 50)


def test_3dmatchs_rule_for_poses():
    pair = Pair(0, 2, make_pose(translation=np.ones(3)), np.diag([5000.0, 5000, 5000, 20_000, 20_000, 20_000]))

    def right(degrees, metres):
        error = make_pose(Rotation.from_euler("x", degrees, degrees=True).as_matrix(), np.array([metres, 0, 0]))
        return pose_is_right(pair.pose @ error, pair, np.zeros((1, 3)))

    assert right(0, 0.19) and right(11, 0) and not right(0, 0.21) and not right(12, 0)
    assert not pose_is_right(np.eye(4), Pair(0, 2, np.eye(4), np.zeros((6, 6))), np.zeros((1, 3)))
    assert pose_counts(pair) and not pose_counts(Pair(0, 1, pair.pose, pair.information))


@pytest.mark.parametrize("rotated", [[], ["--rotated"]])
def test_evaluate_command(desc, data, rotated):
    arguments = "evaluate", "equivariant", "--data", data, "--keypoints", 1500, "--cache", "cache", *rotated
    mean = json.loads(desc(*arguments, "--json").stdout)["mean"]
    assert (mean["pairs"], mean["feature_match_recall"], mean["registration_recall"]) == (2, 50, 50)
    assert desc(*arguments).stdout.splitlines()[1].split()[:3] == ["room", "2", "50.0"]


def test_the_task_register_measures_register_itself(desc, data, room, described):
    arguments = "evaluate", "default", "--data", data, "--task", "register", "--cache", "cache"
    pooled = json.loads(desc(*arguments, "--json").stdout)["pooled"]
    angle, distance = pose_error(desc3d.register(*room[:2]).transform, room[2], room[0].mean(0))
    assert (pooled["registration_recall"], pooled["inlier_ratio"], described) == (50, None, [])
    assert (pooled["degrees"], pooled["distance"]) == pytest.approx((angle, distance), abs=1e-4)
    heading, row, *_ = desc(*arguments, "--rotated", "--moved").stdout.splitlines()
    assert "mean s" in heading and "FMR" not in heading and row.split()[:3] == ["room", "2", "50.0"]
    assert desc(*arguments, "--curve").returncode == desc(*arguments, "--keep", 0.5).returncode == 2
    assert desc(*arguments, "--untrained", "--keypoints", 100).returncode == 0


def test_several_pipelines_share_a_table_and_a_plot(desc, data, tmp_path, described):
    options = "--data", data, "--keypoints", 300, "--cache", "cache", "--plot", "recall.png"
    assert desc("evaluate", "equivariant", "equivarient", *options).returncode == 2 and not described
    table = desc("evaluate", "equivariant", "equivariant+self", *options).stdout
    heading, *rows = (line.split() for line in table.splitlines())
    assert heading[0] == "pipeline" and [row[:2] for row in rows] == [["equivariant", "2"], ["equivariant+self", "2"]]
    assert all(float(row[-1]) > 0 for row in rows) and (tmp_path / "recall.png").read_bytes().startswith(b"\x89PNG")
    assert "already exists" in desc("evaluate", "equivariant", *options).stderr
    # The times come back from the cache too.
    assert desc("evaluate", "equivariant", "equivariant+self", *options, "--force").stdout == table


def test_fpfh_is_an_ordinary_pipeline(data, tmp_path):
    pytest.importorskip("open3d")
    right, wrong = desc3d.evaluate("fpfh", data, rotated=True, cache=tmp_path / "cache").scenes["room"]
    assert right.right and right.inlier_ratio > 0.05 > wrong.inlier_ratio


def test_only_what_is_missing_is_computed(data, tmp_path, described, room):
    def run(pipeline="equivariant", **options):
        described.clear()
        return desc3d.evaluate(pipeline, data, keypoints=200, poses=False, cache=tmp_path / "cache", **options)

    assert len(run(sample=1).scenes["room"]) == 1 and len(described) == 2
    whole = run()
    assert len(described) == 1
    assert run() == whole and not described
    run(inlier_distance=0.2)
    assert not described
    for change in (
        {"untrained": True},
        {"rotated": True},
        {"keep": 0.5},
        {"radius": 0.4},
        {"pipeline": "equivariant+self"},
    ):
        run(**change)
        assert len(described) == 3
    write_scene(data / "room", [room[1], room[0], move(room[1], room[2])], {(0, 1): room[2], (0, 2): np.eye(4)})
    run()
    assert len(described) == 1


@pytest.mark.parametrize(("stem", "gap"), [("cloud_bin", ""), ("Hokuyo", "_")])
def test_official_keypoint_lists_are_used(data, tmp_path, described, stem, gap):
    (data / "room" / "01_Keypoints").mkdir()
    for number in range(3):
        (data / "room" / f"cloud_bin_{number}.ply").rename(data / "room" / f"{stem}_{number}.ply")
        (data / "room" / "01_Keypoints" / f"{stem}_{number}{gap}Keypoints.txt").write_text("0\r\n7\r\n3\r\n")
    desc3d.evaluate("equivariant", data, cache=tmp_path / "cache")
    assert [rows.tolist() for rows in described] == [[0, 7, 3]] * 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda scene: (scene / "gt.log").write_text("0 1 3\n1 0 0"), "gt.log: truncated"),
        (lambda scene: (scene / "cloud_bin_2.ply").unlink(), "names scan 2"),
        (lambda scene: (scene / "gt.log").unlink(), "no pairs to evaluate"),
    ],
)
def test_a_broken_dataset_is_explained(desc, data, damage, message):
    damage(data / "room")
    result = desc("evaluate", "equivariant", "--data", data)
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize(("folder", "pairs", "counted"), [("", 1623, 1279), ("3DLoMatch", 1781, 1726)])
def test_the_real_benchmarks_have_their_published_pairs(outside_data, folder, pairs, counted):
    scenes = list(open_dataset(outside_data / "data" / "scans" / "3dmatch" / folder))
    assert len(scenes) == 8
    assert sum(len(scene.pairs) for scene in scenes) == pairs
    assert sum(pose_counts(pair) for scene in scenes for pair in scene.pairs) == counted


def test_a_sparse_scan_keeps_its_keypoints(data, tmp_path, monkeypatch, room):
    calls, original = [], benchmark.describe_scan
    monkeypatch.setattr(benchmark, "describe_scan", lambda *given: calls.append(given) or original(*given))
    desc3d.evaluate("equivariant", data, keep=0.25, keypoints=500, radius=0.3, poses=False, cache=tmp_path / "cache")
    _, scan, keypoints, _ = calls[0]
    assert len(scan.points) == pytest.approx(500 + (len(room[0]) - 500) / 4, rel=0.05)
    assert scan.tree.query(scan.to_local(keypoints))[0].max() < 1e-9
