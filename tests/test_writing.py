"""What is written reads back whole, here and in other libraries, or its loss is announced."""

import warnings

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh

import desc3d
from desc3d import Cloud, InputError, LossWarning
from desc3d.files.fields import colour_bytes
from desc3d.files.merging import merge
from desc3d.geometry import make_pose, random_rotation
from sample_files import WRITABLE

POSE = make_pose(random_rotation(np.random.default_rng(1)), np.array([612345.678, 5432109.876, 321.0]))
UTM = 'PROJCS["WGS 84 / UTM zone 33N",GEOGCS["WGS 84"]]'


@pytest.fixture
def rich():
    rng, sphere = np.random.default_rng(0), trimesh.creation.icosphere(2)
    count = len(sphere.vertices)
    fields = {name: rng.integers(256, size=count, dtype=np.uint8) for name in ("red", "green", "blue")} | {
        "intensity": rng.integers(2**16, size=count, dtype=np.uint16),
        "classification": rng.integers(60, size=count, dtype=np.uint8),
        "gps_time": rng.uniform(3e8, 4e8, count),
        "wet": rng.random(count) < 0.5,
        "label": rng.choice(["wall", 'kerb, "old"', "#2"], count),
    }
    normals = np.array(sphere.vertices)
    return Cloud(30 * normals, "rich", 0, normals, np.array([1.0, 2, 3]), fields, np.array(sphere.faces)).moved(POSE)


def written(path, cloud):
    with warnings.catch_warnings(record=True, action="always") as caught:
        desc3d.write(path, cloud)
    assert all(each.category is LossWarning for each in caught)
    return desc3d.read(path), "".join(str(each.message).partition("will not hold")[2] for each in caught)


@pytest.mark.parametrize("suffix", WRITABLE)
def test_everything_is_either_kept_or_announced(tmp_path, rich, suffix):
    back, lost = written(tmp_path / f"a{suffix}", rich)
    back = back.subset(np.unique(rich.faces.ravel(), return_index=True)[1]) if suffix == ".stl" else back
    np.testing.assert_allclose(back.points, rich.points, 0, 1e-5)
    fields = back.fields | dict(zip(("red", "green", "blue"), colour_bytes(back.fields), strict=False))
    for name, column in rich.fields.items():
        assert (name in lost) != np.array_equal(fields.get(name), column), name
    assert ("normals" in lost) != (back.normals is not None and np.allclose(back.normals, rich.normals, atol=1e-6))
    assert ("sensor" in lost) != np.array_equal(back.viewpoint, rich.viewpoint)
    assert suffix == ".stl" or ("faces" in lost) != np.array_equal(back.faces, rich.faces)


def test_the_loss_is_announced_before_anything_is_written(tmp_path, rich):
    with warnings.catch_warnings(action="error"), pytest.raises(LossWarning, match="label, faces"):
        desc3d.write(tmp_path / "a.pcd", rich)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::desc3d.LossWarning")
def test_other_libraries_read_what_is_written(tmp_path, rich):
    colours = np.stack(colour_bytes(rich.fields), 1)
    for suffix in "ply", "pcd", "e57", "laz", "obj":
        desc3d.write(tmp_path / f"a.{suffix}", rich)
    for suffix in "ply", "obj":
        mesh = trimesh.load(tmp_path / f"a.{suffix}", process=False)
        np.testing.assert_allclose(mesh.triangles, rich.points[rich.faces], 0, 1e-8)
        np.testing.assert_array_equal(mesh.visual.vertex_colors[mesh.faces, :3], colours[rich.faces])
    packed = pypcd4.PointCloud.from_path(tmp_path / "a.pcd").pc_data["rgb"]
    np.testing.assert_array_equal(pypcd4.PointCloud.decode_rgb(packed.copy()), colours)
    with pytest.importorskip("pye57").E57(str(tmp_path / "a.e57")) as file:
        scan = file.read_scan(0, colors=True, ignore_missing_fields=True)
    np.testing.assert_allclose(scan["cartesianY"], rich.points[:, 1], 0, 1e-8)
    np.testing.assert_array_equal(scan["colorGreen"], colours[:, 1])
    las = laspy.read(tmp_path / "a.laz")
    np.testing.assert_array_equal(las.blue >> 8, colours[:, 2])
    np.testing.assert_array_equal(las.classification, rich.fields["classification"])


def las_file(path, points, layout, wkt):
    header = laspy.LasHeader(version="1.4" if layout > 5 else "1.2", point_format=layout)
    header.scales, header.offsets = [0.001] * 3, points.mean(0).round()
    header.vlrs += [laspy.vlrs.known.WktCoordinateSystemVlr(wkt), laspy.VLR("survey", 7, "notes", b"keep me")]
    header.add_extra_dim(laspy.ExtraBytesParams("deviation", np.int16))
    data, rng = laspy.LasData(header), np.random.default_rng(0)
    data.x, data.y, data.z = points.T
    for dimension in list(header.point_format.dimensions)[3:]:
        data[dimension.name] = rng.integers(min(dimension.max, 200) + 1, size=len(points))
    data.write(path)
    return laspy.read(path)


