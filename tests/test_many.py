"""Many scans end in one frame, or are named, and false poses between them are rejected."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import desc3d
from conftest import write_ply
from desc3d import Cloud, InputError
from desc3d.datasets import open_dataset
from desc3d.geometry import Scan, inverse, make_pose, move, pose_error
from desc3d.interfaces import Status
from desc3d.progress import progress_bar
from desc3d.registration import extraction, listing
from desc3d.registration.estimate import Estimate
from desc3d.registration.multiway import register as joining
from desc3d.registration.multiway.evidence import Evidence
from desc3d.registration.multiway.folds import discontinuities
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.pairs import Pairs
from desc3d.registration.multiway.pose_graph import Edge, optimised, residuals
from desc3d.registration.multiway.refinement import refine_graph
from desc3d.registration.multiway.search import Search
from desc3d.registration.registrar import Registrar


def assert_near(estimate, truth, at, degrees=1.5, distance=0.04):
    angle, gap = pose_error(estimate, truth, at)
    assert angle < degrees and gap < distance


def test_scans_end_in_the_first_ones_frame_and_are_described_once(tour, monkeypatch):
    clouds, poses = tour
    seen, infer = [], extraction.infer_features
    monkeypatch.setattr(extraction, "infer_features", lambda *given: seen.append(given[2].tobytes()) or infer(*given))
    result = desc3d.register_many(clouds)
    assert result.success and result.reference == 0 and len(seen) == len(set(seen))
    np.testing.assert_array_equal(result.transforms[0], np.eye(4))
    for scan, points, pose in zip(result.scans, clouds, poses, strict=True):
        assert scan.confidence > 0.9
        assert_near(scan.transform, inverse(poses[0]) @ pose, points.mean(0))
    merged = result.merged()
    np.testing.assert_allclose(merged.points[merged.fields["desc3d_scan"] == 3], move(clouds[3], result.transforms[3]))


def test_unit_and_map_coordinates_change_nothing(tour):
    clouds, poses = tour
    far = np.array([1.6e9, -4.5e8, 436e3])
    result = desc3d.register_many([1000 * points + far for points in clouds[:3]])
    placed = (move(1000 * clouds[2] + far, result.transforms[2]) - far) / 1000
    assert np.abs(placed - move(clouds[2], inverse(poses[0]) @ poses[2])).max() < 0.06


def test_the_command_names_what_it_leaves_out_and_keeps_the_rest(desc, tour, tmp_path):
    (clouds, poses), folder = tour, tmp_path / "scans"
    for number, points in zip((2, 9, 10), clouds, strict=False):
        write_ply(folder / f"scan_{number}.ply", points)
    write_ply(folder / "a ball.ply", Rotation.random(5000, 0).apply([1, 0, 0]))
    (folder / "cut.ply").write_bytes((folder / "scan_2.ply").read_bytes()[:5000])
    (folder / "pose.txt").write_text("1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n")
    (folder / "._scan_2.ply").write_text("a hidden twin")
    outputs = ["--out", "all.laz", "--pose", "poses.log", "--pose", "poses.txt", "--pose", "each"]
    result = desc("register", "scans", "--json", *outputs)
    assert result.returncode == 1 and "Aligned 3 of 5" in result.stderr
    assert "a ball.ply does not connect" in result.stderr and "cut.ply: truncated" in result.stderr

    answer = json.loads(result.stdout)
    found = {Path(scan["name"]).stem: scan["transform"] for scan in answer["scans"] if scan["transform"]}
    assert list(found) == ["scan_2", "scan_9", "scan_10"] and answer["reference"] == 2 and not answer["success"]
    assert_near(np.array(found["scan_10"]), inverse(poses[0]) @ poses[2], clouds[2].mean(0))
    np.testing.assert_allclose(np.loadtxt("poses.txt").reshape(3, 4, 4), list(found.values()), atol=1e-13)
    np.testing.assert_allclose(np.loadtxt("each/scan_9.ply.txt"), found["scan_9"], atol=1e-13)
    entries = np.array(Path("poses.log").read_text().split(), float).reshape(3, 19)
    assert entries[:, :2].tolist() == [[2, 2], [2, 9], [2, 10]]
    np.testing.assert_allclose(entries[2, 3:].reshape(4, 4), found["scan_10"], atol=1e-13)
    assert len(desc3d.read("all.laz")) == sum(map(len, clouds[:3]))


def test_a_folders_notes_and_earlier_results_are_no_scans(desc, tour, tmp_path):
    for number in range(2):
        write_ply(tmp_path / f"{number}.ply", tour[0][number][::2])
    Path("notes.txt").write_text("Second floor, east wing")
    assert desc("describe", "0.ply").returncode == desc("keypoints", "0.ply").returncode == 0
    assert "2 scans described" in desc("describe", ".", "--keypoints", 10).stderr
    command = ["register", ".", "--out", "all.las", "--pose", "poses.txt", "--force"]
    first, second = desc(*command), desc(*command)
    assert first.returncode == second.returncode == 0 and first.stdout == second.stdout
    assert second.stderr.count("Passed over") == 3 and len(desc3d.read("all.las")) == sum(
        len(x[::2]) for x in tour[0][:2]
    )


def test_outputs_are_checked_before_the_work(desc, tmp_path, monkeypatch):
    monkeypatch.setattr(desc3d, "register_many", None, raising=False)
    for name in "abc":
        write_ply(tmp_path / "scans" / f"{name}.ply", np.eye(3))
    (tmp_path / "old.json").write_text("mine")
    for options, cause in {
        "--out scans/b.ply --force": "is an input",
        "--pose old.json": "already exists",
        "--out a.rcp": "cannot write this format",
        "--pose a.csv": "poses go into",
        "--report a.pdf": r".html",
        "--out a.txt --pose a.txt": "the same file",
    }.items():
        result = desc("register", "scans", *options.split())
        assert result.returncode == 2 and cause in result.stderr


def test_an_untrusted_pose_moves_no_cloud(desc, tmp_path):
    rng = np.random.default_rng(0)
    for name in "ab":
        write_ply(tmp_path / f"{name}.ply", rng.normal(size=(3000, 3)) * [1, 1, 0.001])
    result = desc("register", "a.ply", "b.ply", "--out", "moved.ply", "--pose", "pose.txt", "--report", "why.html")
    assert result.returncode == 1 and "will not be written" in result.stderr
    with pytest.raises(InputError, match="not trustworthy"):
        desc3d.write_poses("pose.txt", failed := desc3d.register("a.ply", "b.ply"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ply", "b.ply", "why.html"]
    desc3d.write_poses("pose.json", failed)
    assert json.loads(Path("pose.json").read_text())["success"] is False
    assert "a second scan" in desc("register", "a.ply").stderr
    assert "one unit" in desc("register", "a.ply", "b.ply", "--radius", 1e-4).stderr


@pytest.mark.parametrize("odd", [lambda x: 1000 * x, lambda x: x / 1000, lambda x: x[:2], lambda x: x[:, [0, 0, 0]]])
def test_an_odd_scan_spoils_nothing(tour, tmp_path, odd):
    result = desc3d.register_many([odd(tour[0][2]), *tour[0][:2]])
    assert [pose is not None for pose in result.transforms] == [False, True, True] and result.reference == 1
    desc3d.report(tmp_path / "report.html", result)


def test_scans_that_share_nothing_get_no_pose(desc, tmp_path):
    for seed in range(3):
        write_ply(tmp_path / "scans" / f"{seed}.ply", np.random.default_rng(seed).normal(size=(500, 3)))
    result = desc("register", "scans", "--out", "all.ply", "--report", "report.html")
    assert (result.returncode, result.stdout) == (1, "") and "No two" in result.stderr and not Path("all.ply").exists()
    assert "Aligned 0 of 3" in Path("report.html").read_text()


def test_too_few_or_too_many_scans_are_refused(room, tmp_path):
    with pytest.raises(InputError, match=r"two scans or more.*gone\.ply: no such file"):
        desc3d.register_many([room[0], tmp_path / "gone.ply"])
    with pytest.raises(InputError, match="holds no scans"):
        desc3d.register_many(tmp_path)
    with pytest.raises(InputError, match="At most 5000"):
        desc3d.register_many([room[0]] * (listing.MOST_SCANS + 1))


def test_another_pipeline_aligns_many_too(tour):
    clouds, poses = tour
    result = desc3d.register_many(clouds[:3], "equivariant", keypoints=1500)
    assert_near(result.transforms[2], inverse(poses[0]) @ poses[2], clouds[2].mean(0))


@pytest.fixture(scope="module")
def graph(tour):
    """The tour's scans, their true poses in their own units, and a maker of links that are off by a motion."""
    scans = [Scan(points, 0.5, 1 / 15) for points in tour[0]]
    truth = np.stack(
        [make_pose(pose[:3, :3], move(scan.centre, pose) / 0.5) for scan, pose in zip(scans, tour[1], strict=True)]
    )

    def edge(source, target, turn=(0, 0, 0), shift=(0, 0, 0)):
        error = make_pose(Rotation.from_rotvec(turn).as_matrix(), np.array(shift))
        return Edge.measured(scans, source, target, error @ inverse(truth[target]) @ truth[source])

    return scans, truth, edge


