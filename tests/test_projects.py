"""Many scans as a surveyor has them: stations, coordinate systems, guesses, uncertainty, and interruptions."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pyproj import CRS

import desc3d
from conftest import write_ply
from desc3d import Cloud, InputError
from desc3d.files import WKT, georeferenced
from desc3d.geometry import Scan, inverse, make_pose, move
from desc3d.geometry.cloud import Header
from desc3d.pipelines import Pipeline
from desc3d.registration.multiway.evidence import Evidence
from desc3d.registration.multiway.pose_graph import Edge
from desc3d.registration.registrar import Registrar
from desc3d_plugins.datasets.simulated.depth_camera import look_at
from desc3d_plugins.datasets.simulated.models import figure
from desc3d_plugins.datasets.simulated.solids import Solids
from scenes import error, pose_of, terrain


@pytest.fixture(scope="module")
def strips():
    """Four overlapping strips of one terrain, each in its own frame, and their poses."""
    poses = [pose_of((3 * n, -2 * n, 50 * n), (n, -2 * n, 0.1 * n)) for n in range(4)]
    parts = [own[abs(own[:, 0] + 0.75 - 0.5 * n) < 0.75] for n in range(4) for own in [terrain(n)]]
    return [move(points, inverse(pose)) for points, pose in zip(parts, poses, strict=True)], poses


@pytest.fixture(scope="module")
def aligned(strips):
    return desc3d.register_many(strips[0])


def test_each_scan_has_an_uncertainty_that_covers_its_error(strips, aligned):
    ratios = [
        error(scan.transform, pose, points) / scan.uncertainty
        for scan, points, pose in list(zip(aligned.scans, *strips, strict=True))[1:]
    ]
    assert aligned.scans[0].uncertainty == 0 and max(ratios) < 3 and np.median(ratios) > 0.15 and not aligned.note
    assert aligned.scans[3].uncertainty > aligned.scans[1].uncertainty
    for edge in aligned.connections:
        assert edge.rmse == pytest.approx(0.0035, rel=0.4) and np.linalg.eigvalsh(edge.information)[0] > 0


def test_gtsam_finds_the_g2o_graph_at_its_optimum(aligned, strips, tmp_path):
    gtsam = pytest.importorskip("gtsam")
    desc3d.write_poses(tmp_path / "graph.g2o", aligned)
    read, values = gtsam.readG2o(str(tmp_path / "graph.g2o"), True)
    assert read.size() == len(aligned.connections) and values.size() == 4
    graph, halved = gtsam.NonlinearFactorGraph(), np.diag([0.5] * 3 + [1] * 3)  # GTSAM takes whole angles
    for number, edge in enumerate(aligned.connections):
        factor = read.at(number)
        information = halved @ factor.noiseModel().information() @ halved
        assert np.allclose(information, edge.information, atol=1e-6 * edge.information.max())
        graph.add(
            gtsam.BetweenFactorPose3(
                *factor.keys(), factor.measured(), gtsam.noiseModel.Gaussian.Information(information)
            )
        )
    graph.add(gtsam.NonlinearEqualityPose3(0, gtsam.Pose3()))
    values.update(2, gtsam.Pose3(pose_of(shift=(0.1, 0, 0)) @ aligned.transforms[2]))
    optimum = gtsam.LevenbergMarquardtOptimizer(graph, values).optimize()
    assert error(optimum.atPose3(2).matrix(), aligned.transforms[2], strips[0][2]) < 0.0002


@pytest.mark.parametrize("suffix", ["e57", "ptx"])
def test_the_stations_of_one_file_are_aligned_and_stay_stations(desc, tmp_path, strips, suffix, monkeypatch):
    pye57 = pytest.importorskip("pye57")
    scans, poses = strips
    stored = [pose @ pose_of((0, 0, 2 * n), (0.04 * n, 0, 0)) for n, pose in enumerate(poses)]
    if suffix == "e57":
        numbers = np.repeat(np.arange(4), list(map(len, scans)))
        header = Header(stations=dict(enumerate(stored)), station_field="e57_scan")
        points = np.concatenate(list(map(move, scans, stored)))
        desc3d.write(tmp_path / "project.e57", Cloud(points, fields={"e57_scan": numbers}, header=header))
    else:
        with (tmp_path / "project.ptx").open("w") as file:
            for points, pose in zip(scans, stored, strict=True):
                file.write(f"{len(points)}\n1\n")
                for rows in pose[:3, [3, 0, 1, 2]].T, pose.T, np.c_[points, np.full(len(points), 0.5)]:
                    np.savetxt(file, rows)
        monkeypatch.setattr(Pipeline, "infer", lambda *_: pytest.fail("the stored poses should suffice"))
    options = ["--initial", "stored", "--within", 10, 0.3, "--up", "z"] * (suffix == "ptx")
    run = desc("register", f"project.{suffix}", "--out", "out.e57", "--json", *options)
    assert run.returncode == 0 and json.loads(run.stdout)["scans"][3]["name"] == f"project.{suffix} station 3"
    with pye57.E57(str(tmp_path / "out.e57")) as file:
        for number, (points, pose) in enumerate(zip(scans, poses, strict=True)):
            header, raw = file.get_header(number), file.read_scan_raw(number, ignore_unsupported_fields=True)
            assert error(make_pose(header.rotation_matrix, header.translation), pose, points) < 0.002
            assert np.allclose(raw["cartesianX"], points[:, 0], atol=1e-6)
    with pytest.warns(desc3d.LossWarning, match="separate scans"):
        desc3d.write(tmp_path / "out.las", desc3d.read(tmp_path / "out.e57"))
    assert np.bincount(desc3d.read(tmp_path / "out.las").fields["point_source_id"]).tolist() == [0, *map(len, scans)]


def test_a_used_point_source_id_is_kept(strips, aligned, tmp_path):
    clouds = [Cloud(points, fields={"point_source_id": np.full(len(points), 70, np.uint16)}) for points in strips[0]]
    desc3d.write(tmp_path / "out.las", replace(aligned, given=clouds).merged())
    assert set(desc3d.read(tmp_path / "out.las").fields["point_source_id"]) == {70}


def test_a_georeferenced_scan_is_the_reference(desc, tmp_path, strips):
    (scans, poses), site = strips, pose_of(shift=(500_000, 5_000_000, 100))
    header = georeferenced({WKT: CRS.from_epsg(32632).to_wkt().encode()})
    for number in 0, 1:
        write_ply(tmp_path / "scans" / f"{number}.ply", scans[number])
    desc3d.write(tmp_path / "scans" / "2.laz", Cloud(move(scans[2], site @ poses[2]), header=header))
    run = desc("register", "scans", "--out", "all.laz", "--json")
    merged = desc3d.read(tmp_path / "all.laz")
    assert run.returncode == 0 and json.loads(run.stdout)["reference"] == 2 and "coordinate system" not in run.stderr
    assert merged.header.crs and abs(merged.points[: len(scans[0])] - move(scans[0], site)).max() < 0.01


def test_a_pose_file_is_a_guess_and_one_of_the_wrong_length_is_refused(strips, aligned, tmp_path):
    for name in "poses.txt", "poses.json", "poses.log":
        desc3d.write_poses(tmp_path / name, aligned)
        again = desc3d.register_many(strips[0], initial=tmp_path / name)
        assert error(again.transforms[3], strips[1][3], strips[0][3]) < 0.002
    with pytest.raises(InputError, match="each of the 3 scans"):
        desc3d.register_many(strips[0][:3], initial=tmp_path / "poses.txt")


def test_it_says_when_no_scan_moved():
    assert "No scan moved" in desc3d.register_many([terrain(n, 5000) for n in range(3)]).note


def test_an_interrupted_run_resumes(strips, aligned, monkeypatch, tmp_path_factory):
    calls, register = [], Registrar.register

    def counted(self, *arguments):
        if len(calls) == stop:
            raise KeyboardInterrupt
        calls.append(0)
        return register(self, *arguments)

    monkeypatch.setattr(Registrar, "register", counted)
    stop = 2
    with pytest.raises(KeyboardInterrupt):
        desc3d.register_many(strips[0])
    stop = None
    resumed, count = desc3d.register_many(strips[0]), len(calls)
    desc3d.register_many(strips[0])
    assert len(calls) == 2 * count and np.array_equal(resumed.transforms, aligned.transforms)


def test_an_edge_that_fits_less_cleanly_than_the_projects_own_loses_its_support():
    scans = [Scan(terrain(n, 5000), 0.4, 1 / 15) for n in range(2)]
    edge = replace(Edge.measured(scans, 1, 0, scans[1].pose_between_scans(scans[0], np.eye(4))), curved_overlap=0)
    chain = [replace(edge, source=n + 1, target=n, ghosting=(10, 1000)) for n in range(5)]
    alike, noisy = (replace(edge, source=4, target=0, ghosting=(count, 1000)) for count in (150, 20))
    evidence = Evidence(dict.fromkeys([*chain, alike, noisy], 0.995), 0.8)
    assert evidence.support([alike]) < 0.1 * evidence.support([noisy]) == 0.1 * evidence.support(chain[:1])


def test_only_surfaces_that_three_planes_do_not_explain_count_as_curved():
    rng = np.random.default_rng(0)
    ball = rng.normal(size=(8000, 3))
    corner = rng.uniform(0, 2, (9000, 3)) * np.repeat(1 - np.eye(3), 3000, 0)
    clouds = corner, ball / np.linalg.norm(ball, axis=1, keepdims=True)
    flat, round_ = (Edge.measured([Scan(points, 0.3, 0)] * 2, 1, 0, np.eye(4)) for points in clouds)
    assert flat.overlap > 0.95 < round_.overlap and flat.curved_overlap < 0.1 and round_.curved_overlap > 0.8


def test_edge_on_views_of_a_thin_figure_are_merged():
    shape, middle = figure(np.random.default_rng([2, 20]), False, 0.0)
    solids, xs = Solids(), np.linspace(-0.3, 0.3, 300)
    solids.include(shape, np.diag([1, 0.25, 1, 1]) @ make_pose(None, -middle))
    rays = np.stack(np.broadcast_arrays(xs, xs[:, None], 1.0), -1)
    poses = [look_at(np.array([3.5 * np.cos(x), 3.5 * np.sin(x), 0.8]), np.zeros(3)) for x in np.arange(5) * np.pi / 6]
    depths = [solids.cast(pose, xs, xs)[0] for pose in poses]
    scans = [rays[depth < 6] * depth[depth < 6, None] for depth in depths]
    result = desc3d.register_many(scans)
    assert result.success
    for found, pose, points in zip(result.transforms, poses, scans, strict=True):
        assert error(found, inverse(poses[0]) @ pose, points) < 0.01


def test_a_street_of_like_houses_is_not_folded(outside_data):
    arrays = np.load(outside_data / "data" / "cases" / "street" / "street.npz")
    rows = [*range(87, 92), *range(128, 133)]
    result = desc3d.register_many([arrays[f"scan{row:03}"] for row in rows])
    assert [scan.group for scan in result.scans] == [0] * 5 + [1] * 5 and not all(
        edge.used for edge in result.connections
    )
