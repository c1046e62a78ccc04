"""What is written opens rightly in PDAL, PCL and Open3D. Each test skips if its reader is not installed."""

import json
import shutil
import subprocess

import laspy
import numpy as np
import pyproj
import pytest
import trimesh

import desc3d
from desc3d import Cloud, LossWarning
from desc3d.geometry import make_pose
from sample_files import ORIGIN, OWN_KEYS, key_records, wkt_record, write_las

pytestmark = pytest.mark.filterwarnings("ignore::desc3d.LossWarning")
FAR = make_pose(None, ORIGIN)
COLOUR = ("red", "green", "blue")


def run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on the PATH")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def written(path, cloud):
    if path.suffix == ".e57":
        pytest.importorskip("pye57")
    desc3d.write(path, cloud)
    return path


@pytest.fixture
def mesh():
    """With the 16-bit colour and intensity of a LAS file."""
    rng, sphere = np.random.default_rng(0), trimesh.creation.icosphere(2)
    fields = {name: rng.integers(2**16, size=len(sphere.vertices), dtype=np.uint16) for name in (*COLOUR, "intensity")}
    return Cloud(3.0 * sphere.vertices, normals=np.array(sphere.vertices), fields=fields, faces=np.array(sphere.faces))


def colour_of(cloud):
    return np.stack([cloud.fields[name] >> 8 for name in COLOUR], 1)


@pytest.mark.parametrize("suffix", [".las", ".laz", ".e57", ".ply", ".pcd", ".pts", ".csv", ".xyz", ".obj"])
@pytest.mark.parametrize("pose", [np.eye(4), FAR], ids=["near", "far"])
def test_pdal_reads_points_and_colours(tmp_path, mesh, suffix, pose):
    cloud = Cloud(mesh.points, "a", 0, mesh.normals, np.ones(3), mesh.fields, mesh.faces).moved(pose)
    path = written(tmp_path / f"a{suffix}", cloud)
    # PDAL takes no comment for a header.
    header = ["--reader", "text", "--readers.text.skip=1", "--readers.text.header=X Y Z a b c Red Green Blue Intensity"]
    run("pdal", "translate", path, tmp_path / "b.txt", "--writers.text.precision=6", *header * (suffix == ".xyz"))
    rows = np.genfromtxt(tmp_path / "b.txt", delimiter=",", names=True, case_sensitive="lower")
    points = np.c_[rows["x"], rows["y"], rows["z"]]
    if suffix == ".obj":  # it numbers the vertices anew, and reads no colour
        assert np.linalg.norm(points[:, None] - cloud.points, axis=2).min(0).max() < 1e-5
        return
    np.testing.assert_allclose(points, cloud.points, 0, 1e-5)
    shift = 0 if suffix in (".ply", ".pts") else 8
    np.testing.assert_array_equal(np.stack([rows[name].astype(int) >> shift for name in COLOUR], 1), colour_of(cloud))
    assert np.corrcoef(rows["intensity"], cloud.fields["intensity"])[0, 1] > 0.9999


def test_pdal_finds_the_bounds_of_e57_and_las(tmp_path, mesh):
    cloud = Cloud(mesh.points, viewpoint=np.ones(3)).moved(FAR)
    for suffix in ".e57", ".laz":
        box = json.loads(run("pdal", "info", "--summary", written(tmp_path / f"a{suffix}", cloud)))["summary"]["bounds"]
        found = [[box[f"{end}{axis}"] for axis in "xyz"] for end in ("min", "max")]
        np.testing.assert_allclose(found, [cloud.points.min(0), cloud.points.max(0)], 0, 1e-3)


def system_by_pdal(path):
    return pyproj.CRS(json.loads(run("pdal", "info", "--metadata", path))["metadata"]["srs"]["compoundwkt"])


@pytest.mark.parametrize("layout", [3, 6])
@pytest.mark.parametrize(
    ("records", "target_layout"),
    [
        ([wkt_record("EPSG:26910+6360")], 6),
        (key_records({1024: 1, 3072: 32617}), 3),
        (key_records(OWN_KEYS), 3),
        (key_records(OWN_KEYS, padding=bytes(16)), 3),
    ],
    ids=["WKT", "EPSG keys", "own keys", "padded keys"],
)
def test_pdal_finds_the_targets_coordinate_system(tmp_path, mesh, layout, records, target_layout):
    feet = pyproj.CRS("EPSG:2992")
    copies = [
        laspy.VLR("PDAL", 4225, "", feet.to_json().encode()),
        laspy.VLR("liblas", 2112, "", feet.to_wkt().encode()),
    ]
    source = desc3d.read(write_las(tmp_path / "a.las", mesh.points, layout, [wkt_record(feet), *copies]))
    target = write_las(tmp_path / "b.las", mesh.points, target_layout, records)
    moved = written(tmp_path / "c.laz", source.moved(FAR, into=desc3d.read(target)))
    assert system_by_pdal(moved).equals(system_by_pdal(target))
    header = laspy.read(moved).header
    assert header.point_format.id < 6 or (header.global_encoding.wkt and not header.vlrs.get("GeoKeyDirectoryVlr"))