def test_optimising_recovers_poses_that_fit_every_link(graph):
    _, truth, edge = graph
    edges, rng = [edge(i, j) for i in range(5) for j in range(i)], np.random.default_rng(0)
    start = truth @ [
        make_pose(Rotation.from_rotvec(rng.normal(0, 0.05, 3)).as_matrix(), rng.normal(0, 0.2, 3)) for _ in truth
    ]
    assert residuals(edges, start).max() > 0.3 > 1e-4 > residuals(edges, optimised(edges, start, [4, 1])).max()


def test_a_false_loop_is_outvoted_and_drift_is_taken_out(graph):
    scans, truth, edge = graph
    false, groups = edge(4, 0, turn=(0, 0.3, 0), shift=(1.5, 0, 0.5)), Groups(scans)
    drifting = [edge(i, i - step, shift=(0.06 * step, 0, 0)) for step in (1, 2) for i in range(step, 5)]
    confidences = {false: 0.9999} | dict.fromkeys(drifting, 0.99)
    groups.join(confidences)
    kept = refine_graph(groups, confidences, desc3d.compose().refiner, progress_bar(False))
    assert len(groups.by_size()) == 1 and false not in kept and residuals([false], groups.poses)[0] > 1
    assert_near(groups.between(4, 0), inverse(truth[0]) @ truth[4], np.zeros(3), distance=0.07)


