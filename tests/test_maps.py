"""Maps: locating scans in a cloud or among keyframes, the index, and the file."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pyproj import CRS
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import desc3d
from conftest import write_ply
from desc3d import Cloud, InputError, Map
from desc3d.files import WKT, georeferenced, read_poses
from desc3d.geometry import make_pose, move, random_rotation, voxel_centroids
from desc3d.interfaces import ScanFeatures
from desc3d.registration.maps.index import Index
from desc3d.registration.maps.packed import PackedFeatures
from desc3d_plugins.datasets.simulated.towns import Towns
from scenes import error, pose_of, terrain

FAR = make_pose(None, np.array([500_000.0, 5_400_000, 300]))


@pytest.fixture(scope="module")
def town():
    """The sweeps along a street, those of a later trip, and those of another street, each with its pose."""
    towns = Towns(Towns.Config(spacing=15))
    trips = (0, False), (0, True), (5, True)
    return [[(voxel_centroids(x, 0.5)[0], pose) for x, pose in towns.sweeps(3, *trip)] for trip in trips]


@pytest.fixture(scope="module")
def keyframes(town):
    return Map(*zip(*town[0], strict=True))


@pytest.fixture(scope="module")
def merged(town):
    """In a projected coordinate system."""
    points = move(np.concatenate([move(*view) for view in town[0]]), FAR)
    return Map(Cloud(points, header=georeferenced({WKT: CRS.from_epsg(32632).to_wkt().encode()})))


def is_located(result, view, frame=None):
    return result.success and error(result.transform, view[1] if frame is None else frame @ view[1], view[0]) < 0.3


def test_later_sweeps_are_located_however_they_are_turned_and_foreign_ones_are_not(town, keyframes, merged):
    rng = np.random.default_rng(0)
    for area, frame in (keyframes, None), (merged, FAR):
        for points, pose in town[1][2:8:2]:
            turn = make_pose(random_rotation(rng))
            view = move(points, turn), pose @ turn.T
            assert is_located(desc3d.register(view[0], area), view, frame)
        refusal = desc3d.register(town[2][4][0], area)
        assert not refusal.success and refusal.reason and refusal.keyframes == ()


def test_a_sweep_of_70_degrees_is_located(town, merged):
    points, pose = town[1][5]
    placed = move(points, make_pose(pose[:3, :3]))
    view = points[placed[:, 1] > np.cos(np.radians(35)) * np.linalg.norm(placed[:, :2], axis=1)], pose
    assert is_located(desc3d.register(view[0], merged), view, FAR)


def test_the_result_names_the_keyframes_that_it_overlaps(town, keyframes, merged):
    points, pose = town[1][1]
    gaps = np.linalg.norm(keyframes.poses[:, :3, 3] - pose[:3, 3], axis=1)
    named = desc3d.register(points, keyframes).keyframes
    assert named[0] == gaps.argmin() and gaps[list(named)].max() < 60 < gaps.max()
    assert desc3d.register(points, merged).keyframes == () and len(merged) == 0


def test_keyframes_are_added_while_threads_query(town, tmp_path):
    area, (later, _) = Map(), town[1][1]
    assert desc3d.register(later, area).status == "no-overlap" and area.radius is None
    assert [area.add(*view) for view in town[0][:3]] == [0, 1, 2]
    area.save(tmp_path / "so-far.map")
    area = Map.load(tmp_path / "so-far.map")
    with ThreadPoolExecutor(3) as pool:
        adding = pool.map(lambda view: area.add(*view), town[0][3:])
        results = list(pool.map(lambda _: desc3d.register(later, area), range(4)))
    assert sorted(adding) == list(range(3, len(town[0]))) and all(is_located(each, town[1][1]) for each in results)
    area.save(tmp_path / "so-far.map", replace=True)
    assert is_located(desc3d.register(town[1][8][0], tmp_path / "so-far.map"), town[1][8])


def test_new_poses_move_the_keyframes_and_a_drifted_second_visit_is_no_rival(town):
    first, drift = town[0][3:7], pose_of((0, 0, 2), (6, 3, 0.5))
    area = Map(*zip(*first, *[(points, drift @ pose) for points, pose in town[1][3:7:2]], strict=True))
    result = desc3d.register(town[1][4][0], area)
    assert is_located(result, town[1][4]) or is_located(result, town[1][4], drift)
    area.poses = [FAR @ pose for _, pose in (*first, *town[1][3:7:2])]
    assert is_located(desc3d.register(town[1][4][0], area), town[1][4], FAR)


def test_a_place_that_the_map_holds_twice_is_ambiguous_until_a_guess_decides(town):
    views, shift, view = town[0][3:7], pose_of(shift=(0, 400, 0)), town[1][5]
    area = Map(*zip(*views, *[(points, shift @ pose) for points, pose in views], strict=True))
    result = desc3d.register(view[0], area)
    assert result.status == "ambiguous" and result.confidence < 0.5
    assert sorted(round(each.transform[1, 3] / 400) for each in (result, *result.alternatives)) == [0, 1]
    guess = pose_of(shift=(20, 25, 0)) @ shift @ view[1] @ pose_of((0, 0, 100))
    assert is_located(desc3d.register(view[0], area, initial=guess, within=(180, 50), up="z"), view, shift)


def test_a_guess_is_refined_and_never_left(town, merged):
    points, pose = view = town[1][4]
    near = desc3d.register(points, merged, initial=FAR @ pose @ pose_of((0, 0, 3), (0.5, 0.3, 0)), within=(5, 1))
    assert is_located(near, view, FAR) and near.uncertainty < 0.1 and near.unit == "metre"
    for shift in 40, 5000:
        wrong = desc3d.register(points, merged, initial=pose_of(shift=(shift, 0, 0)) @ FAR @ pose, within=(5, 1))
        assert not wrong.success


def test_a_budget_is_named_when_it_runs_out(town, merged):
    assert is_located(desc3d.register(town[1][4][0], merged, budget=30), town[1][4], FAR)
    hurried = desc3d.register(town[1][4][0], merged, budget=1e-4)
    assert not hurried.success and "budget" in hurried.reason


def test_a_mirrored_sweep_or_one_in_another_unit_is_no_success(town, keyframes):
    points = town[1][4][0]
    assert not desc3d.register(points * [1, -1, 1], keyframes).success
    assert "unit" in desc3d.register(1000 * points, keyframes).reason


def test_stated_units_are_converted(town, merged):
    points, pose = town[1][4]
    in_feet = Cloud(points / 0.3048, header=desc3d.files.Header(unit=0.3048))
    result = desc3d.register(in_feet, merged)
    assert result.success and abs(move(in_feet.points, result.transform) - move(points, FAR @ pose)).max() < 0.5


def test_the_file_gives_the_same_result_and_keeps_the_coordinate_system(town, merged, tmp_path):
    merged.save(path := tmp_path / "site.map")
    opened, points = Map.load(path), town[1][4][0]
    assert np.array_equal(desc3d.register(points, opened).transform, desc3d.register(points, merged).transform)
    assert opened.header.crs == merged.header.crs and opened.radius == merged.radius
    assert np.array_equal(opened.cloud().points, merged.cloud().points)
    with pytest.raises(InputError, match="already exists"):
        merged.save(path)


def test_a_map_is_described_again_for_another_model(town, tmp_path, caplog):
    Map(*zip(*town[0][3:6], strict=True)).save(tmp_path / "site.map")
    other = desc3d.compose("default")
    next(reversed(list(other.stages.parameters()))).data *= 1.01
    area = Map.load(tmp_path / "site.map")
    assert all(is_located(desc3d.register(town[1][4][0], area, other), town[1][4]) for _ in range(2))
    assert caplog.text.count("described again") == 1


def test_a_damaged_or_foreign_file_is_named(town, keyframes, tmp_path):
    keyframes.save(path := tmp_path / "site.map")
    whole = path.read_bytes()

    def flipped(place):
        return whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]

    desc3d.compose("default").save(tmp_path / "model.safetensors")
    files = {
        "damaged": [whole[:-9], whole[:100], flipped(whole.index(b"radius") + 10)],
        "not a desc3d map": [b"", b"Linker script and memory map\n" * 9, (tmp_path / "model.safetensors").read_bytes()],
        "newer desc3d": [whole.replace(b'format\\": 1', b'format\\": 7', 1)],
    }
    files["damaged"] += [flipped(place) for place in range(3000, len(whole), len(whole) // 23)]
    for message, contents in files.items():
        for number, content in enumerate(contents):
            (own := tmp_path / f"{message}{number}.map").write_bytes(content)
            with pytest.raises(InputError, match=message):
                Map.load(own).save(tmp_path / "copy.map")


def test_the_index_finds_what_an_exhaustive_search_does_however_it_grew():
    rng = np.random.default_rng(0)
    descriptors = (rng.normal(size=(40, 16))[rng.integers(40, size=3000)] + rng.normal(0, 0.2, (3000, 16))).astype("f4")
    frames, positions = np.zeros((3000, 3, 3), "f4"), np.arange(9000.0).reshape(-1, 3)
    packed = PackedFeatures.of(ScanFeatures(positions, descriptors, frames), 0)
    queries = descriptors[::10] + rng.normal(0, 0.05, (300, 16)).astype("f4")
    table = cdist(queries, packed.descriptors)
    grown = Index.of(packed[:0])
    for start in range(0, 3000, 70):
        grown = grown.extended(packed[start : start + 70])
    assert len(grown) == 3000 and 1 < len(grown.segments) < 6
    for index, least in (Index.exhaustive(packed), 1), (Index.of(packed), 0.97), (grown, 0.97):
        rows, found = index.nearest(queries, 2)
        distances = table[rows, (found.positions[:, 0] / 3).round().astype(int)]
        assert (np.diff(distances) > -1e-3).all() and len(rows) == 600
        assert (distances <= np.sort(table)[rows, 1] + 1e-4).mean() >= least


def test_bad_input_is_named(town, keyframes, merged, tmp_path):
    (points, pose), flat = town[0][0], np.c_[np.cos(np.arange(900) / 99), np.sin(np.arange(900) / 77), np.zeros(900)]
    zones = [georeferenced({WKT: CRS.from_epsg(code).to_wkt().encode()}) for code in (32632, 32633)]
    for message, call in {
        "1 keyframes and 2 poses": lambda: Map([points], [pose, pose]),
        "pose of keyframe 0 scales": lambda: Map([points], [pose @ np.diag([2, 2, 2, 1])]),
        "pose of keyframe 10 must be": lambda: keyframes.add(points, np.eye(3)),
        "not trustworthy": lambda: keyframes.add(points, desc3d.register(town[2][0][0], Map())),
        "is one cloud": lambda: merged.add(points, pose),
        "nothing to save": lambda: Map().save(tmp_path / "empty.map"),
        r"must end in \.map": lambda: merged.save(tmp_path / "site.ply"),
        "only be the target": lambda: desc3d.register(merged, points),
        "`scale` does not apply": lambda: desc3d.register(points, merged, scale=True),
        "`radius` does not apply": lambda: desc3d.register(points, merged, radius=99),
        "no such file": lambda: desc3d.register(points, tmp_path / "absent.map"),
        "is flat": lambda: Map(flat),
        "at one place": lambda: Map(np.ones((99, 3))),
        "another coordinate system": lambda: Map([Cloud(points + 1e5, header=each) for each in zones]),
        "too small": lambda: Map(points, radius=1e-4),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    assert len(keyframes) == len(town[0])


def test_a_small_map_of_any_unit_needs_no_radius():
    piece = terrain(1)[np.linalg.norm(terrain(1)[:, :2] - 0.4, axis=1) < 0.9]
    motion = pose_of((20, -40, 70), (300, 0, 100))
    result = desc3d.register(move(1000 * piece, np.linalg.inv(motion)), Map(1000 * terrain(0)))
    assert result.success and error(result.transform, motion, 1000 * piece) < 5


def test_tum_and_kitti_poses_are_the_same(tmp_path):
    poses = np.array([pose_of((10 * n, 5, -20), (n, 2, 3)) for n in range(4)])
    np.savetxt(tmp_path / "kitti.txt", poses[:, :3].reshape(-1, 12))
    table = np.c_[1e9 + np.arange(4), poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_quat()]
    np.savetxt(tmp_path / "tum.txt", table, header="timestamp tx ty tz qx qy qz qw")
    assert np.allclose(read_poses(tmp_path / "tum.txt"), read_poses(tmp_path / "kitti.txt"))


def test_the_commands_make_a_map_locate_a_sweep_and_measure_loops(desc, town, merged, tmp_path):
    views = [*town[0], *town[1][:5:-1]]
    for number, (points, _) in enumerate(views):
        write_ply(tmp_path / "drive" / f"{number}.ply", points)
    np.savetxt(tmp_path / "drive" / "poses.txt", [pose[:3].ravel() for _, pose in views])
    points, pose = town[1][2]
    write_ply(tmp_path / "sweep.ply", points)
    assert f"{len(views)} keyframes" in desc("map", "drive", "--out", "drive.map").stderr
    assert desc("map", "drive", "--out", "drive.map").returncode == 2
    assert desc("map", "drive.map", "--out", "again.map").returncode == 0
    printed = json.loads(desc("register", "sweep.ply", "again.map", "--json").stdout)
    assert error(np.array(printed["transform"]), pose, points) < 0.3 and 2 in printed["keyframes"]

    merged.save(tmp_path / "site.map")
    assert desc("register", "sweep.ply", "site.map", "--out", "placed.las", "--report", "r.html").returncode == 0
    placed = desc3d.read(tmp_path / "placed.las")
    assert placed.header.crs and abs(placed.points - move(points, FAR @ pose)).max() < 0.5
    assert "the map" in (tmp_path / "r.html").read_text()
    assert "target of one scan" in desc("register", "site.map", "sweep.ply").stderr

    row = json.loads(desc("evaluate", "default", "--data", "drive", "--sample", 6, "--json").stdout)["all"]
    assert row["queries"] == 6 and row["false claims"] == 0 and row["recall"] in (None, 100)


def test_real_sweeps_are_located_in_a_real_map(outside_data):
    folder = outside_data / "data" / "sequences" / "nclt-2013-01-10"
    poses, clouds = read_poses(folder / "poses.txt"), [folder / f"cloud_bin_{n}.ply" for n in range(285)]
    area = Map(clouds[60:100:2], poses[60:100:2])
    for number in 140, 150:
        assert is_located(desc3d.register(clouds[number], area), (desc3d.read(clouds[number]).points, poses[number]))
    assert not desc3d.register(clouds[260], area).success
