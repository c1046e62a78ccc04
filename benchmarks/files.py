"""Reading and writing each format, beside PDAL, Open3D and the format's own library. It needs Linux.

    python benchmarks/files.py [--points 1e6 1e7] [--formats ply laz] [--folder /dev/shm]

A library's reading includes making float64 points and an array of each field, and its writing includes the flush to
disk, since ours do. PDAL's start-up is not counted. A peer that is not installed is left out, and so is one that took
four times as long as the fastest on the smaller cloud.
"""

import argparse
import ctypes
import os
import shutil
import subprocess
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import pye57
import pypcd4
import trimesh

import desc3d
from timing import finish, report

COLOUR = ("red", "green", "blue")
TEXT, MESHES = ("xyz", "csv", "pts"), ("obj", "off", "stl", "glb")
READ_ONLY = ("text.ply", "text.pcd", "lzf.pcd", "ptx", "bin")
FORMATS = ("ply", "pcd", "las", "laz", "e57", "npy", "npz", *TEXT, *MESHES, *READ_ONLY)
IN_PDAL = {"read": "ply pcd las laz e57 csv pts ptx obj", "write": "ply pcd las laz e57 csv xyz"}
PDAL_BINARY = {"ply": ["--writers.ply.storage_mode=little endian"], "pcd": ["--writers.pcd.compression=binary"]}
PATIENCE = 2.0  # seconds of repeats for each contender


def make_cloud(count, name):
    """Terrain in scan order, as float64 with every digit used. Plain tables have no fields, and meshes have faces."""
    rng, side = np.random.default_rng(0), round((count / (6 if name == "stl" else 1)) ** 0.5)
    ground = np.indices((side, side)).reshape(2, -1).T * (100 / side) + rng.normal(0, 0.003, (side**2, 2))
    points = np.c_[ground, np.sin(ground / 7).sum(1) + rng.normal(0, 0.003, side**2)].copy("C")
    if name in MESHES:
        corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
        return desc3d.Cloud(points, faces=(corners + np.array([[0, side, 1], [1, side, side + 1]])).reshape(-1, 3))
    colour = (
        {}
        if name in ("xyz", "csv", "npy", "text.ply", "ptx", "bin")
        else {own: rng.integers(256, size=side**2, dtype="u1") for own in COLOUR}
    )
    return desc3d.Cloud(points, fields=colour)


def size_of(cloud):
    return sum(own.nbytes for own in (cloud.points, cloud.faces, *cloud.fields.values()) if own is not None)


def rgb(cloud):
    return np.stack([cloud.fields[name] for name in COLOUR], 1) if cloud.fields else None


def write_sample(path, name, cloud):
    if name == "bin":
        np.c_[cloud.points, np.ones(len(cloud))].astype("f4").tofile(path)
    elif name == "lzf.pcd":
        write_pcd(path, cloud, pypcd4.Encoding.BINARY_COMPRESSED)
    elif name == "text.pcd":
        write_pcd(path, cloud, pypcd4.Encoding.ASCII)
    elif name in READ_ONLY:
        axes = "".join(f"property float {axis}\n" for axis in "xyz")
        ply = f"ply\nformat ascii 1.0\nelement vertex {len(cloud)}\n{axes}end_header"
        ptx = f"1\n{len(cloud)}\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"
        np.savetxt(
            path,
            cloud.points,
            "%.6f %.6f %.6f" + " 0.5" * (name == "ptx"),
            header=ptx if name == "ptx" else ply,
            comments="",
        )
    else:
        desc3d.write(path, cloud)


def read_las(path):
    data = laspy.read(path)
    return data.xyz, [np.array(data[name]) for name in list(data.point_format.dimension_names)[3:]]


def write_las(path, cloud):
    data = laspy.create(point_format=7)
    data.header.scales = [1e-4] * 3
    data.x, data.y, data.z = cloud.points.T
    data.red, data.green, data.blue = (cloud.fields[name] * np.uint16(257) for name in COLOUR)
    data.write(path)