def test_a_lone_sure_link_is_refused_if_it_drives_a_scan_through_the_others(graph):
    scans, _, edge = graph
    sound = dict.fromkeys((edge(i, j) for i in range(4) for j in range(i)), 0.999)
    for last, count in (edge(4, 3), 1), (edge(4, 3, turn=(1.2, 0.8, 0)), 2):
        groups = Groups(scans)
        groups.join(sound | {last: 0.98})
        assert len(groups.by_size()) == count


def test_edges_that_agree_outweigh_a_moving_object_in_one_scan(tour):
    """Only the pairs of the last scan have no edge, so they must not stand for all."""
    scans = [Scan(points, 0.5, 1 / 15) for points in [*tour[0][:4], np.r_[tour[0][4], 0.6 * tour[0][4]]]]

    def edge(source, target):
        pose = scans[source].pose_between_scans(scans[target], inverse(tour[1][target]) @ tour[1][source])
        return Edge.measured(scans, source, target, pose)

    groups, inside = Groups(scans), dict.fromkeys([edge(1, 0), edge(2, 1), edge(4, 3)], 0.999)
    groups.join(inside)
    groups.join(inside | dict.fromkeys([edge(3, 2), edge(3, 1), edge(3, 0)], 0.93))
    assert len(groups.by_size()) == 1


def test_a_fold_shows_where_it_breaks_the_order_of_capture(graph):
    scans, _, edge = graph
    sure, weak = dict.fromkeys([edge(1, 0), edge(2, 1), edge(4, 3)], 0.999), replace(edge(3, 2), overlap=0.8)
    for joint, own, expected in (edge(3, 0, turn=(0, 2.5, 0)), weak, {3}), (edge(3, 1), weak, set()):
        groups = Groups(scans)
        groups.join(sure)
        groups.poses, groups.labels[:] = groups.under(joint), 0
        assert discontinuities(groups, sure | {own: 0.45}) == expected