@pytest.mark.parametrize("layout", [0, 3, 6, 8])
def test_las_keeps_its_fields_and_millimetres_and_takes_the_targets_system(desc, tmp_path, room, layout):
    source = las_file(tmp_path / "source.las", room[0][::2], layout, 'LOCAL_CS["scanner"]')
    las_file(tmp_path / "target.laz", Cloud(room[1][::2]).moved(POSE).points, 6, UTM)
    result = desc("register", "source.las", "target.laz", "--out", "moved.laz", "--pose", "pose.txt")
    assert result.returncode == 0 and "will not hold" not in result.stderr
    moved = laspy.read("moved.laz")
    np.testing.assert_allclose(moved.xyz, Cloud(source.xyz).moved(np.loadtxt("pose.txt")).points, 0, 1e-4)
    assert np.abs(moved.xyz - Cloud(source.xyz).moved(POSE @ room[2]).points).max() < 0.05
    assert moved.point_format == source.point_format
    for name in list(source.point_format.dimension_names)[3:]:
        np.testing.assert_array_equal(moved[name], source[name], name)
    assert [each.string for each in moved.vlrs.get_by_id("LASF_Projection")] == [
        UTM
    ] and moved.header.global_encoding.wkt
    assert moved.vlrs.get_by_id("survey")[0].record_data == b"keep me"


def test_a_coordinate_system_follows_the_frame(tmp_path, room):
    las_file(tmp_path / "a.las", room[0][:50], 6, UTM)
    cloud = desc3d.read(tmp_path / "a.las")
    assert not written(tmp_path / "moved.las", cloud.moved(POSE))[0].header.crs
    assert written(tmp_path / "a.e57", cloud)[0].header.crs == cloud.header.crs
    assert "coordinate system" in written(tmp_path / "a.ply", cloud)[1]


def test_values_that_las_has_no_room_for_go_beside_its_own(tmp_path):
    fields = {"intensity": np.array([0, 0.25, 1], np.float32), "classification": np.array([-1, 2, 300])}
    back, lost = written(tmp_path / "a.las", Cloud(np.eye(3), fields=fields))
    assert not lost and back.fields["intensity"].tolist() == [0, 16384, 65535]
    for name, column in fields.items():
        np.testing.assert_array_equal(back.fields[f"raw_{name}"], column)


def test_a_write_replaces_nothing_unasked_and_never_an_input(tmp_path, monkeypatch):
    path = tmp_path / "a.ply"
    desc3d.write(path, np.eye(3))
    with pytest.raises(InputError, match="already exists"):
        desc3d.write(path, 2 * np.eye(3))
    with pytest.raises(InputError, match="is an input"):
        desc3d.write(path, desc3d.read(path).moved(POSE), replace=True)
    with pytest.raises(InputError, match="only triangles"):
        desc3d.write(tmp_path / "a.stl", np.eye(3))
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        desc3d.write(path, 2 * np.eye(3), replace=True)
    assert list(tmp_path.iterdir()) == [path] and desc3d.read(path).points.tolist() == np.eye(3).tolist()


@pytest.mark.filterwarnings("ignore::desc3d.LossWarning")
def test_merging_keeps_each_clouds_fields_on_one_scale(rich):
    deep = Cloud(np.eye(3), fields=dict.fromkeys(("red", "green", "blue"), np.array([1, 300, 65535], np.uint16)))
    merged = merge({2: deep, 5: rich})
    assert merged.fields["red"].tolist() == [1, 300, 65535, *(257 * rich.fields["red"].astype(int))]
    assert merged.fields["label"].tolist() == ["", "", "", *rich.fields["label"]]
    assert merged.fields["desc3d_scan"].tolist() == [2] * 3 + [5] * len(rich)
    np.testing.assert_array_equal(merged.points[merged.faces], rich.points[rich.faces])
    np.testing.assert_array_equal(merged.normals[3:], rich.normals)


@pytest.mark.parametrize(
    ("extent", "offset", "kind"), [(5, 0, "float"), (5, 500, "double"), (2000, 0, "float"), (4e5, 5e6, "double")]
)
def test_ply_is_float32_only_where_that_is_enough(tmp_path, extent, offset, kind):
    points = np.random.default_rng(0).random((2000, 3)) * extent + offset
    back, lost = written(tmp_path / "a.ply", points)
    assert f"property {kind} x".encode() in (tmp_path / "a.ply").read_bytes() and not lost
    np.testing.assert_allclose(back.points, points, 0, min(extent * 1e-6, 5e-4))


def test_deep_colours_and_intensities_that_do_not_fit_are_announced(tmp_path):
    values = np.array([0, 300, 65535], np.uint16)
    cloud = Cloud(np.eye(3), fields=dict.fromkeys(("red", "green", "blue", "intensity"), values))
    back, lost = written(tmp_path / "a.ply", cloud)
    assert "beyond 8 bits" in lost and back.fields["red"].tolist() == [0, 1, 255]
    back, lost = written(tmp_path / "a.pts", cloud)
    assert "intensity" in lost and back.fields["intensity"].tolist() == [-2048, -2029, 2047]


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".e57", ".npy", ".npz", ".csv"])
def test_fields_of_any_type_come_back_exactly(tmp_path, suffix):
    if suffix not in WRITABLE:
        pytest.skip(f"{suffix} files need a library that is not installed")
    for seed in range(5):
        rng, fields = np.random.default_rng(seed), {}
        count = int(rng.choice([1, 7, 70_000 if seed == 0 else 700]))
        for kind in map(np.dtype, ["i1", "u1", ">i2", "u2", "i4", "u4", "i8", "f2", "f4", ">f8", "?"]):
            top = min(np.iinfo(kind).max, 2**53) if kind.kind in "iu" else 9
            values = rng.integers(-top * (kind.kind != "u"), top, count) / (7 if kind.kind == "f" else 1)
            fields[f"of_{kind.name}"] = values.astype(kind)
        points = rng.random((count, 3)).astype("f4").astype("f8", order=rng.choice(["C", "F"]))
        back, lost = written(tmp_path / f"{seed}{suffix}", Cloud(points, fields=fields))
        np.testing.assert_allclose(back.points, points, 0, 1e-6 * (suffix == ".las"))
        assert not lost and all(np.array_equal(back.fields[name], own) for name, own in fields.items()), seed
