"""`initial`, `within`, `up`, `scale` and `budget`; colour; and 2D scans."""

import csv
import json
import time

import numpy as np
import pytest

import desc3d
from conftest import write_ply
from desc3d import Cloud, InputError
from desc3d.files.poses import read_pose
from desc3d.geometry import Scan, inverse, make_pose, move, pose_error
from desc3d.pipelines import Pipeline
from scenes import corridor, error, floor_plan, mural, pose_of, terrain

FAR = pose_of((40, -70, 100), (5, -3, 2))


@pytest.fixture
def nothing_is_described(monkeypatch):
    monkeypatch.setattr(Pipeline, "infer", lambda *_: pytest.fail("it described a scan"))


def test_a_good_guess_is_refined_without_descriptors(room, nothing_is_described):
    source, target, truth = room
    result = desc3d.register(source, target, initial=truth @ pose_of((2, -2, 1), (0.05, 0.05, 0)))
    assert result.success and not result.reason and error(result.transform, truth, source) < 0.02


@pytest.mark.parametrize("pipeline", ["default", "default+inlier-margin"])
def test_a_poor_guess_is_searched_around(room, pipeline):
    source, target, truth = room
    result = desc3d.register(source, target, pipeline, initial=truth @ pose_of((0, 0, 35), (0.5, 0, 0)), within=(45, 2))
    assert result.success and error(result.transform, truth, source) < 0.02


def test_it_never_leaves_the_limits_of_a_wrong_guess():
    source, target = terrain(0, 4000), terrain(1, 4000)
    guess = pose_of((0, 0, 25))
    result = desc3d.register(source, target, initial=guess, within=(5, 0.1), keypoints=300)
    degrees, distance = pose_error(result.transform, guess, np.median(source, 0))
    assert not result.success and degrees < 7 and distance < 0.15


def test_a_guess_holds_the_direction_along_a_corridor_and_says_so():
    source, target = corridor(0), corridor(1)
    result = desc3d.register(source, target, initial=pose_of((1, 0, 1), (0.3, 0.05, -0.04)), within=(5, 0.5))
    assert result.success and result.held == 1 and "holds" in result.reason
    assert error(result.transform, pose_of(shift=(0.3, 0, 0)), source) < 0.03
    deviations = np.sqrt(result.covariance.diagonal()[3:])
    assert deviations[0] == pytest.approx(0.25, rel=0.1) and deviations[1:].max() < 0.005


def test_a_guess_settles_structure_that_repeats_unless_its_limits_span_two_places():
    def bays(seed, count):
        tile = terrain(seed, 9000)
        return np.concatenate([tile[abs(tile[:, 0]) < 0.5] + [n, 0, 0] for n in range(count)])

    source, target = bays(0, 2), bays(1, 6)
    near = desc3d.register(source, target, initial=pose_of(shift=(2.15, 0.1, 0)))
    assert near.success and error(near.transform, pose_of(shift=(2, 0, 0)), source) < 0.01
    assert desc3d.register(source, target, initial=pose_of(shift=(2.15, 0.1, 0)), within=(5, 1.4)).status == "ambiguous"


def test_up_tells_a_shape_from_itself_upside_down():
    def both_ways(seed):
        hills = terrain(seed, 6000) + np.array([0, 0, 0.6])
        return np.concatenate([hills, move(hills, pose_of((180, 0, 0)))])

    turned = pose_of((90, 0, 0)) @ pose_of((2, 0, 120), (1, 2, 3))  # its z is now about -y
    source, target = move(both_ways(0), turned), both_ways(1)
    assert desc3d.register(source, target, keypoints=800).status == "ambiguous"
    result = desc3d.register(source, target, up=("-y", [0, 0, 2]))
    assert result.success and error(result.transform, inverse(turned), source) < 0.01


@pytest.mark.parametrize("factor", [1e-3, 0.8, 37.0])
def test_any_scale_is_found(factor):
    change = FAR @ make_pose(np.eye(3) / factor)
    source, target = move(terrain(0), change), terrain(1)
    result = desc3d.register(source, target, scale=True)
    assert result.success and result.scale == pytest.approx(factor, rel=0.002)
    assert error(result.transform, np.linalg.inv(change), source) < min(0.003, 4 * result.uncertainty)
    assert (
        np.median(np.linalg.norm(move(result.matched[:20, 0], result.transform) - result.matched[:20, 1], axis=1)) < 0.2
    )


