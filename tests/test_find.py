"""Finding objects: in depth frames, in other frames and fused scans, and what is written of them."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.distance import cdist, pdist

import desc3d
from conftest import write_ply
from desc3d import Cloud, InputError
from desc3d.evaluation.instances import count_right
from desc3d.files import Header
from desc3d.geometry import Grid, Scan, background_of, inverse, make_pose, model_surface, move, scene_surface
from desc3d.geometry.depth_image import depth_image, seen_towards
from desc3d.geometry.oriented import diameter
from desc3d.geometry.point_pairs import pair_table, vote
from desc3d.geometry.surface import make_surface, rows_within
from desc3d.interfaces import Pair
from desc3d.registration.instances import preparation
from desc3d.registration.instances.bop import bop_ids
from desc3d_plugins.datasets.simulated.depth_camera import look_at
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER
from desc3d_plugins.datasets.simulated.structured_light import StructuredLight
from scenes import bracket, error, on_a_table, pose_of, solid

CAN, BLOCK = solid(CYLINDER, (0.55, 0.55, 0.8)), solid(BOX, (0.9, 0.6, 0.45))
CAMERA = look_at(np.array([1.0, -4.5, 5.0]), np.zeros(3))
BRACKETS = [pose_of((0, 0, 30), (-0.9, 0.5, 0.1)), pose_of((0, 0, 160), (0.8, -0.6, 0.1))]
STANDING = pose_of(shift=(0.9, 0.9, 0.4))
WORLD = [*((bracket(), pose) for pose in BRACKETS), (CAN, STANDING)]


def sampled(solids, normals=True):
    points, directions = np.hsplit(solids.oriented_sample(6000, np.random.default_rng(0)), 2)
    return Cloud(points, normals=directions if normals else None)


@pytest.fixture(scope="module")
def frame():
    return on_a_table(WORLD, CAMERA)


def are_the_brackets(instances, motion=None, limit=0.01):
    """Each once, under a motion of the world."""
    motion, points = inverse(CAMERA) if motion is None else motion, sampled(bracket()).points
    errors = np.array([[error(each.transform, motion @ pose, points) for pose in BRACKETS] for each in instances])
    return errors.shape == (2, 2) and (errors.min(0) < limit).all()


def test_every_instance_is_found_once_with_its_figures(frame):
    instances = desc3d.find(sampled(bracket()), frame)
    assert are_the_brackets(instances) and instances[0].confidence >= instances[1].confidence > 0.8
    for each in instances:
        assert each.success and 0.7 < each.visible <= 1 and each.rmse < 0.03 and each.uncertainty < 0.03


def test_a_symmetric_model_is_one_instance_whose_spin_is_free(frame):
    (instance,) = desc3d.find(sampled(CAN), frame)
    assert count_right(sampled(CAN), [instance.transform], [Pair(0, 1, inverse(CAMERA) @ STANDING, symmetric=True)])
    deviations = np.sqrt(instance.covariance.diagonal())
    assert instance.held == 1 and deviations[2] > 0.5 and deviations[:2].max() < 0.1


def test_an_absent_model_is_not_found_even_where_it_would_fit_if_it_sank_into_the_table(frame):
    for absent in BLOCK, solid(CYLINDER, (0.55, 0.55, 1.5)):
        assert desc3d.find(sampled(absent), frame) == []
    assert desc3d.find(sampled(bracket()), on_a_table([], CAMERA)) == []


def test_occlusion_lowers_the_visible_share():
    screen = solid(BOX, (0.9, 0.1, 1.0)), pose_of(shift=(-0.95, -0.35, 0.5))
    hidden, clear = (
        desc3d.find(sampled(bracket()), on_a_table([WORLD[0], *more], CAMERA))[0] for more in ([screen], [])
    )
    assert 0.3 < hidden.visible < clear.visible - 0.15


@pytest.mark.parametrize("kind", ["no normals", "inward normals", "one side", "a stray", "moved"])
def test_the_model_may_come_in_any_form(frame, kind):
    model, motion = sampled(bracket(), kind != "no normals"), np.eye(4)
    if kind == "inward normals":
        model = replace(model, normals=-model.normals)
    if kind == "one side":
        model = model.subset(model.normals[:, 2] > -0.5)
    if kind == "a stray":
        model = Cloud(np.r_[model.points, [[6, 0, 0]]])
    if kind == "moved":
        model = model.moved(motion := pose_of((50, 10, -80), (4e5, 5e6, 90)))
    instances = desc3d.find(model, frame)
    assert are_the_brackets([replace(each, transform=each.transform @ motion) for each in instances], limit=0.02)


def test_a_mesh_is_found_whatever_its_winding():
    mesh, pose = trimesh.creation.box((0.9, 0.6, 0.45)), pose_of((0, 0, 40), (0, 0, 0.225))
    faces = np.where(np.arange(12)[:, None] % 3, mesh.faces, mesh.faces[:, ::-1])
    scene, truth = on_a_table([(BLOCK, pose)], CAMERA), Pair(0, 1, inverse(CAMERA) @ pose, symmetric=True)
    for model in mesh, Cloud(np.array(mesh.vertices), faces=faces):
        (instance,) = desc3d.find(model, scene)
        assert count_right(sampled(BLOCK), [instance.transform], [truth])


def test_the_scene_may_be_in_a_robots_frame_or_fused_from_several_views(frame):
    assert are_the_brackets(desc3d.find(sampled(bracket()), move(frame, CAMERA)), np.eye(4))
    cameras = [pose_of((0, 0, turn)) @ CAMERA for turn in (0, 120, 240)]
    fused = np.concatenate([move(on_a_table(WORLD, camera), camera) for camera in cameras])
    assert are_the_brackets(desc3d.find(sampled(bracket()), fused), np.eye(4))


def test_stated_units_are_converted_and_unstated_ones_are_named(frame):
    model = sampled(bracket())
    in_mm = replace(model, points=1000 * model.points)
    instances = desc3d.find(replace(in_mm, header=Header(unit=0.001)), Cloud(frame, header=Header(unit=1.0)))
    rigid = [replace(each, transform=each.transform @ np.diag([1000, 1000, 1000, 1])) for each in instances]
    assert are_the_brackets(rigid) and instances[0].unit == "metre"
    for clouds in (in_mm, frame), (model, 1000 * frame):
        with pytest.raises(InputError, match="one unit"):
            desc3d.find(*clouds)
    for clouds in (model.points[:9], frame), (model, np.zeros((999, 3))):
        with pytest.raises(InputError, match="too few points"):
            desc3d.find(*clouds)


def test_models_and_scenes_are_prepared_once_but_never_stale(frame, monkeypatch):
    model, points, prepared = sampled(bracket()), frame + 1e-9, []
    desc3d.find(model, points)
    monkeypatch.setattr(preparation, "usable", lambda cloud: prepared.append(cloud.name) or cloud)
    assert are_the_brackets(desc3d.find(sampled(bracket()), points.copy())) and not prepared
    points *= [-1, -1, 1]
    assert are_the_brackets(desc3d.find(model, points), np.diag([-1, -1, 1, 1]) @ inverse(CAMERA))
    assert prepared == ["the scene"]


def test_other_refiners_and_verifiers_serve_it(frame):
    model = sampled(bracket())
    assert are_the_brackets(desc3d.find(model, frame, "default+unrefined"), limit=0.02)
    of_pairs = desc3d.compose("default")
    of_pairs.verifier.instance.statistics.zero_()  # as in a model that was trained before there was `find`
    assert are_the_brackets(desc3d.find(model, frame, of_pairs))


def test_the_command_writes_bop_json_a_cloud_and_a_report(desc, frame, tmp_path):
    for name, solids in ("obj_000004", bracket()), ("obj_000007", BLOCK):
        desc3d.write((tmp_path / "models").mkdir(exist_ok=True) or f"models/{name}.ply", sampled(solids))
    write_ply(scene := tmp_path / "000048" / "000012.ply", frame)
    done = desc("find", "models", scene, "--pose", "bop.csv", "--json", "--out", "found.ply", "--report", "found.html")
    listed, rows = json.loads(done.stdout), list(csv.DictReader((tmp_path / "bop.csv").read_text().splitlines()))
    assert done.returncode == 0 and len(listed) == len(rows) == 2 and "Found 2 instances" in done.stderr
    for own, row in zip(listed, rows, strict=True):
        pose = make_pose(np.array(row["R"].split(), float).reshape(3, 3), np.array(row["t"].split(), float) / 1000)
        assert np.allclose(pose, own["transform"], atol=1e-6) and own["model"].endswith("obj_000004.ply")
        assert (row["scene_id"], row["im_id"], row["obj_id"]) == ("48", "12", "4") and float(row["time"]) > 0
    assert len(desc3d.read("found.ply")) == 12_000 and "Found 2 instances" in (tmp_path / "found.html").read_text()

    absent = desc("find", "models/obj_000007.ply", scene, "--report", "none.html", "--out", "none.ply")
    assert absent.returncode == 1 and absent.stdout == "" and not (tmp_path / "none.ply").exists()
    assert "Found no instance" in (tmp_path / "none.html").read_text()
    for option, name in ("--pose", "bop.csv"), ("--pose", "poses.log"), ("--out", scene):
        assert desc("find", "models", scene, option, name).returncode == 2


def test_bop_ids_come_from_the_names_and_must_differ():
    assert bop_ids(["004_box.ply", "cup.ply"], ["bin-1-0.ply"]) == (
        {"004_box.ply": 4, "cup.ply": 1},
        {"bin-1-0.ply": (1, 0)},
    )
    with pytest.raises(InputError, match=r"could not tell cup\.ply"):
        bop_ids(["cup.ply", "mug.ply"], ["scene.ply"])


def test_evaluating_counts_missed_instances_and_wrong_claims(desc, frame, tmp_path):
    write_ply(tmp_path / "set" / "scenes" / "table.ply", frame)
    for name, solids in ("bracket", bracket()), ("can", CAN):
        write_ply(tmp_path / "set" / "models" / f"{name}.ply", sampled(solids).points)
    names = [name for row in range(3) for name in (f"r{row}0", f"r{row}1", f"r{row}2", f"t{row}")]
    poses = (*BRACKETS, pose_of(shift=(9, 9, 9)), pose_of(shift=(-9, 9, 9)))
    rows = [["scene", "model", *names], *(["table", "bracket", *(inverse(CAMERA) @ x)[:3].ravel()] for x in poses)]
    (tmp_path / "set" / "truth.tsv").write_text("".join("\t".join(map(str, row)) + "\r\n" for row in rows), "utf-8-sig")
    row = json.loads(desc("evaluate", "default", "--data", "set", "--json").stdout)["all"]
    assert (row["instances"], row["found"], row["claims"], round(row["claims right"])) == (4, 50, 3, 67)
    (tmp_path / "set" / "truth.tsv").write_text("scene\tmodel\ntable\tbracket\n")
    assert "no column, model or scene 'r00'" in desc("evaluate", "default", "--data", "set").stderr


def test_voting_recovers_a_pose_from_every_reference_point():
    model, pose = sampled(bracket()).subset(np.arange(500)), pose_of((40, -70, 20), (3, 1, -2))
    table, scene = pair_table(model.points, model.normals, 0.05, 0.9), model.moved(pose)
    grid = Grid(scene.points, 0.45)
    poses, votes = vote(table, grid, scene.normals[grid.order], np.arange(0, 500, 10))
    assert np.median([error(each, pose, model.points) for each in poses]) < 0.04 and votes.min() > 20


def test_neighbours_diameters_and_depth_images_agree_with_naive_ones():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(800, 3))
    surface, rows = make_surface(points, 0.6), np.empty(800, np.int64)
    for place, distances in zip(points[:50], cdist(points[:50], surface.points), strict=True):
        assert set(rows[: rows_within(surface, tuple(place), 0.5, rows)]) == set(np.flatnonzero(distances < 0.5))
    assert 0.985 < diameter(points) / pdist(points).max() <= 1
    around = 5 * points / np.linalg.norm(points, axis=1, keepdims=True)
    image = depth_image(np.r_[2 * around, around], (0.0, 0.0, 0.0), 0.05)
    assert np.mean([seen_towards(image, tuple(place)) % 800 == n for n, place in enumerate(3 * around)]) > 0.98


def test_a_thin_wall_keeps_both_faces_and_a_thin_plate_is_not_its_table():
    plate = solid(BOX, (1.0, 0.7, 0.02))
    for normals in True, False:
        up = model_surface(Scan(sampled(plate, normals), 0.3, 1 / 15)).normals[:, 2]
        assert min(np.mean(up > 0.9), np.mean(up < -0.9)) > 0.35
    points = on_a_table([(plate, pose_of(shift=(0, 0, 0.05)))], CAMERA, StructuredLight(0.02, 0.05))
    scene, model = Scan(Cloud(points, viewpoint=np.zeros(3)), 0.3, 1 / 15), Scan(sampled(plate), 0.3, 1 / 15)
    heights = move(scene.to_cloud(scene_surface(scene).surface.points), CAMERA)[:, 2]
    background = background_of(scene, model)
    assert background[heights > 0.05].mean() < 0.05 and background[abs(heights) < 0.01].mean() > 0.95


def test_real_objects_are_found_in_real_frames(outside_data):
    cases = outside_data / "data" / "cases"
    for folder, model, scene in ("toy", "toy-mesh", "toy-scene"), ("bottle", "bottle-mm", "scan-whole"):
        mesh, truth = desc3d.read(cases / folder / f"{model}.ply"), np.loadtxt(cases / folder / "whole-frame.truth.txt")
        (instance,) = desc3d.find(mesh, cases / folder / f"{scene}.ply")
        assert count_right(mesh, [instance.transform], [Pair(0, 1, truth, symmetric=folder == "bottle")])
    assert desc3d.find(cases / "carton" / "milk.pcd", cases / "carton" / "scene-without-carton.ply") == []
