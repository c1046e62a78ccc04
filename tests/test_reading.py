"""Every format reads as it was meant, however it was saved, or says what is wrong with it."""

import csv
import io
import struct
import tracemalloc
import zipfile
from dataclasses import replace

import laspy
import numpy as np
import pytest
import trimesh

import desc3d
from desc3d import Cloud, InputError
from desc3d.files import usable
from desc3d.geometry import pose_error

POINTS = [[500000.125, 4000000.5, -3.25], [500001.5, 4000002.75, 1.125], [500003.25, 4000001.375, 0.5]]
ROWS = "".join(f"{x},{y},{z}\n" for x, y, z in POINTS)
SPACED, EUROPEAN = ROWS.replace(",", " "), ROWS.replace(",", ";").replace(".", ",")
PLY = "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 3\nHEIGHT 1\nPOINTS 3\nDATA ascii\n"
PTX = "1\n3\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"


@pytest.fixture
def read(tmp_path):
    def run(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return desc3d.read(tmp_path / name)

    return run


def test_real_files_give_their_counts_and_bounds(outside_data):
    folder = outside_data / "data" / "formats"
    rows = list(csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) > 50
    for row in rows:
        cloud = desc3d.read(folder / row["file"])
        assert (len(cloud), len(cloud) + cloud.dropped) == (int(row["n_finite"]), int(row["n_all"])), row["file"]
        if len(cloud):
            bounds = [float(row[f"{end}_{axis}"]) for end in ("min", "max") for axis in "xyz"]
            found = np.append(cloud.points.min(0), cloud.points.max(0))
            # The table rounds text that is declared as float32. This library keeps its digits.
            assert np.all(abs(found - bounds) <= np.minimum(1e-7 * np.abs(bounds) + 1e-8, 1e-5)), row["file"]


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        SPACED,
        EUROPEAN,
        ROWS.replace(",", ", "),
        ROWS.replace(",", "\t"),
        ROWS.replace(",", "\t\t"),
        SPACED.replace(".", ","),
        ROWS.replace("\n", ",\r\n"),
        ROWS.replace("\n", "\r"),
        ROWS.replace("\n", "\n\n,,\n"),
        ROWS.rstrip(),
        '\ufeff"X","Y","Z"\n' + ROWS,
        "//X Y Z\n3\n" + SPACED,
        "# x y z\n" + SPACED.replace("\n", " # seen\n"),
        "Survey of 12 March 2024 at 9\n\nX [m]  Y [m]  Z [m]\n" + SPACED,
        "sep=;\nHall 3;;\nEasting (m);Northing (m);Elevation (m)\nm;m;m\n" + EUROPEAN,
        ("Stra\xdfe\n" + ROWS).encode("cp1252"),
        "".join(",".join(f'"{value}"'.replace(".", ",") for value in row) + "\n" for row in POINTS),
        "Id,z,NORTHING,x\n" + "".join(f"{n},{z},{y},{x}\n" for n, (x, y, z) in enumerate(POINTS)),
        "".join(f"P{n} {x} {y} {z}\n" for n, (x, y, z) in enumerate(POINTS)),
        "N,E,H\n" + "".join(f"{y},{x},{z}\n" for x, y, z in POINTS),
        "//Y X Z Scalar field two\n" + "".join(f"{y} {x} {z} 0.5\n" for x, y, z in POINTS),
        "timestamp,x_pos,y_pos,z_pos\n" + "".join(f"0.5,{row}\n" for row in ROWS.split()),
        "\tx\ty\tz\n" + "".join(f"{n}\t{x}\t{y}\t{z}\n" for n, (x, y, z) in enumerate(POINTS)),
        '"x" "y" "z"\n' + "".join(f'"{n + 1}" {x} {y} {z}\n' for n, (x, y, z) in enumerate(POINTS)),
        "0,1,2\n" + ROWS,
        "x,y,z,x (px)\n" + ROWS.replace("\n", ",7\n"),
        "x\ty\tnote\tz\n" + "".join(f"{x}\t{y}\t\t{z}\n" for x, y, z in POINTS),
        "Scan of the hall\n" + SPACED.replace("\n", " 0.5\n"),
        "x,y,z\n" + ROWS.replace("\n", "\nx,y,z\n", 1),
    ],
)
def test_text_reads_like_the_clean_file(read, text):
    cloud = read("scan.txt", text)
    assert cloud.points.tolist() == POINTS and not cloud.dropped


@pytest.mark.parametrize("separator", ",;\t")
def test_a_tables_other_columns_are_kept(read, separator):
    rows = [["x", "y", "z", "Intensity", "Label"], [1, 2, 3, 7, "wall"], [4, 5, 6, "", "kerb stone"]]
    fields = read("scan.csv", "".join(separator.join(map(str, row)) + "\n" for row in rows)).fields
    np.testing.assert_array_equal(fields["intensity"], [7, np.nan])
    assert fields["Label"].tolist() == ["wall", "kerb stone"]