@pytest.mark.parametrize("part_is_source", [True, False])
def test_the_scale_of_a_tenth_is_found(part_is_source):
    whole, part = terrain(0, 60_000, 0.001), terrain(1, 60_000, 0.001)
    part = 50 * move(part[abs(part[:, :2] - 0.3).max(1) < 0.475], FAR)
    result = desc3d.register(*(part, whole)[:: 1 if part_is_source else -1], scale=True)
    assert result.success and result.scale == pytest.approx(1 / 50 if part_is_source else 50, rel=0.01)


def test_a_corner_has_no_scale():
    def corner(seed):
        rng = np.random.default_rng(seed)
        return rng.random((12_000, 3)) * [3, 2, 1] * (1 - np.eye(3)[rng.integers(3, size=12_000)]) + rng.normal(
            0, 0.002, (12_000, 3)
        )

    assert not desc3d.register(2 * corner(0), corner(1), scale=True, keypoints=300).success


def test_the_options_combine():
    change = pose_of((0, 0, 50), (1, 2, 0)) @ make_pose(np.eye(3) * 20)
    source, truth = move(terrain(0), change), np.linalg.inv(change)
    guess = pose_of((0, 0, 3), (0.05, 0, 0)) @ make_pose(np.eye(3) * 1.03) @ truth
    result = desc3d.register(source, terrain(1), initial=guess, within=(10, 0.3), up="z", scale=True, budget=60)
    assert result.success and error(result.transform, truth, source) < 0.003


def test_correspondences_give_the_scale():
    source, rows = terrain(0), np.random.default_rng(0).integers(15_000, size=(200, 2))
    rows[::3, 1] = rows[::3, 0]
    result = desc3d.register(source, 7 * move(source, FAR), correspondences=rows, scale=True)
    assert result.success and result.scale == pytest.approx(7, rel=1e-3)


def test_a_budget_that_is_ample_changes_nothing(room):
    free, timed = (desc3d.register(*room[:2], budget=budget) for budget in (None, 1000))
    assert timed.success and error(free.transform, timed.transform, room[0]) < 1e-4


def test_whenever_a_budget_runs_out_the_verdict_is_honest(room, monkeypatch):
    """The clock advances each time that it is read, so the test does not depend on the machine."""
    source, target, _ = room
    ticks, seen = [0.0], set()
    monkeypatch.setattr(time, "monotonic", lambda: ticks.__setitem__(0, ticks[0] + 1) or ticks[0])
    for budget in 1, 60, 150, 300, 450, 600, 100_000:
        result = desc3d.register(source * [-1, 1, 1], target, budget=budget)
        assert not result.success and np.isfinite(result.transform).all()
        seen.add("budget" if "budget" in result.reason else result.status)
    assert seen == {"budget", "mirrored"}


@pytest.mark.parametrize(
    ("field", "light"),
    [(None, lambda shade, x: shade**2 * (0.6 + 0.3 * x)), ("intensity", lambda shade, x: 4000 * shade - 2048)],
)
def test_brightness_places_a_flat_wall_under_other_lighting(field, light):
    source, target = mural(0, light=light, field=field), mural(1, field=field)
    result = desc3d.register(source, target, initial=pose_of((0, 0, 2), (0.04, -0.03, 0.01)))
    assert result.success and not result.held and error(result.transform, np.eye(4), source.points) < 0.001


def test_colour_needs_no_guess_and_another_pattern_is_not_believed():
    source = mural(0).moved(FAR)
    result = desc3d.register(source, mural(1), keypoints=300)
    assert result.success and error(result.transform, inverse(FAR), source.points) < 0.001
    assert not desc3d.register(source, mural(1, pattern=5), keypoints=300).success


