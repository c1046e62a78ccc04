"""Precision, the figures that describe it, and deviations."""

import json

import numpy as np
import pytest
import trimesh
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

import desc3d
from conftest import write_ply
from desc3d import Cloud
from desc3d.geometry import inverse, make_pose, move
from desc3d.geometry.mesh_distances import mesh_distances
from desc3d.geometry.voxel_moments import shared_leaves, voxel_moments
from scenes import corridor, error, pose_of, terrain

FAR = pose_of((40, -70, 100), (5, -3, 2))


def twist(pose):
    return np.r_[Rotation.from_matrix(pose[:3, :3]).as_rotvec(), pose[:3, 3]]


def test_leaves_hold_the_moments_of_their_points():
    rng = np.random.default_rng(0)
    source, target = (rng.uniform(-40, 40, (60_000, 3)) * [1, 1, 0.005] + [0, 0, 0.5] for _ in range(2))
    leaves = shared_leaves(voxel_moments(source, np.eye(4)), voxel_moments(target, np.eye(4)), 150, 3)
    assert leaves.counts.sum() > 0.999 * 120_000
    for counts, centroids, spreads in zip(
        leaves.counts[::50], leaves.centroids[::50], leaves.spreads[::50], strict=True
    ):
        own = [side[(side // size == centroids[0] // size).all(1)] for size in (1, 2, 4) for side in (source, target)]
        own = next(own[n : n + 2] for n in (0, 2, 4) if [len(side) for side in own[n : n + 2]] == counts.tolist())
        scatter = np.linalg.eigvalsh(sum(np.cov(side.T, bias=True) * len(side) for side in own))
        assert np.allclose(centroids, [side.mean(0) for side in own])
        assert np.allclose(spreads, scatter[:2] / (counts.sum() - [4, 2]))


def test_a_dense_pair_is_as_precise_as_gicp():
    small_gicp = pytest.importorskip("small_gicp")
    source, target = terrain(0, 120_000), terrain(1, 120_000)
    result = desc3d.register(move(source, FAR), target)
    clouds = [small_gicp.PointCloud(points) for points in (target, source)]
    for cloud in clouds:
        small_gicp.estimate_covariances(cloud)
    peer = small_gicp.align(
        *clouds, small_gicp.KdTree(clouds[0]), max_correspondence_distance=0.03, translation_epsilon=1e-6
    )
    assert error(result.transform @ FAR, np.eye(4), source) < max(
        1.5 * error(peer.T_target_source, np.eye(4), source), 1e-4
    )
    assert result.rmse == pytest.approx(0.003, rel=0.25) and result.p95 == pytest.approx(0.006, rel=0.25)


@pytest.mark.parametrize("count", [6000, 60_000])
def test_the_two_faces_of_a_thin_wall_stay_apart(count):
    def view(seed, side):
        rng = np.random.default_rng(seed)
        x, z = rng.uniform([-1.2, 0.3], [1.2, 1.8], (2 * count, 2)).T
        face = np.c_[x, 0.012 * side + rng.normal(0, 0.001, 2 * count), z]
        return Cloud(np.r_[terrain(seed, count, 0.001) * [1, 1, 0.3], face], viewpoint=np.array([0, 3.0 * side, 5]))

    source = view(0, 1)
    result = desc3d.register(source, view(1, -1), initial=np.eye(4))
    assert result.success and error(result.transform, np.eye(4), source.points) < 0.003


def test_the_covariance_is_calibrated_in_the_frame_of_the_source():
    ratios, squares = [], []
    for seed in range(12):
        source = move(terrain(2 * seed, 5000, 0.006), FAR)
        result = desc3d.register(source, terrain(2 * seed + 1, 5000, 0.006), initial=inverse(FAR))
        off = twist(inverse(result.transform) @ inverse(FAR))
        ratios.append(error(result.transform, inverse(FAR), source) / result.uncertainty)
        squares.append(off @ result.information @ off)
        assert np.allclose(result.covariance @ result.information, np.eye(6), atol=1e-6)
        jacobians = np.concatenate([np.cross(source[:, None], np.eye(3)), np.tile(np.eye(3), (5000, 1, 1))], 2)
        implied = np.sqrt(np.einsum("nai,ij,naj->", jacobians, result.covariance, jacobians) / 5000)
        assert implied == pytest.approx(result.uncertainty, rel=0.15)
    assert max(ratios) < 3 and np.median(ratios) > 1 / 3 and 0.5 < np.median(squares) < 12


@pytest.fixture(scope="module")
def along_a_corridor():
    """The result, and a second measurement of 1 cm whose pose is 20 cm further along the corridor and 2 cm across."""
    result = desc3d.register(move(corridor(0), FAR), corridor(1), keypoints=300)
    return result, pose_of(shift=(0.2, 0.02, 0)) @ result.transform, np.diag([1e8] * 3 + [1e4] * 3)


def follows_the_second_only_along(pose, result):
    assert np.allclose((pose @ inverse(result.transform))[:3, 3], [0.2, 0, 0], atol=0.004)


def test_gtsam_takes_the_covariance(along_a_corridor):
    gtsam = pytest.importorskip("gtsam")
    result, other, information = along_a_corridor
    assert result.status == "degenerate" and result.uncertainty > 1
    graph, values, noise = gtsam.NonlinearFactorGraph(), gtsam.Values(), gtsam.noiseModel.Gaussian
    graph.add(gtsam.NonlinearEqualityPose3(0, gtsam.Pose3()))
    graph.add(gtsam.BetweenFactorPose3(0, 1, gtsam.Pose3(result.transform), noise.Covariance(result.covariance)))
    graph.add(gtsam.BetweenFactorPose3(0, 1, gtsam.Pose3(other), noise.Information(information)))
    values.insert(0, gtsam.Pose3())
    values.insert(1, gtsam.Pose3(other))
    follows_the_second_only_along(
        gtsam.LevenbergMarquardtOptimizer(graph, values).optimize().atPose3(1).matrix(), result
    )


def test_open3d_takes_the_information(along_a_corridor):
    steps = pytest.importorskip("open3d").pipelines.registration
    result, other, information = along_a_corridor
    graph = steps.PoseGraph()
    graph.nodes.extend([steps.PoseGraphNode(np.eye(4)), steps.PoseGraphNode(other)])
    graph.edges.append(steps.PoseGraphEdge(1, 0, result.transform, result.information))
    graph.edges.append(steps.PoseGraphEdge(1, 0, other, information))
    method, criteria = steps.GlobalOptimizationLevenbergMarquardt(), steps.GlobalOptimizationConvergenceCriteria()
    steps.global_optimization(graph, method, criteria, steps.GlobalOptimizationOption(reference_node=0))
    follows_the_second_only_along(graph.nodes[1].pose, result)


def test_the_uncertainty_does_not_depend_on_the_origin():
    far = np.array([500_000, 5_000_000, 100])
    near, mapped = (desc3d.register(terrain(0) + shift, terrain(1) + shift) for shift in (0, far))
    assert mapped.uncertainty == pytest.approx(near.uncertainty, rel=0.01)
    assert np.allclose(
        mapped.information[3:, 3:], near.information[3:, 3:], rtol=0.01, atol=1e-3 * near.information[3, 3]
    )


def test_distances_to_a_mesh_are_exact():
    box = trimesh.creation.box((2, 1, 0.1)).subdivide().subdivide()
    points = np.random.default_rng(0).normal(0, [1, 0.6, 0.1], (5000, 3))
    beyond = abs(points) - [1, 0.5, 0.05]
    exact = np.linalg.norm(beyond.clip(0), axis=1) + beyond.max(1).clip(max=0)
    moved = make_pose(FAR[:3, :3], np.full(3, 1e5))
    assert np.allclose(mesh_distances(move(points, moved), move(box.vertices, moved), box.faces), exact, atol=1e-8)


@pytest.mark.parametrize("as_mesh", [True, False])
def test_the_command_writes_deviations(desc, tmp_path, as_mesh):
    model, scan = terrain(1, 30_000, 0), terrain(0, 12_000, 0.0005)
    scan = scan[abs(scan[:, :2]).max(1) < 1.4]
    dent = np.linalg.norm(scan[:, :2] - 0.5, axis=1) < 0.25
    scan[dent, 2] -= 0.02
    faces = Delaunay(model[:, :2]).simplices if as_mesh else None
    desc3d.write(tmp_path / "cad.ply", Cloud(model, faces=faces, viewpoint=np.array([0, 0, 5.0])))
    write_ply(tmp_path / "scan.ply", move(scan, FAR))
    run = desc("register", "scan.ply", "cad.ply", "--out", "out.ply", "--deviations", "--tolerance", 0.005, "--json")
    written, printed = desc3d.read(tmp_path / "out.ply").fields["deviation"], json.loads(run.stdout)
    assert np.median(abs(written[~dent])) < 0.001 and -0.021 < np.median(written[dent]) < -0.012
    assert printed["deviations"]["inside"] == pytest.approx(1 - dent.mean(), abs=0.01) and "within 0.005" in run.stderr
    assert np.shape(printed["covariance"]) == (6, 6) and printed["rmse"] > 0