def test_late_words_long_times_and_unit_colours_are_kept(read):
    fields = read("a.csv", "x,y,z,code,time\n" + "1,2,3,,1700000000123456789\n" * 1200 + "4,5,6,TREE,1\n").fields
    assert fields["code"][-1] == "TREE" and fields["time"][0].item() == 1700000000123456789
    assert read("a.xyzrgb", "1 2 3 1 0 0\n4 5 7 0 0.5 0\n").fields["green"].tolist() == [0, 0.5]
    coloured = (
        "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 2\nPOINTS 2\nDATA ascii\n"
        "1 2 3 2.3418052e-38\nnan nan nan nan\n"
    )
    assert [own.item() for own in read("a.pcd", coloured).fields.values()] == [255, 0, 0]


def test_normals_and_colours_without_a_header_are_recognised(read):
    cloud = read("scan.xyz", "1 2 3 200 10 0 0 0.6 0.8\n4 5 7 9 8 7 1 0 0\n")
    assert cloud.normals.tolist() == [[0, 0.6, 0.8], [1, 0, 0]] and cloud.fields["red"].tolist() == [200, 9]


@pytest.mark.parametrize("hole", ["nan,1.5,2.5\n", ",1.5,2.5\n", "1.5,inf,2.5\n", "n/a,1.5,2.5\n", "#DIV/0!,1.5,2.5\n"])
def test_holes_are_dropped_and_counted_wherever_they_are(read, hole):
    cloud = read("scan.csv", hole + ROWS + hole)
    assert cloud.points.tolist() == POINTS and cloud.dropped == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ply", PLY + SPACED),
        ("a.pcd", PCD + SPACED),
        ("a.pts", "3\n" + SPACED),
        ("a.ptx", PTX + SPACED),
        ("a.off", "OFF\n3 1 0\n" + SPACED + "3 0 1 2\n"),
        ("a.obj", "".join(f"v {line}\n" for line in SPACED.splitlines()) + "f 1 2 -1\n"),
    ],
)
def test_text_formats_keep_every_digit_however_they_were_saved(read, name, text):
    for saved in text, "\ufeff" + text.replace("\n", " \r\n"), text.replace("\n", "\n\n"), text.rstrip():
        assert read(name.upper(), saved).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", ROWS + "5.5,6.5", "line 4 has 2 values"),
        ("a.csv", "x,y,z\nabout 1.5,2.5,3.5\n" + ROWS, "line 2 has `about 1.5`"),
        ("a.csv", EUROPEAN + "1.234;2,5;3,5\n", "line 4 has `1.234`.*thousands"),
        ("a.csv", "x,y,z\n" + ROWS.replace(".", ","), "ambiguous.*3 columns.*6"),
        ("a.csv", "x,y,t\n" + ROWS, "ambiguous.*no z"),
        ("a.csv", "X,X ,y,z\n1,2,3,4\n", "several of its columns"),
        ("a.csv", "".join(f"{n},5.5,{n * n},7\n" for n in range(1, 9)), "ambiguous.*point numbers"),
        ("a.txt", ROWS.encode("utf-16"), "UTF-8"),
        ("a.csv", "time,u,v,w\n" + ROWS.replace("\n", ",7\n"), "ambiguous.*no x or y or z"),
        ("a.txt", "".join(f"{n * n} 5.5 {n}.5 7.5\n" for n in range(9)), "point numbers"),
        ("a.txt", "".join(f"{n // 3} {n % 3} 5.5 {n}.5 7.5\n" for n in range(9)), "point numbers"),
        ("a.csv", ",0,1,2\n" + "".join(f"{n},5.5,{n}.5,7.5\n" for n in range(9)), "point numbers"),
        ("a.ply", PLY.replace("vertex 3", "vertex 2") + SPACED, "more than its header"),
        ("a.bin", (np.random.default_rng(0).random((800, 3)) + np.arange(3) / 2).astype("<f4").tobytes(), "ambiguous"),
        ("a.csv", "x,y,z,i\nabout 1.5,2.5,3.5,7\n" + ROWS.replace("\n", ",7\n"), "line 2 has `about 1.5`"),
        ("a.txt", "Notes on the survey\n", "no row with three numbers"),
        ("a.pts", "4\n" + SPACED, "promises 4 points"),
        ("a.ptx", PTX + SPACED[:30], "truncated"),
        ("a.ply", PLY + SPACED.replace("\n", " 1\n"), "3 values in a row"),
        ("a.ply", PLY.replace("float z", "float w") + SPACED, "no numbers for z"),
        ("a.obj", "v 1 2 3\nf 1 2 3\n", "a face names a vertex"),
        ("a.stl", "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\n" + " " * 50, "endsolid"),
        (
            "a.bin",
            (np.random.default_rng(0).random((200, 6)) * [1, 1, 1, 255, 255, 255]).astype("<f4").tobytes(),
            "ambiguous",
        ),
        ("a.csv", "".join(f"#{n},5.5,{n}.5,7.5\n" for n in range(9)), "begin like comments"),
        ("a.rcp", "", "the formats are"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(read, name, text, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read(name, text)


@pytest.mark.parametrize("suffix", ["ply", "pcd", "las", "laz", "e57", "pts", "npy", "npz", "off", "stl", "glb"])
def test_a_truncated_file_is_refused(tmp_path, read, suffix):
    sphere = trimesh.creation.icosphere(3)
    faces = sphere.faces if suffix in ("ply", "off", "stl", "glb") else None
    desc3d.write(tmp_path / f"whole.{suffix}", Cloud(sphere.vertices, faces=faces))
    content = (tmp_path / f"whole.{suffix}").read_bytes()
    for share in 0.003, 0.3, 0.5, 0.9:
        with pytest.raises(InputError, match=f"cut.{suffix}: .*(truncated|not a)"):
            read(f"cut.{suffix}", content[: max(int(share * len(content)), 12)])


def npy_claiming(rows):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (rows, 3)})
    return file.getvalue() + bytes(240)