def read_pcd(path):
    cloud = pypcd4.PointCloud.from_path(path)
    return cloud.numpy(("x", "y", "z")).astype(float), cloud.decode_rgb(cloud.pc_data["rgb"].copy())


def write_pcd(path, cloud, encoding=pypcd4.Encoding.BINARY):
    rows = np.c_[cloud.points.astype("f4"), pypcd4.PointCloud.encode_rgb(rgb(cloud))]
    pypcd4.PointCloud.from_xyzrgb_points(rows).save(path, encoding)


def read_e57(path):
    with pye57.E57(str(path)) as file:
        scan = file.read_scan_raw(0)
    return np.stack([scan[f"cartesian{axis}"] for axis in "XYZ"], 1), scan


def write_e57(path, cloud):
    columns = {f"cartesian{axis}": own for axis, own in zip("XYZ", cloud.points.T, strict=True)}
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(columns | {f"color{name.title()}": cloud.fields[name] for name in COLOUR})


def read_bin(path):
    rows = np.fromfile(path, "f4").reshape(-1, 4)
    return rows[:, :3].astype(float), rows[:, 3].copy()


def read_trimesh(path):
    shape = trimesh.load_scene(path, process=False).geometry.popitem()[1]
    return np.asarray(shape.vertices), np.asarray(getattr(shape, "faces", ()))


def write_trimesh(path, cloud):
    has_faces = cloud.faces is not None
    shape = (
        trimesh.Trimesh(cloud.points, cloud.faces, process=False)
        if has_faces
        else trimesh.PointCloud(cloud.points, rgb(cloud))
    )
    shape.export(path)


LIBRARIES = {
    **dict.fromkeys(("las", "laz"), ("laspy", read_las, write_las)),
    **dict.fromkeys(("ply", *MESHES), ("trimesh", read_trimesh, write_trimesh)),
    "pcd": ("pypcd4", read_pcd, write_pcd),
    "e57": ("pye57", read_e57, write_e57),
    "bin": ("NumPy", read_bin, None),
    "npy": ("NumPy", np.load, lambda path, cloud: np.save(path, cloud.points)),
    "npz": (
        "NumPy",
        lambda path: dict(np.load(path)),
        lambda path, cloud: np.savez(path, points=cloud.points, **cloud.fields),
    ),
    **{
        name: (
            "NumPy",
            partial(np.loadtxt, delimiter=mark, skiprows=1),
            lambda path, cloud, mark=mark: np.savetxt(path, cloud.points, delimiter=mark),
        )
        for name, mark in (("xyz", " "), ("csv", ","))
    },
}


def with_open3d(name, cloud):
    """Its objects are made beforehand. It has no CSV, so its XYZ stands in for that."""
    import open3d

    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    points = open3d.utility.Vector3dVector(cloud.points)
    if name in MESHES:
        mesh = open3d.geometry.TriangleMesh(points, open3d.utility.Vector3iVector(cloud.faces))
        mesh = mesh.compute_triangle_normals() if name == "stl" else mesh
        return open3d.io.read_triangle_mesh, lambda path, _: open3d.io.write_triangle_mesh(path, mesh)
    own = open3d.geometry.PointCloud(points)
    if cloud.fields:
        own.colors = open3d.utility.Vector3dVector(rgb(cloud) / 255)
    return open3d.io.read_point_cloud, lambda path, _: open3d.io.write_point_cloud(path, own)


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def timed_write(write, path, cloud):
    path.unlink(missing_ok=True)
    start = time.perf_counter()
    write(path, cloud)
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    return time.perf_counter() - start


def pdal(source, target=None, *options):
    arguments = [target, *options] if target else ["none", "--writer", "null"]
    subprocess.run(["pdal", "translate", source, *arguments], check=True, capture_output=True)


