"""The measures of detectors, and the layouts of shapes."""

import json

import numpy as np
import pytest

import desc3d
from conftest import write_scene
from desc3d.datasets import open_dataset
from desc3d.evaluation.keypoints import geodesics, hits_and_union
from desc3d.interfaces import Scorer

LINE = np.arange(200)[:, None] * np.array([0.005, 0, 0])


class Ends(Scorer):
    """Salient at the two ends of a line along x, and at its middle."""

    threshold = 0.0

    def score(self, scan, places):
        x = scan.to_cloud(places.astype(float))[:, 0]
        return 0.002 - np.minimum.reduce([abs(x), abs(x - 0.995), abs(x - 0.5) + 0.001])


ENDS = Ends(Ends.Config())


def keypointnet(root, labels):
    for folder in ("annotations", "pcds/01", "splits"):
        (root / folder).mkdir(parents=True)
    header = (
        "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 200\nHEIGHT 1\nPOINTS 200\nDATA ascii"
    )
    np.savetxt(root / "pcds/01/a.pcd", LINE, "%.4f", header=header, comments="")
    keypoints = [{"pcd_info": {"point_index": row}} for row in labels]
    models = json.dumps([{"class_id": "01", "model_id": name, "keypoints": keypoints} for name in "ab"])
    for name in ("rod", "all"):
        (root / f"annotations/{name}.json").write_text(models)
    (root / "splits/test.txt").write_text("01-a\n")
    return root


def test_geodesics_go_around_a_gap():
    hairpin = np.vstack([LINE / 5, LINE / 5 + [0, 0.05, 0]])
    distances = geodesics(hairpin, np.array([0]))[0]
    assert distances[80] == pytest.approx(0.08) and np.isinf(distances[200])


def test_two_detections_of_one_label_are_one_hit():
    hits, union = hits_and_union(np.array([[0.0, 0.045, 9], [9, 9, 9]]))
    assert hits.tolist() == [1] * 11 and union.tolist() == [4] * 5 + [3] * 6


@pytest.mark.parametrize("layout", ["folder", "category", "arrays"])
def test_iou_against_labels(tmp_path, layout):
    data = keypointnet(tmp_path, [0, 190])
    np.savez(tmp_path / "rod.npz", points=LINE[None], keypoint_index=[[0, 190, -1]])
    data = {"folder": data, "category": data / "annotations/rod.json", "arrays": data / "rod.npz"}[layout]
    table = desc3d.evaluate_keypoints(ENDS, data)
    assert list(table) == ["rod, own count", "rod, equal count"]
    own, equal = ([row[key] for key in ("keypoints", "0.00", "0.04", "0.05")] for row in table.values())
    assert own == pytest.approx([3, 25, 25, 200 / 3]) and equal == pytest.approx([2, 100 / 3, 100 / 3, 100])


def test_consistency_follows_the_rows(tmp_path):
    np.savez(tmp_path / "poses.npz", points=[LINE, LINE, np.roll(LINE, 1, 0)])
    row = desc3d.evaluate_keypoints(ENDS, tmp_path / "poses.npz", "consistency")["poses, own count"]
    assert row["selected"] == pytest.approx(1.5) and row["IoU"] == pytest.approx(100 * (3 + 1) / (3 + 5))


def test_rotation_tells_an_invariant_detector_from_chance(desc):
    ours, chance = (
        json.loads(desc("evaluate", name, "--data", "shapes", "--task", "rotation", "--sample", 3, "--json").stdout)
        for name in ("ukpgan", "random")
    )
    assert ours["generated"]["4"] == 100 and chance["generated"]["4"] < 60


def test_a_repeated_run_measures_only_the_shapes_that_are_missing(monkeypatch):
    ranked, rank = [], Scorer.rank
    monkeypatch.setattr(Scorer, "rank", lambda *given: ranked.append(1) or rank(*given))
    tables = [desc3d.evaluate_keypoints("iss", "shapes", "rotation", sample=count) for count in (2, 3, 2)]
    assert len(ranked) == 2 * 3 and tables[0] == tables[2]
    for _ in range(2):  # an object may have changed since
        desc3d.evaluate_keypoints(ENDS, "shapes", "rotation", sample=1)
    assert len(ranked) == 2 * 5


def test_the_datas_name_changes_no_figure(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, points=[LINE])
    one, other = (
        desc3d.evaluate_keypoints("random", tmp_path / f"{n}.npz", "rotation", cache=tmp_path / n) for n in "ab"
    )
    assert one["a"] == other["b"]


def test_labels_command(desc, tmp_path):
    data = keypointnet(tmp_path, [0, 199])
    heading, row = desc("evaluate", "centroid", "--data", data).stdout.splitlines()
    assert heading.split()[-1] == "0.10" and row.split()[-1] == "100.0"
    assert "--rotated is for pairs" in desc("evaluate", "centroid", "--data", data, "--rotated").stderr


@pytest.mark.parametrize(
    ("arrays", "task", "message"),
    [
        ({"other": LINE}, "labels", "array `points`"),
        ({"points": LINE}, "labels", "of shape"),
        ({"points": [LINE], "keypoint_index": [[200]]}, "labels", "rows of its points"),
        ({"points": [LINE]}, "labels", "no labelled keypoints"),
        ({"points": [LINE]}, "consistency", "two or more"),
    ],
)
def test_bad_shapes_are_named(desc, tmp_path, arrays, task, message):
    np.savez(tmp_path / "shapes.npz", **arrays)
    result = desc("evaluate", "iss", "--data", "shapes.npz", "--task", task)
    assert result.returncode == 2 and message in result.stderr


def test_budgets_make_one_table(desc, room, tmp_path):
    data = write_scene(tmp_path / "scene", room[1::-1], {(0, 1): room[2]})
    arguments = "evaluate", "equivariant", "--data", data, "--cache", "cache", "--keypoints", 250, "--keypoints", 100
    assert [line.split()[0] for line in desc(*arguments).stdout.splitlines()] == ["keypoints", "250", "100"]
    chance, learned = (
        json.loads(desc(*arguments, *extra, "--json").stdout)["250"]["mean"] for extra in ([], ["--detector", "ukpgan"])
    )
    assert learned["repeatability"] > 2 * chance["repeatability"] and learned["inlier_ratio"] > chance["inlier_ratio"]


def test_keypointnets_own_files(outside_data):
    dataset = open_dataset(outside_data / "data/shapes/keypointnet")
    assert {scene.name: len(scene.scans) for scene in dataset} == {"airplane": 159, "chair": 99, "table": 147}
    np.testing.assert_allclose(dataset[0].cloud(0).points[dataset[0].labels[0][0]], [-0.0034, -0.0086, -0.3502], 1e-5)