def test_stripes_leave_one_direction_to_the_guess():
    source, target = mural(0, stripes=True), mural(1, stripes=True)
    assert not desc3d.register(source, target, keypoints=300).success
    result = desc3d.register(source, target, initial=pose_of(shift=(0.03, 0.1, 0)))
    assert result.held == 1 and error(result.transform, pose_of(shift=(0, 0.1, 0)), source.points) < 0.003


def test_colour_that_disagrees_does_not_move_a_pose_that_geometry_fixes():
    plain = terrain(0), terrain(1)
    painted = [Cloud(points, fields=mural(0, pattern=n).fields) for n, points in enumerate(plain)]
    assert np.array_equal(desc3d.register(*painted).transform, desc3d.register(*plain).transform)


def test_colour_chooses_among_symmetric_poses():
    def twice(seed):
        half = terrain(seed, 12_000)
        half = half[half[:, 0] > 0]
        points = np.concatenate([half, move(half, pose_of((0, 0, 180)))])
        return Cloud(
            points, fields={"intensity": np.sin(points @ [[5, 9, -3], [7, -4, 8], [0, 0, 0]] + [1, 2, 3]).sum(1)}
        )

    source, target = twice(0).moved(FAR), twice(1)
    assert desc3d.register(source.points, target.points, keypoints=800).status == "ambiguous"
    result = desc3d.register(source, target, keypoints=800)
    assert result.success and error(result.transform, inverse(FAR), source.points) < 0.005


@pytest.mark.parametrize("shift", [(0, 0), (300, -80)])
def test_2d_scans_align_in_their_plane(shift):
    change = pose_of((0, 0, 130), (*shift, 0))
    source, target = (
        np.pad(floor_plan(np.array(at), n), ((0, 0), (0, 1))) for at, n in (((1.5, 1), 720), ((4, 2), 500))
    )
    source = move(source, change)
    result = desc3d.register(source[:, :2], target)
    assert result.success and error(result.transform, inverse(change), source) < min(0.01, 5 * result.uncertainty)
    assert np.array_equal(result.transform[2], [0, 0, 1, 0]) and not result.transform[:2, 2].any()
    assert np.median(abs(desc3d.deviations(source, target, result))) < 0.015


@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("a.csv", {"delimiter": ",", "header": "x,y", "comments": ""}),
        ("a.txt", {}),
        ("a.xyz", {"delimiter": "\t"}),
        ("a.npy", None),
    ],
)
def test_a_file_of_two_columns_is_a_2d_scan(tmp_path, name, style):
    points = floor_plan(np.array([1.5, 1]))
    np.save(tmp_path / name, points) if style is None else np.savetxt(tmp_path / name, points, **style)
    assert np.array_equal(desc3d.read(tmp_path / name).points, np.pad(points, ((0, 0), (0, 1))))


def test_2d_scans_take_a_guess_and_a_scale():
    source, target = floor_plan(np.array([1.5, 1])), floor_plan(np.array([4, 2]), 500)
    guided = desc3d.register(source, target, initial=pose_of((0, 0, 8), (0.2, 0.2, 0)))
    scaled = desc3d.register(1000 * source, target, scale=True)
    assert guided.success and abs(guided.transform - np.eye(4)).max() < 0.01
    assert scaled.success and scaled.scale == pytest.approx(0.001, rel=0.003)


def test_angles_and_ranges_are_not_taken_for_coordinates(tmp_path):
    np.savetxt(tmp_path / "polar.txt", np.c_[np.linspace(-2, 2, 100), np.random.default_rng(0).uniform(1, 5, 100)])
    with pytest.raises(InputError, match="sorted, as angles"):
        desc3d.read(tmp_path / "polar.txt")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"initial": np.eye(3)}, "4x4"),
        ({"initial": FAR.T}, "transposed"),
        ({"initial": np.diag([1, 1, -1, 1])}, "mirrors"),
        ({"initial": np.diag([2, 2, 2, 1])}, "scales by 2"),
        ({"initial": np.full((4, 4), np.nan)}, "finite"),
        ({"initial": "missing.txt"}, "Cannot read"),
        ({"within": (5, 1)}, "needs one"),
        ({"initial": np.eye(4), "within": 5}, "degrees and a length"),
        ({"initial": np.eye(4), "up": ("z", "x")}, "tilts"),
        ({"up": "w"}, "up axis"),
        ({"up": (0, 0, 0)}, "up axis"),
        ({"budget": 0}, "positive"),
    ],
)
def test_bad_options_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        desc3d.register(terrain(0, 500), terrain(1, 500), **arguments)