def test_pdal_finds_the_systems_of_real_files_again(outside_data, tmp_path):
    folder = outside_data / "data"
    for path in [folder / "formats" / "pdal_epsg_4326.las", *(folder / "faults").glob("[pgf]*.la?")]:
        assert system_by_pdal(written(tmp_path / path.name, desc3d.read(path))).equals(system_by_pdal(path)), path


@pytest.mark.parametrize(("suffix", "program"), [(".ply", "pcl_ply2pcd"), (".pcd", "pcl_convert_pcd_ascii_binary")])
def test_pcl_reads_points_normals_and_colours(tmp_path, mesh, suffix, program):
    cloud = Cloud(mesh.points, "a", 0, mesh.normals, np.ones(3), mesh.fields | {"time": 3e8 + mesh.points[:, 0]})
    path, out = written(tmp_path / f"a{suffix}", cloud), tmp_path / "b.pcd"
    run(program, *(["-format", 0, path, out] if suffix == ".ply" else [path, out, 0]))
    lines = out.read_text().splitlines()
    names, sizes = (next(line.split()[1:] for line in lines if line.startswith(key)) for key in ("FIELDS", "SIZE"))
    rows = dict(zip(names, np.loadtxt(lines[11:]).T, strict=True))
    assert {size for name, size in zip(names, sizes, strict=True) if name in ("x", "normal_x", "intensity")} == {"4"}
    np.testing.assert_allclose(np.c_[rows["x"], rows["y"], rows["z"]], cloud.points, 0, 1e-5)
    np.testing.assert_allclose(rows["normal_y"], cloud.normals[:, 1], 0, 1e-5)
    np.testing.assert_array_equal(rows["rgb"].astype(int)[:, None] >> [16, 8, 0] & 255, colour_of(cloud))
    np.testing.assert_array_equal(rows["intensity"], cloud.fields["intensity"])


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".pts", ".xyz"])
def test_open3d_reads_clouds(tmp_path, mesh, suffix):
    open3d = pytest.importorskip("open3d")
    cloud = open3d.io.read_point_cloud(written(tmp_path / f"a{suffix}", mesh))
    np.testing.assert_allclose(cloud.points, mesh.points, 0, 1e-6)
    if suffix != ".xyz":
        np.testing.assert_allclose(np.asarray(cloud.colors) * 255, colour_of(mesh), 0, 1e-3)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".off", ".stl", ".glb"])
@pytest.mark.parametrize("reader", ["open3d", "trimesh"])
def test_meshes_open_elsewhere(tmp_path, mesh, suffix, reader):
    mesh = mesh.moved(FAR if reader == "trimesh" else np.eye(4))
    path = written(tmp_path / f"a{suffix}", mesh)
    if reader == "open3d":
        back = pytest.importorskip("open3d").io.read_triangle_mesh(path)
        corners = np.asarray(back.vertices)[np.asarray(back.triangles)]
    else:
        corners = trimesh.load_mesh(path, process=False).triangles
    np.testing.assert_allclose(corners, mesh.points[mesh.faces], 0, 1e-6)


def test_a_pcd_that_needs_doubles_is_warned_of_and_opens_in_open3d_as_advised(tmp_path, mesh):
    far = Cloud(mesh.points).moved(FAR)
    with pytest.warns(LossWarning, match="Open3D.*zeros"):
        desc3d.write(tmp_path / "a.pcd", far)
    back = pytest.importorskip("open3d").t.io.read_point_cloud(tmp_path / "a.pcd")
    np.testing.assert_array_equal(back.point.positions.numpy(), far.points)


def test_numpy_reads_its_own(tmp_path, mesh):
    cloud = Cloud(mesh.points, fields={"Höhe über": mesh.points[:, 0], "高": np.full(len(mesh), "wall")})
    rows, archive = (np.load(written(tmp_path / f"a{suffix}", cloud)) for suffix in (".npy", ".npz"))
    assert np.array_equal(rows["z"], mesh.points[:, 2]) and np.array_equal(archive["points"], mesh.points)
    assert set(rows["高"]) == set(archive["高"]) == {"wall"}
