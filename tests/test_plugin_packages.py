"""Scaffolded and example packages, installed with pip as a stranger would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import DESC, write_ply
from desc3d import registry

EXAMPLES = Path(__file__).parents[1] / "examples"
EXAMPLE_PACKAGES = "desc3d-spin", "desc3d-gicp", "desc3d-pytorch3d"


def pip_install(site, packages):
    """Returns a runner of commands that see the packages."""
    pip = (
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-cache-dir",
        "--target",
        site,
    )
    subprocess.run([*pip, *packages], check=True)
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])

    def run(*command):
        done = subprocess.run(
            command, env=os.environ | {"PYTHONPATH": path}, cwd=site.parent, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_new_package_of_each_kind_installs_and_passes_its_test(desc, tmp_path, room):
    write_ply(tmp_path / "a.ply", room[0][::4])
    packages = [
        tmp_path / desc("plugins", "new", f"my-{kind}", "--kind", kind).stdout.strip() for kind in registry.KINDS
    ]
    run = pip_install(tmp_path / "site", packages)
    assert f"{len(packages)} passed" in run(sys.executable, "-m", "pytest", *packages)
    assert len((tmp_path / "desc3d-my-encoder/desc3d_my_encoder/encoder.py").read_text().splitlines()) < 40
    hybrid = "my-encoder+my-head+my-orienter+my-decoder+my-loss+my-detector+my-solver+my-refiner+my-verifier"
    run(DESC, "compose", hybrid, "--train", "--data", "my-dataset", "--steps", "1", "--batch", "4")
    run(sys.executable, "-c", "import desc3d; desc3d.write('a.my-format', desc3d.read('a.ply'))")
    assert len(run(DESC, "register", "a.my-format", "a.ply").splitlines()) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["s2cnn", "--kind", "encoder"], "taken by desc3d"),
        (["plugins", "--kind", "encoder"], "taken by desc3d"),
        (["../up", "--kind", "encoder"], "lower-case letters"),
        (["a", "--kind", "encodr"], "Did you mean encoder"),
        (["mine", "--kind", "loss"], "already exists"),
    ],
)
def test_a_package_is_not_written_where_it_would_clash(desc, tmp_path, arguments, message):
    (tmp_path / "desc3d-mine").mkdir()
    result = desc("plugins", "new", *arguments)
    assert result.returncode == 2 and message in result.stderr
    assert list(tmp_path.rglob("*")) == [tmp_path / "desc3d-mine"]


USE = """
import desc3d
assert desc3d.registry.get("representation", "spin").__module__ == "desc3d_spin.spin"
assert desc3d.compose("spin+l2net+circle").plan.name == "normal+spin+l2net+softview+embedding+circle"
desc3d.train("spec.yaml", "mine.safetensors", ".", steps=1, batch=4)
assert desc3d.describe("a.ply", 5, "mine.safetensors").descriptors.shape == (5, 32)
assert desc3d.register("a.ply", "b.ply", "spin-small").success
"""


def test_the_example_packages(desc, tmp_path, room):
    packages = [shutil.copytree(EXAMPLES / name, tmp_path / name) for name in EXAMPLE_PACKAGES]
    run = pip_install(tmp_path / "site", packages)
    run(sys.executable, "-m", "pytest", *packages)
    assert len((tmp_path / "desc3d-gicp/desc3d_gicp/refiner.py").read_text().splitlines()) < 40
    write_ply(tmp_path / "a.ply", room[0]), write_ply(tmp_path / "b.ply", room[1])
    (tmp_path / "spec.yaml").write_text("stages: [spin: {side: 8}, mlp]\nlosses: {circle: {scale: 5}}")
    run(sys.executable, "-c", USE)
    without = desc("describe", "a.ply", "--pipeline", "mine.safetensors")
    assert without.returncode == 2 and "install desc3d-spin" in without.stderr