def las_claiming(compress, place, count):
    file, data = io.BytesIO(), laspy.create(file_version="1.2")
    data.x, data.y, data.z = np.eye(3)
    data.write(file, compress)
    return file.getvalue()[:place] + struct.pack("<I", count) + file.getvalue()[place + 4 :]


MANY = 300_000_000
LIARS = {
    "text.ply": PLY.replace("vertex 3", f"vertex {MANY}") + SPACED,
    "binary.ply": PLY.replace("vertex 3", f"vertex {MANY}").replace("ascii", "binary_big_endian") + SPACED,
    "list.ply": PLY.replace("end_", "element face 1\nproperty list uint int vertex_indices\nend_")
    + f"{SPACED}{MANY} 1",
    "binary.pcd": PCD.replace("POINTS 3", f"POINTS {MANY}").replace("ascii", "binary") + SPACED,
    "packed.pcd": PCD.replace("POINTS 3", f"POINTS {MANY}").replace("ascii", "binary_compressed").encode()
    + struct.pack("<III", 4, 12 * MANY, 0),
    "wide.pcd": PCD.replace("COUNT 1 1 1", f"COUNT 1 1 {MANY}") + SPACED,
    "a.off": f"OFF\n{MANY} 0 0\n{SPACED}",
    "a.ptx": PTX.replace("1\n3\n", f"1\n{MANY}\n") + SPACED,
    "a.stl": bytes(80) + struct.pack("<I", MANY) + bytes(100),
    "a.npy": npy_claiming(MANY),
    "a.las": las_claiming(False, 107, MANY),
    "a.laz": las_claiming(True, 107, MANY // 30),
    "few.laz": las_claiming(True, 107, 30),
    "records.las": las_claiming(False, 100, MANY),
}


@pytest.mark.parametrize("name", LIARS)
def test_a_header_that_claims_too_much_is_refused_in_little_memory(read, name):
    with pytest.raises(InputError):
        read(name, LIARS[name])  # so that its imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{name}: .*promises"):
            read(name, LIARS[name])
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_an_archive_says_which_array_holds_the_points(tmp_path):
    path, points = tmp_path / "a.npz", np.array(POINTS)
    for arrays in {"scan": points}, {"pcd": points, "color": points * 0}, dict(zip("XYZ", points.T, strict=True)):
        np.savez_compressed(path, **arrays)
        assert desc3d.read(path).points.tolist() == POINTS
    np.savez(path, one=points, other=points)
    with pytest.raises(InputError, match=r"ambiguous.*one, other"):
        desc3d.read(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("points.npy", npy_claiming(MANY))
    with pytest.raises(InputError, match=r"a\.npz: truncated"):
        desc3d.read(path)


def test_bare_floats_show_whether_they_have_rings(read):
    sweep = np.random.default_rng(0).normal(size=(400, 3)).cumsum(0)
    rows = np.c_[sweep, np.linspace(0, 1, 400), np.arange(400) % 32].astype("<f4")
    for name, width in ("kitti.bin", 4), ("nuscenes.pcd.bin", 5), ("renamed.bin", 5):
        cloud = read(name, rows[:, :width].tobytes())
        np.testing.assert_array_equal(np.c_[cloud.points, *cloud.fields.values()], rows[:, :width])


def test_a_binary_mesh_may_mix_its_polygons(read):
    header = PLY.replace("ascii", "binary_big_endian").replace("vertex 3", "vertex 4")
    header = header.replace("end_", "element face 2\nproperty list uchar int vertex_indices\nproperty uchar kind\nend_")
    body = (
        np.eye(4, 3, dtype=">f4").tobytes()
        + struct.pack(">B3iB", 3, 0, 1, 2, 9)
        + struct.pack(">B4iB", 4, 0, 1, 2, 3, 9)
    )
    assert read("a.ply", header.encode() + body).faces.tolist() == [[0, 1, 2], [0, 1, 2], [0, 2, 3]]


def test_each_scan_of_a_ptx_takes_its_own_pose(read):
    turned = PTX.replace("1 0 0 0\n0 1 0 0\n", "0 1 0 0\n-1 0 0 0\n").replace("0 0 0 1\n", "10 0 0 1\n")
    rows = "1 2 3 0.5\n0 0 0 0.5\n4 5 6 0.5\n"
    cloud = read("a.ptx", PTX + rows + turned + rows)
    assert cloud.points.tolist() == [[1, 2, 3], [4, 5, 6], [8, 1, 3], [5, 4, 6]] and cloud.dropped == 2


def test_empty_clouds_and_degrees_are_read_but_not_described(read, room):
    stated = {2112: b'GEOGCS["WGS 84"]\0'}
    terrain = room[0] * [1e-3, 1e-3, 10] + [-94.7, 31.0, 50]
    clouds = {
        "no points": read("empty.csv", "x,y,z\n"),
        "longitude": read("flat.csv", "lat,lon,alt\n31.1,-94.7,50\n31.2,-94.6,51\n"),
        "degrees": Cloud(terrain, "terrain.csv"),
        "degrees of": Cloud(room[0], "stated.las", header=replace(Cloud(terrain).header, crs=stated)),
    }
    for cause, cloud in clouds.items():
        for call in desc3d.describe, desc3d.detect, lambda cloud: desc3d.register(room[1], cloud):
            with pytest.raises(InputError, match=cause) as error:
                call(cloud)
            assert cloud.name in str(error.value)
    for metres in room[0] * 1e-3 + 20, room[0] * [1e-3, 1e-3, 10], room[0] + [30, 40, 0]:
        assert len(usable(Cloud(metres))) == len(metres)


@pytest.fixture
def steps():
    """A few boxes, with too few vertices to describe."""
    rng = np.random.default_rng(0)
    boxes = [trimesh.creation.box(rng.uniform(0.4, 2, 3)).apply_translation(rng.normal(0, 0.6, 3)) for _ in range(6)]
    mesh = trimesh.util.concatenate(boxes)
    return Cloud(np.array(mesh.vertices), faces=np.array(mesh.faces))


def test_a_mesh_is_sampled_evenly_when_it_is_described(steps):
    slab = trimesh.creation.box([1, 1, 3])
    points = usable(Cloud(np.array(slab.vertices), faces=np.array(slab.faces))).points
    assert np.allclose(abs(points / [0.5, 0.5, 1.5]).max(1), 1)
    assert np.mean(abs(points[:, 2]) > 1.5 - 1e-9) == pytest.approx(2 / 14, abs=0.002)
    features = desc3d.describe(steps, 500)
    assert len(np.unique(features.keypoints, axis=0)) == 500 and features.valid.mean() > 0.95
    gaps = np.linalg.norm(features.keypoints[:, None] - steps.points, axis=2)
    np.testing.assert_array_equal(features.indices, gaps.argmin(1))
    np.testing.assert_array_equal(desc3d.describe(steps, [3, 1]).keypoints, steps.points[[3, 1]])


def test_meshes_of_different_formats_align(tmp_path, steps, room):
    desc3d.write(tmp_path / "a.stl", steps)
    desc3d.write(tmp_path / "b.glb", replace(steps, faces=steps.faces[::-1]).moved(room[2]))
    result = desc3d.register(tmp_path / "a.stl", tmp_path / "b.glb")
    assert result.success and max(pose_error(result.transform, room[2], np.zeros(3))) < 0.2


@pytest.mark.parametrize(("name", "code"), [("int", "i"), ("uint", "I"), ("int64", "q"), ("ushort", "H")])
def test_uneven_lists_of_any_integer_have_its_declared_size(read, name, code):
    faces = f"element face 2\nproperty list {name} {name} vertex_indices\nend_"
    header = PLY.replace("ascii", "binary_little_endian").replace("end_", faces)
    body = np.eye(3, dtype="<f4").tobytes() + struct.pack(f"<9{code}", 3, 0, 1, 2, 4, 2, 1, 0, 1)
    assert read("a.ply", header.encode() + body).faces.tolist() == [[0, 1, 2], [2, 1, 0], [2, 0, 1]]