def contenders(name, cloud, folder):
    """For reading and for writing, each one's call that returns its seconds."""
    ours, theirs = folder / f"ours.{name}", folder / f"theirs.{name}"
    name = name.rpartition(".")[2]
    calls = {"desc3d": (desc3d.read, desc3d.write)}
    if name in LIBRARIES:
        calls[LIBRARIES[name][0]] = LIBRARIES[name][1:]
    found = {
        "read": {who: partial(timed, read, ours) for who, (read, _) in calls.items()},
        "write": {who: partial(timed_write, write, theirs, cloud) for who, (_, write) in calls.items()},
    }
    if find_spec("open3d") and name in ("ply", "pcd", *TEXT, *MESHES):
        read, write = with_open3d(name, cloud)
        if name == "csv":
            desc3d.write(folder / "ours.xyz", cloud)
        suffix = ".xyz" if name == "csv" else ours.suffix
        found["read"]["Open3D"] = partial(timed, read, ours.with_suffix(suffix))
        found["write"]["Open3D"] = partial(timed_write, write, theirs.with_suffix(suffix), cloud)
    if shutil.which("pdal"):
        source, tiny = folder / "source.las", folder / "tiny.las"
        desc3d.write(tiny, np.eye(3))
        if name in IN_PDAL["read"] and "lzf" not in ours.name:
            found["read"]["PDAL"] = lambda: timed(pdal, ours) - timed(pdal, tiny)
        if name in IN_PDAL["write"]:
            desc3d.write(source, cloud)
            options = ["--writer", "text"] if name in TEXT else PDAL_BINARY.get(name, [])
            found["write"]["PDAL"] = lambda: (
                timed_write(lambda path, _: pdal(source, path, *options), theirs, None) - timed(pdal, source)
            )
    return found


def least_times(calls):
    """They take turns, so that a busy moment hits them alike."""
    times = {who: [] for who in calls}
    for _ in range(9):
        for who, call in calls.items():
            if sum(times[who]) < PATIENCE:
                times[who].append(call())
    return {who: min(own) for who, own in times.items()}


def extra_memory(work):
    """The bytes by which the process grows at its peak, mapped files included."""

    def status(key):
        return 1024 * int(Path("/proc/self/status").read_text().split(key)[1].split()[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS:")
    work()
    return status("VmHWM:") - before


def measure(name, count, folder, outrun):
    cloud, path = make_cloud(count, name), folder / f"ours.{name}"
    write_sample(path, name, cloud)
    size = size_of(desc3d.read(path))
    peaks = {"read": extra_memory(lambda: desc3d.read(path)) / size}
    if name not in READ_ONLY:
        peaks["write"] = 1 + extra_memory(lambda: desc3d.write(path, cloud, replace=True)) / size_of(cloud)
    for action, calls in contenders(name, cloud, folder).items():
        if action not in peaks:
            continue
        times = least_times({who: call for who, call in calls.items() if (name, action, who) not in outrun})
        ours, what = times.pop("desc3d"), f"{name} {action}, {count / 1e6:g}M"
        is_text = name in TEXT or name.startswith("text")
        best = min(times, key=times.get)
        report(f"{what}: {ours:.3f} s; {best} {times[best]:.3f} s", times[best] / ours, "x", at_least=1)
        if is_text and "Open3D" in times:
            report(f"{what}: Open3D {times['Open3D']:.3f} s", times["Open3D"] / ours, "x", at_least=2)
        report(f"{what}: peak memory over the arrays", peaks[action], "x", under=3)
        slow = (who for who, own in times.items() if own > 4 * times[best] and not (is_text and who == "Open3D"))
        outrun.update((name, action, who) for who in slow)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", nargs="+", type=float, default=[1e6, 1e7])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--folder", help="where the files go; by default, the temporary folder")
    settings, outrun = parser.parse_args(), set()
    warnings.simplefilter("ignore", desc3d.LossWarning)
    for count in sorted(settings.points):
        for name in settings.formats:
            with TemporaryDirectory(dir=settings.folder) as folder:
                measure(name, count, Path(folder), outrun)
    finish()
