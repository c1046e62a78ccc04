"""What a file states is used: units, coordinate systems, flags and limits."""

import json
import struct
from contextlib import closing

import laspy
import numpy as np
import pyproj
import pytest

import desc3d
from desc3d import Cloud, InputError, LossWarning
from desc3d.files import usable
from desc3d.geometry import move
from sample_files import ORIGIN, OWN_KEYS, US_FOOT, key_records, wkt_record, write_las

POINTS = np.random.default_rng(0).random((50, 3)) * 10 + ORIGIN


@pytest.mark.parametrize(
    ("records", "across", "up"),
    [
        ([], None, None),
        ([wkt_record("EPSG:26910")], 1, 1),
        ([wkt_record("EPSG:26910+6360")], 1, US_FOOT),
        ([wkt_record("EPSG:2992+5703")], 0.3048, 1),
        ([wkt_record("EPSG:2227")], US_FOOT, US_FOOT),
        ([wkt_record("EPSG:4326")], None, None),
        ([laspy.VLR("PDAL", 4225, "", pyproj.CRS("EPSG:2992").to_json().encode())], 0.3048, 0.3048),
        (key_records({1024: 1, 3072: 2227}), US_FOOT, US_FOOT),
        (key_records({1024: 1, 3072: 26910, 4096: 5703, 4099: 9003}), 1, US_FOOT),
        (key_records({1024: 1, 3072: 26910, 4096: 6360}), 1, US_FOOT),
        (key_records(OWN_KEYS), 0.3048, 0.3048),
        (key_records({1024: 1, 3072: 32767, 3076: 32767, 3077: 0.5}), 0.5, 0.5),
    ],
)
def test_units_are_read_and_survive_writing(tmp_path, records, across, up):
    cloud = desc3d.read(write_las(tmp_path / "a.las", POINTS, 3, records))
    desc3d.write(tmp_path / "b.laz", cloud)
    modern = desc3d.read(write_las(tmp_path / "c.las", POINTS, 6))
    desc3d.write(tmp_path / "d.las", modern.moved(np.eye(4), into=cloud))
    for each in cloud, desc3d.read(tmp_path / "b.laz"), desc3d.read(tmp_path / "d.las"):
        assert each.header.unit == (across and pytest.approx(across, rel=1e-9))
        assert each.header.height_scale == pytest.approx(up / across if up else 1, rel=1e-9)
        np.testing.assert_allclose(each.points, POINTS, 0, 1e-4)


UNITS = {"EPSG:26910": [1, 1, 1], "EPSG:26910+6360": [1, 1, US_FOOT], "EPSG:2992+5703": [0.3048, 0.3048, 1]}


def survey(path, points, code):
    return write_las(path, (points + ORIGIN) / UNITS[code], 6, [wkt_record(code)])


@pytest.mark.parametrize(
    ("ours", "theirs", "unit"), [("EPSG:26910+6360", "EPSG:26910", "metre"), ("EPSG:26910", "EPSG:2992+5703", "foot")]
)
def test_a_pair_in_different_units_aligns(desc, tmp_path, room, ours, theirs, unit):
    survey(tmp_path / "a.laz", room[0][::2], ours), survey(tmp_path / "b.laz", room[1][::2], theirs)
    done = desc("register", "a.laz", "b.laz", "--out", "c.laz", "--pose", "p.txt", "--json", "--report", "r.html")
    assert done.returncode == 0 and json.loads(done.stdout)["unit"] == unit and f"Unit: {unit}" in done.stderr
    right, moved = move(room[0][::2], room[2]) + ORIGIN, laspy.read("c.laz")
    assert moved.header.parse_crs().equals(laspy.read("b.laz").header.parse_crs())
    for found in moved.xyz, move(laspy.read("a.laz").xyz, np.loadtxt("p.txt")):
        assert abs(found * UNITS[theirs] - right).max() < 0.05
    assert f"length is the {unit}" in (tmp_path / "r.html").read_text()


def test_many_scans_in_different_units_merge_in_the_references(tmp_path, tour):
    codes = ["EPSG:2992+5703", "EPSG:26910", "EPSG:26910+6360"]
    files = [survey(tmp_path / f"{n}.las", tour[0][n][::2], code) for n, code in enumerate(codes)]
    result = desc3d.register_many(files)
    assert result.success and result.unit == "foot"
    right = [move(tour[0][n][::2], np.linalg.inv(tour[1][0]) @ tour[1][n]) + ORIGIN for n in range(3)]
    assert abs(result.merged().points * UNITS[codes[0]] - np.concatenate(right)).max() < 0.1
    desc3d.report(tmp_path / "a.html", result)


def test_normals_are_only_rotated_between_units(tmp_path):
    feet, metres = (
        desc3d.read(survey(tmp_path / f"{n}.las", POINTS, code)) for n, code in enumerate(list(UNITS)[:0:-1])
    )
    cloud = Cloud(feet.points, normals=np.tile([0.6, 0, 0.8], (50, 1)), header=feet.header)
    pose = np.diag([*np.divide(*list(UNITS.values())[:0:-1]), 1])
    np.testing.assert_allclose(cloud.moved(pose, into=metres).normals, cloud.normals)