@pytest.mark.parametrize(
    "text",
    [
        "1 0 0 4\n0 1 0 5\n0 0 1 6\n0 0 0 1",
        "\ufeff# scan\r\n1,0,0,4\r\n0,1,0,5\r\n0,0,1,6\r\n0,0,0,1\r\n\r\n",
        "1.0e+00 0 0 4 0 1 0 5 0 0 1 6\n",
        "[[1. 0. 0. 4.]\n [0. 1. 0. 5.]\n [0. 0. 1. 6.]\n [0. 0. 0. 1.]]",
    ],
)
def test_poses_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "pose.txt").write_text(text, newline="")
    assert np.array_equal(read_pose(tmp_path / "pose.txt")[:3], pose_of(shift=(4, 5, 6))[:3])


def test_the_command_takes_back_the_poses_that_it_writes(desc, tmp_path):
    change = FAR @ make_pose(np.eye(3) * 100)
    write_ply(tmp_path / "a.ply", source := move(terrain(0), change))
    write_ply(tmp_path / "b.ply", terrain(1))
    poses = [word for name in ("p.txt", "p.json", "p.log") for word in ("--pose", name)]
    first = desc("register", "a.ply", "b.ply", "--scale", "--out", "out.ply", "--report", "r.html", *poses)
    assert first.returncode == 0 and "Scale 0.01" in first.stderr.replace("0.0099", "0.01")
    assert abs(desc3d.read(tmp_path / "out.ply").points - terrain(0)).max() < 0.005
    for name in poses[1::2]:
        again = desc("register", "a.ply", "b.ply", "--scale", "--initial", name, "--within", 5, 0.1, "--json")
        assert error(np.array(json.loads(again.stdout)["transform"]), np.linalg.inv(change), source) < 0.003
    assert "--scale" in desc("register", "a.ply", "b.ply", "--initial", "p.txt").stderr
    assert desc("register", "out.ply", "b.ply", "--initial", "identity", "--up", "z", "--budget", 60).returncode == 0


def test_a_guess_is_in_the_coordinates_of_the_files():
    header = desc3d.Cloud(np.empty((0, 3))).header
    source, target = (
        Cloud(terrain(n) / unit, header=type(header)(unit=unit)) for n, unit in enumerate((0.001, 0.3048))
    )
    truth = make_pose(np.eye(3) * 0.001 / 0.3048)
    result = desc3d.register(source, target, initial=pose_of((0, 0, 2), (0.2, 0, 0)) @ truth, within=(4, 0.4))
    assert result.success and result.scale == 1 and error(result.transform, truth, source.points) < 0.01


def test_a_subset_keeps_the_units_of_its_scan():
    scan = Scan(terrain(0, 100_000), 0.5, 1 / 15)
    part = scan.subset(scan.points[:, 0] > 0)
    assert np.array_equal(part.centre, scan.centre) and part.points[:, 0].min() > 0
    assert part.to_local(part.cloud.points)[:, 0].min() > -0.1 and 0.45 < len(part.cloud) / 100_000 < 0.55


@pytest.mark.parametrize(
    "name", ["scaled-80", "lion-5-1", "lion-4-2", "wall-clean", "wall-noisy", "planar-boxes", "shelves-near"]
)
def test_reported_cases(outside_data, name):
    folder = outside_data / "data" / "cases"
    row = next(
        row
        for row in csv.DictReader((folder / "cases.tsv").read_text().splitlines(), delimiter="\t")
        if row["case"] == name
    )
    source, truth = desc3d.read(folder / row["source"]), np.loadtxt(folder / row["truth"])
    given = {"initial": {"initial": np.eye(4)}, "scale": {"scale": True}, "": {}}[row["given"]]
    result = desc3d.register(source, folder / row["target"], **given)
    limit = 0.001 if name.startswith("wall") else float(row["distance"])
    assert result.success and error(result.transform, truth, source.points) < limit
