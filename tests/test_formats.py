"""Formats as plugins, and other libraries' objects as clouds."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import trimesh

import desc3d
from desc3d import Cloud, InputError, registry, testing
from desc3d.files import as_cloud, scans_in, usable
from desc3d.interfaces import Format

POINTS = np.random.default_rng(0).random((20, 3))


class Doubles(Format):
    suffixes = (".f8.raw",)

    def read(self, path):
        return Cloud(np.fromfile(path).reshape(-1, 3) if path.stat().st_size % 24 == 0 else np.empty((0, 3)))

    def write(self, path, cloud):
        cloud.points.tofile(path)


@pytest.fixture
def add(monkeypatch):
    monkeypatch.setattr(registry._catalogue(), "entries", registry.entries())
    return registry.add


def test_a_strangers_format_serves_every_command(add, desc, tmp_path, room):
    add("doubles", Doubles)
    testing.check("doubles")
    (tmp_path / "scans").mkdir()
    for name, points in zip("ab", room, strict=False):
        desc3d.write(tmp_path / "scans" / f"{name}.F8.raw", points[::2])
    assert len(scans_in(tmp_path / "scans")) == 2
    assert desc("register", "scans", "--out", "all.f8.raw").returncode == 0
    assert len(desc3d.read("all.f8.raw")) == len(room[0][::2]) + len(room[1][::2])


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"holds": ("normals",)}, "round trip: it `holds` normals"),
        ({"write": lambda _, path, cloud: cloud.points.astype("f4").astype("f8").tofile(path)}, "map coordinates"),
        ({"read": lambda _, path: Cloud(POINTS)}, "foreign file"),
    ],
)
def test_the_checks_catch_a_faulty_format(add, changes, finding):
    add("faulty", type("Faulty", (Doubles,), changes))
    with pytest.raises(AssertionError, match=finding):
        testing.check("faulty")


def test_a_disputed_suffix_and_a_missing_library_are_named(add, tmp_path):
    add("rival", type("Rival", (Doubles,), {"suffixes": (".ply",)}))
    add("needy", type("Needy", (Doubles,), {"suffixes": (), "requires": ("absent_library",)}))
    with pytest.raises(InputError, match="'ply' from desc3d and by 'rival'"):
        desc3d.write(tmp_path / "a.ply", POINTS)
    with pytest.raises(InputError, match=r"\.needy files need absent_library"):
        desc3d.write(tmp_path / "a.needy", POINTS)


WITHOUT_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys("laspy lazrs pye57 pypcd4 trimesh pyarrow pyproj".split()))
import desc3d, numpy as np
desc3d.write("a.ply", np.load("a.npy"))
assert [name for name in sys.modules if name.startswith("desc3d_plugins.formats.") and "._" not in name] == [
    "desc3d_plugins.formats.ply"
]
assert desc3d.register(np.load("a.npy"), "a.ply").success
assert len(list(desc3d.registry.loadable("format"))) == len(desc3d.registry.entries("format"))
"""


def test_no_formats_library_is_needed_until_its_file_is_met(tmp_path, room):
    np.save(tmp_path / "a.npy", room[0][::4])
    subprocess.run([sys.executable, "-c", WITHOUT_LIBRARIES], cwd=tmp_path, check=True)


def test_arrays_of_four_columns_and_of_named_fields_are_clouds():
    rows = np.c_[POINTS, np.arange(20)]
    named = np.rec.fromarrays(rows.T[::-1], names="Intensity,Z,Y,X")
    nested = np.rec.fromarrays([POINTS, rows[:, 3]], dtype=[("xyz", "f8", 3), ("intensity", "u2")])
    for given in rows, torch.from_numpy(rows), named, nested, named.reshape(4, 5):
        cloud = usable(as_cloud(given))
        assert np.array_equal(cloud.points, POINTS) and cloud.fields["intensity"].tolist() == list(range(20))
    assert not as_cloud(np.c_[POINTS, np.ones(20)]).fields
    with pytest.raises(InputError, match=r"the source.*no numbers for z"):
        as_cloud(named[["X", "Y"]], "the source")
    with pytest.raises(InputError, match=r"\(20, 5\)"):
        as_cloud(np.zeros((20, 5)))


def test_trimesh_objects_are_clouds():
    box = trimesh.creation.box()
    assert np.array_equal(as_cloud(box).faces, box.faces) and not as_cloud(box).fields
    painted = as_cloud(trimesh.PointCloud(POINTS, np.tile([9, 8, 7, 255], (20, 1))))
    assert np.array_equal(painted.points, POINTS) and painted.faces is None and set(painted.fields["blue"]) == {7}
    assert not as_cloud(trimesh.PointCloud(POINTS)).fields
    scene = trimesh.Scene()
    scene.add_geometry(box, transform=trimesh.transformations.translation_matrix([5, 0, 0]))
    assert as_cloud(scene).points[:, 0].min() == 4.5


def test_open3d_meshes_are_clouds():
    open3d = pytest.importorskip("open3d")
    box = open3d.geometry.TriangleMesh.create_box().paint_uniform_color([1, 0.5, 0])
    for mesh in box, open3d.t.geometry.TriangleMesh.from_legacy(box):
        cloud = as_cloud(mesh)
        np.testing.assert_array_equal(cloud.points[cloud.faces], np.asarray(box.vertices)[np.asarray(box.triangles)])
        assert set(cloud.fields["green"]) == {0.5}


FORKED = """
import os, signal, desc3d, numpy as np
points = np.random.default_rng(0).random((450_000, 3))
def round_trips():
    for name in f"{os.getpid()}.laz", f"{os.getpid()}.csv":
        desc3d.write(name, points)
        assert np.allclose(desc3d.read(name).points, points, atol=1e-6)
round_trips()
if not os.fork():
    signal.alarm(60)
    round_trips()
    import laspy
    os._exit(len(laspy.read(f"{os.getpid()}.laz", laz_backend=laspy.LazBackend.LazrsParallel)) != len(points))
assert os.wait()[1] == 0
"""


def test_files_on_several_threads_leave_the_process_safe_to_fork(tmp_path):
    subprocess.run([sys.executable, "-c", FORKED], cwd=tmp_path, check=True, env=os.environ | {"OMP_NUM_THREADS": "2"})