def test_heights_in_feet_are_described_as_in_metres(tmp_path, room):
    files = [survey(tmp_path / f"{n}.las", room[0][::2], code) for n, code in enumerate(list(UNITS)[:2])]
    metres, feet = (desc3d.describe(file, np.arange(0, 5000, 100), radius=0.5) for file in files)
    assert np.median(np.linalg.norm(metres.descriptors - feet.descriptors, axis=1)) < 0.1
    np.testing.assert_allclose(feet.keypoints, desc3d.read(files[1]).points[feet.indices], 0, 1e-8)


def test_e57_is_in_metres_unless_its_system_says_otherwise(tmp_path):
    pytest.importorskip("pye57")
    (tmp_path / "a.csv").write_text("x (mm),y (mm),z (mm)\n1000,2000,3500\n")
    desc3d.write(tmp_path / "a.e57", table := desc3d.read(tmp_path / "a.csv"))
    back = desc3d.read(tmp_path / "a.e57")
    assert back.points.tolist() == [[1, 2, 3.5]] and back.header.unit == 1
    with pytest.warns(LossWarning, match=r"the unit \(millimetre\)"):
        desc3d.write(tmp_path / "a.ply", table)
    desc3d.write(
        tmp_path / "b.e57", desc3d.read(write_las(tmp_path / "b.las", POINTS, 0, key_records({1024: 1, 3072: 2992})))
    )
    back = desc3d.read(tmp_path / "b.e57")
    assert back.header.unit == 0.3048 and np.allclose(back.points, POINTS, 0, 1e-4)


@pytest.mark.parametrize("source", ["heights-in-feet.laz", "feet-projjson.laz"])
def test_the_survey_in_feet_lands_on_itself_in_metres(outside_data, tmp_path, source):
    ours, theirs = (desc3d.read(outside_data / "data" / "faults" / name) for name in (source, "metres.laz"))
    result = desc3d.register(ours, theirs)
    desc3d.write(tmp_path / "a.laz", ours.moved(result.transform, into=theirs))
    moved = laspy.read(tmp_path / "a.laz")
    right = pyproj.Transformer.from_crs(
        laspy.read(ours.name).header.parse_crs().sub_crs_list[0], "EPSG:26910"
    ).transform(*ours.points.T[:2])
    assert result.success and result.unit == "metre" and not moved.vlrs.get_by_id("PDAL")
    assert abs(moved.xyz - np.c_[*right, ours.points[:, 2] * 0.3048]).max() < 0.5


@pytest.mark.parametrize("flag", [{"withheld": 1}, {"classification": 7}, {"classification": 18}])
@pytest.mark.parametrize("layout", [1, 6])
def test_flagged_points_are_kept_but_not_used(tmp_path, flag, layout):
    ((name, value),) = flag.items()
    cloud = desc3d.read(write_las(tmp_path / "a.las", POINTS, layout, **{name: [value, 0]}))
    assert len(cloud) == 50 and np.array_equal(usable(cloud).points, cloud.points[1::2])
    features = desc3d.describe(cloud, 10, radius=5)
    assert np.all(features.indices % 2 == 1) and np.array_equal(features.keypoints, cloud.points[features.indices])
    desc3d.write(tmp_path / "b.las", cloud)
    assert np.array(laspy.read(tmp_path / "b.las")[name]).tolist() == [value, 0] * 25
    with pytest.raises(InputError, match="withheld or as noise"):
        usable(cloud.subset(np.arange(0, 50, 2)))


def test_a_class_7_of_ones_own_is_no_noise():
    assert len(usable(Cloud(POINTS, fields={"classification": np.full(50, 7)}))) == 50


def test_flagged_points_do_not_decide_the_pose(tmp_path, room):
    decoy = room[1] + [0, 0, 9]
    points, flags = np.vstack([room[0][::3], decoy]), np.repeat([0, 1], [len(room[0][::3]), len(decoy)])
    result = desc3d.register(write_las(tmp_path / "a.las", points, withheld=flags), room[1][::2])
    assert result.success and np.allclose(result.transform, room[2], atol=0.05)


def test_keys_of_ones_own_get_a_point_format_that_allows_them(tmp_path):
    fields = {"classification": [2, 64], "scan_angle": 5000}
    source = desc3d.read(write_las(tmp_path / "a.las", POINTS, 6, **fields))
    target = desc3d.read(write_las(tmp_path / "b.las", POINTS, 3, key_records(OWN_KEYS)))
    with pytest.warns(LossWarning, match="point format 1, whose classification"):
        desc3d.write(tmp_path / "c.las", source.moved(np.eye(4), into=target))
    back = laspy.read(tmp_path / "c.las")
    assert back.raw_classification_[:2].tolist() == [2, 64] and np.array(back.classification)[:2].tolist() == [2, 0]
    assert set(back.scan_angle_rank) == {30} and not back.header.global_encoding.wkt