def test_a_weak_link_is_followed_up_by_the_pairs_that_it_would_make_overlap(graph):
    scans, _, edge = graph
    search, groups, lead = Search(Pairs(scans, None, None)), Groups(scans), edge(4, 0)
    groups.join(dict.fromkeys([edge(1, 0), edge(2, 1), edge(4, 3)], 0.999) | {lead: 0.3})
    search.pairs.estimates[4, 0], search.pairs._edges[4, 0] = (
        Estimate(lead.pose, 0.3, Status.NO_OVERLAP, "", None),
        lead,
    )
    pairs = list(search._follow_ups(groups, groups.by_size()[1], 2))
    assert pairs[0] == (3, 2) and all(source > 2 >= target for source, target in pairs)
    assert not list(search._follow_ups(groups, groups.by_size()[1], None))  # it is too weak for all levels


def test_screening_ranks_a_pair_that_overlaps_above_those_that_do_not(graph, room):
    scans, registrar = [*graph[0][:2], Scan(room[0], 0.5, 1 / 15)], Registrar(desc3d.compose())
    search = Search(Pairs(scans, registrar, progress_bar(False)))
    search.pairs.screen({(1, 0), (2, 0), (2, 1)})
    assert search._promising(Groups(scans), np.array([1]), None, 2) == [(1, 0), (2, 1)]


def test_screened_pairs_count_among_the_chances_of_a_false_merge(graph):
    scans, _, edge = graph
    for screened, count in ((), 2), ([(2, 0), (3, 0), (2, 1)], 3):
        groups = Groups(scans, threshold=0.8)
        groups.join({edge(1, 0): 0.999, edge(3, 2): 0.999, edge(3, 1): 0.96}, screened=screened)
        assert len(groups.by_size()) == count


def test_a_pair_from_the_rounds_is_diagnosed_before_a_merge_rests_on_it(graph, monkeypatch):
    pairs = Pairs(graph[0][:2], Registrar(desc3d.compose()), progress_bar(False))
    assert len(pairs.grouped([(1, 0)], 2, diagnose=False).by_size()) == 1
    monkeypatch.setattr(f"{Pairs.__module__}.diagnosed", lambda *given: replace(given[3], confidence=0.0))
    assert len(pairs.grouped([(1, 0)], 2, diagnose=False).by_size()) == 2


def test_edges_that_share_a_scan_support_a_merge_less_than_independent_ones(graph):
    edge = graph[2](1, 0)
    shared, apart = ([edge, replace(edge, source=3, target=target)] for target in (0, 2))
    evidence = Evidence(dict.fromkeys([*shared, *apart], 0.9), 0.8)
    supports = [evidence.support(edges) for edges in ([edge], shared, apart)]
    np.testing.assert_allclose(supports, np.log(10) * np.array([1, 1.5, 2]))


def test_a_merge_of_two_groups_takes_more_evidence_than_adding_one_scan(graph):
    scans, _, edge = graph
    for others in {}, {edge(3, 2): 0.999}:
        groups = Groups(scans, threshold=0.8)
        groups.join({edge(1, 0): 0.999, edge(3, 1): 0.92} | others)
        assert (groups.labels[3] == groups.labels[1]) == (not others)


def test_an_unusually_small_overlap_breaks_the_order_of_capture(graph):
    edge = replace(graph[2](1, 0), curved_overlap=0)
    chain = [replace(edge, source=n + 1, target=n, overlap=x) for n, x in enumerate([0.6, 0.7, 0.2, 0.6])]
    assert list(map(Evidence(dict.fromkeys(chain, 0.99), 0.8).follows, chain)) == [True, True, False, True]


def test_a_dense_scan_is_lightened_to_the_same_surface():
    points = np.random.default_rng(0).random((600_000, 3)) * [4, 3, 0] + [5e5, 4e6, 10]
    light = joining.capped(Cloud(points)).points
    assert 100_000 < len(light) < 250_000
    np.testing.assert_allclose([light.min(0), light.max(0)], [points.min(0), points.max(0)], 0, 0.01)


def test_a_real_object_is_closed_all_round(outside_data):
    (scene,) = open_dataset(outside_data / "data" / "scans" / "validation" / "stanford-bunny")
    poses = dict(zip(scene.scans, desc3d.register_many(scene.scans.values()).transforms, strict=True))
    for pair in scene.pairs:
        at = scene.cloud(pair.source).points.mean(0)
        assert_near(inverse(poses[pair.target]) @ poses[pair.source], pair.pose, at, 1.5, 0.002)
