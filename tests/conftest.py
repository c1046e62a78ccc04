import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from desc3d.cli import main
from desc3d.datasets import open_dataset
from desc3d_plugins.datasets.simulated.depth_camera import Waves, fragment, look_at
from desc3d_plugins.datasets.simulated.rooms import Room

gc.set_threshold(300_000)  # torch and numba bring a million objects that never die
DESC = str(Path(sys.executable).with_name("desc"))


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def outside_data():
    folder = os.environ.get("DESC3D_TEST_DATA")
    if not folder:
        pytest.skip("DESC3D_TEST_DATA does not name the folder of real scans and reference outputs")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def reference(outside_data):
    return lambda name: np.load(outside_data / "reference" / f"{name}.npz")


@pytest.fixture(scope="session")
def room():
    """Two simulated scans that training never sees, and the pose that moves the first onto the second."""
    scene = open_dataset(None)[19]
    (pair,) = scene.pairs
    return scene.cloud(pair.source).points, scene.cloud(pair.target).points, pair.pose


@pytest.fixture(scope="session")
def tour():
    """Five scans from a camera that turns round in a room, each in its own frame, and the poses into the room's."""
    rng = np.random.default_rng(5)
    room, crumple = Room(rng), Waves(rng, 0.15, 0.9)
    sights = (np.array([2 * np.cos(angle), 2 * np.sin(angle), 0.6]) for angle in 0.4 * np.arange(5))
    poses = [look_at(np.array([0, 0, 1.5]) + rng.normal(0, 0.15, 3), sight) for sight in sights]
    return [fragment(room.solids, crumple, pose, rng) for pose in poses], poses


@pytest.fixture
def desc(tmp_path, monkeypatch, capsys):
    """Runs the command's entry point in an empty folder. An exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["desc", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return run


def write_ply(path, points):
    properties = "".join(f"property double {axis}\n" for axis in "xyz")
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n{properties}end_header\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.encode() + np.asarray(points, "<f8").tobytes())
    return path


def write_scene(folder, clouds, poses):
    """The 3DMatch layout. `poses` maps (i, j) to the pose that moves j onto i."""
    for number, points in enumerate(clouds):
        write_ply(folder / f"cloud_bin_{number}.ply", points)
    with (folder / "gt.log").open("w") as log:
        for (i, j), pose in poses.items():
            np.savetxt(log, pose, header=f"{i} {j} {len(clouds)}", comments="")
    return folder