def test_an_old_or_damaged_compressor_is_an_input_error(tmp_path):
    content = bytearray(write_las(tmp_path / "a.laz", POINTS, 3).read_bytes())
    start = content.index(b"laszip encoded") + 52
    for place, value, cause in (0, 1, "LASzip 1"), (0, 0, "damaged"), (12, 0, "damaged|holds"), (36, 9, "damaged"):
        (tmp_path / "b.laz").write_bytes(
            content[: start + place] + struct.pack("<H", value) + content[start + place + 2 :]
        )
        with pytest.raises(InputError, match=cause):
            desc3d.read(tmp_path / "b.laz")


def test_the_files_that_were_misread(outside_data):
    folder = outside_data / "data" / "faults"
    with pytest.raises(InputError, match="LASzip 1"):
        desc3d.read(folder / "old-compressor.laz")
    assert np.ptp(desc3d.read(folder / "quantised.glb").points) == 1
    assert desc3d.read(folder / "fan.glb").faces.tolist() == [[0, 1, 2], [0, 2, 3]]
    pytest.importorskip("pye57")
    assert desc3d.read(folder / "colour-12-bit.e57").fields["red"].max() > 65000


@pytest.mark.parametrize(
    ("values", "limits", "expected"),
    [
        (np.array([0, 2048, 4095], np.uint16), (0, 4095), [0, 32776, 65535]),
        (np.array([0, 16, 31], np.uint8), (0, 31), [0, 132, 255]),
        (np.array([0, 0.2, 1], np.float32), (0.0, 1.0), [0, 51, 255]),
        (np.array([0, 200, 255], np.uint16), (0, 255), [0, 200, 255]),
        (np.array([0, 9, 300], np.uint16), (0, 0), [0, 9, 300]),
    ],
)
def test_e57_colours_are_scaled_by_their_limits(tmp_path, values, limits, expected):
    libe57 = pytest.importorskip("pye57").libe57
    from desc3d_plugins.formats.e57 import records, writing

    colours = dict.fromkeys(("colorRed", "colorGreen", "colorBlue"), values)
    columns = {f"cartesian{axis}": np.arange(3.0) for axis in "XYZ"} | colours
    stated = {f"{name}{end}": own for name in colours for end, own in zip(("Minimum", "Maximum"), limits, strict=True)}
    with closing(libe57.ImageFile(str(tmp_path / "a.e57"), "w")) as image:
        prototype = writing._structure(image, {name: writing._node(image, own) for name, own in columns.items()})
        vector = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
        writing._root(image, "")["data3D"].append(writing._structure(image, {"colorLimits": stated, "points": vector}))
        chunks, bound = records.buffers(image, {name: own.dtype for name, own in columns.items()})
        for name, own in columns.items():
            chunks[name][:3] = own
        with closing(vector.writer(bound)) as writer:
            writer.write(3)
    assert desc3d.read(tmp_path / "a.e57").fields["green"].tolist() == expected


def glb(path, values, component, mode=4, node=(), **accessor):
    body = values.tobytes()
    layout = {
        "nodes": [{"mesh": 0, **dict(node)}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": mode}]}],
        "buffers": [{"byteLength": len(body)}],
        "bufferViews": [{"buffer": 0, "byteLength": len(body), "byteStride": values.strides[0]}],
        "accessors": [{"bufferView": 0, "count": len(values), "type": "VEC3", "componentType": component, **accessor}],
    }
    text = json.dumps(layout).encode()
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(body), b"BIN") + body
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return desc3d.read(path)


def test_glb_positions_may_be_quantised_and_triangles_strips_or_fans(tmp_path):
    path, square = tmp_path / "a.glb", np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 0, 0]])
    for component, kind in {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2"}.items():
        values, top = (square * np.iinfo(kind).max).astype(kind), np.iinfo(kind).max
        assert np.array_equal(glb(path, values, component, normalized=True).points, square[:, :3])
        np.testing.assert_allclose(
            glb(path, values, component, node={"scale": [2 / top] * 3}).points, 2 * square[:, :3]
        )
    assert glb(path, square.astype("<f4"), 5126, 5).faces.tolist() == [[0, 1, 2], [1, 3, 2]]
    assert glb(path, square.astype("<f4"), 5126, 6).faces.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_a_pcds_grid_and_orientation_are_announced_and_its_colour_is_pcls(tmp_path):
    head = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F {}\nWIDTH 2\nHEIGHT 2\n"
    head += "VIEWPOINT 1 2 3 0 1 0 0\nPOINTS 4\nDATA ascii\n"
    for kind, value, colour in (
        ("F", "4.2108e+06", [128, 128, 224]),
        ("U", "4294901761", [255, 0, 1]),
        ("I", "-65535", [255, 0, 1]),
    ):
        (tmp_path / "a.pcd").write_text(head.format(kind) + f"1 2 3 {value}\n" * 4)
        cloud = desc3d.read(tmp_path / "a.pcd")
        assert [own[0] for own in cloud.fields.values()] == colour
    with pytest.warns(LossWarning, match="grid of rows and columns, the sensor's orientation"):
        desc3d.write(tmp_path / "b.pcd", cloud)
