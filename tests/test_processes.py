"""Two real processes under torchrun train one model, and share a folder."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import desc3d
from conftest import write_ply, write_scene
from desc3d.pipelines.modelfile import read_tensors

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
SPECS = {
    "autoencoder": {"stages": [{"spherical": {"bandwidth": 4}}, "s2cnn", {"folding": {"points": 16}}]},
    "cameras": {"stages": [{"renders": {"cameras": 2, "side": 8}}, "l2net", "softview"]},
    "adversarial": {
        "stages": ["sdv", "conv3d", "saliency", "distillation", "topnet"],
        "losses": {"wgan": {"points": 32}},
    },
    "judged": {"stages": ["cylinder", "circular"], "solver": "cascade"},
}
WORKER = """
import atexit, json, os, sys
from pathlib import Path
import desc3d
from desc3d.training import loop

loop._VALIDATION_BATCHES, loop._FEWEST_VERIFIER_PAIRS, seen, take_steps = 2, 2, {}, loop._take_steps

@atexit.register
def leave_no_thread_of_the_group():
    if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        os._exit(3)

def watched(learner, optimiser, run, training, *rest):
    take_steps(learner, optimiser, run, training, *rest)
    seen[name] = [learner.fingerprint(), training.batch(0).keypoints.sum().item()]

loop._take_steps = watched
for name, spec in json.loads(sys.argv[1]).items():
    settings = {"steps": 2, "batch": 2, "points": 32, "sources": 1, "solver_pairs": 1}
    model = desc3d.train(spec, f"{name}.safetensors", "room", radius=0.5, **settings)
    seen[name] += [model.fingerprint(), model.registration_fingerprint()]
seen["report"] = repr(desc3d.evaluate("default", "room", keypoints=200, cache=f"cache{os.environ['RANK']}").scenes)
seen["shapes"] = desc3d.evaluate_keypoints("random", "shapes", "rotation", sample=3)
Path(f"seen{os.environ['RANK']}.json").write_text(json.dumps(seen))
"""


@pytest.fixture
def scene(tmp_path, tour):
    clouds, poses = tour
    pairs = {(i, i + 1): np.linalg.inv(poses[i]) @ poses[i + 1] for i in range(3)}
    return write_scene(tmp_path / "room", [points[::4] for points in clouds[:4]], pairs)


def test_every_kind_of_pipeline_ends_the_same_on_each_rank(tmp_path, scene):
    (tmp_path / "worker.py").write_text(WORKER)
    subprocess.run([*TORCHRUN, "worker.py", json.dumps(SPECS)], cwd=tmp_path, check=True)
    first, second = (json.loads((tmp_path / f"seen{rank}.json").read_text()) for rank in (0, 1))
    assert sorted(path.stem for path in tmp_path.glob("*.safetensors")) == sorted(SPECS)
    for name in SPECS:
        (weights, batch, *returned), (their_weights, their_batch, *theirs) = first[name], second[name]
        assert weights == their_weights == returned[0] and returned == theirs and batch != their_batch, name
        assert desc3d.compose(tmp_path / f"{name}.safetensors").provenance["processes"] == 2
    assert desc3d.compose(tmp_path / "judged.safetensors").verifier.fitted

    alone = desc3d.evaluate("default", scene, keypoints=200, cache=tmp_path / "cache")
    assert first["report"] == second["report"] and first["report"].count("Outcome") == 3
    assert all(f"inlier_ratio={each.inlier_ratio}," in first["report"] for each in alone.scenes["room"])
    assert [len(list((tmp_path / f"cache{rank}").glob("*.npz"))) for rank in (0, 1)] == [2, 3]
    shapes = desc3d.evaluate_keypoints("random", "shapes", "rotation", sample=3, cache=tmp_path / "cache")
    assert first["shapes"] == second["shapes"] == shapes


def test_a_killed_worker_loses_no_checkpoint(tmp_path, scene):
    (tmp_path / "spec.yaml").write_text(
        "stages: [points, pointnet]\nradius: 0.5\ntrain: {steps: 25, batch: 2, sources: 1, validate_every: 5}"
    )
    command = [*TORCHRUN, "-m", "desc3d", "compose", "spec.yaml", "--train", "--data", "room"]
    checkpoint = tmp_path / "spec.run" / "checkpoint.safetensors"
    with subprocess.Popen(command, cwd=tmp_path) as job:
        while not checkpoint.exists():
            assert job.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(job.pid).children()
        next(worker for worker in workers if worker.environ().get("RANK") == "1").send_signal(signal.SIGKILL)
    assert job.returncode and not (tmp_path / "spec.safetensors").exists()
    step = read_tensors(checkpoint)[1]["step"]
    again = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert again.stderr.count(f"Resuming at step {step}.") == 1 and again.stdout.count("# model: spec.safetensors") == 1
    assert "step 25: validation" in again.stderr and desc3d.compose(tmp_path / "spec.safetensors").ready


def test_pairs_are_shared_out_and_one_process_writes(tmp_path, tour):
    for number, points in enumerate(tour[0][:4]):
        write_ply(tmp_path / "scans" / f"{number}.ply", points[::2])
    command = [*TORCHRUN, "-m", "desc3d", "register", "scans", "--json", "--pose", "poses.txt"]
    shared = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Aligning pairs: 1\n" in shared.stderr and json.loads(shared.stdout)["success"]
    alone = desc3d.register_many(tmp_path / "scans").transforms
    np.testing.assert_allclose(np.loadtxt(tmp_path / "poses.txt").reshape(4, 4, 4), alone, atol=2e-3)


def test_a_folder_is_described_at_one_radius_and_resumes(desc, tmp_path, scene):
    options = ["describe", "room", "--keypoints", "100"]
    shared = subprocess.run(
        [*TORCHRUN, "-m", "desc3d", *options], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert shared.stdout == "room-features\n"
    files = sorted(Path("room-features").glob("*.npz"))
    features = [desc3d.Features.load(file) for file in files]
    assert len(files) == 4 and len({each.radius for each in features}) == 1
    alone = desc3d.describe(scene / "cloud_bin_3.ply", 100, radius=features[3].radius)
    np.testing.assert_allclose(features[3].descriptors, alone.descriptors, atol=0.02)

    files[0].unlink()
    write_ply(scene / "cloud_bin_1.ply", desc3d.read(scene / "cloud_bin_1.ply").points[1:])
    os.utime(scene / "cloud_bin_2.ply", (1e9, 1e9))
    write_ply(scene / "other.ply", np.eye(3))
    Path("room-features/other.npz").write_text("mine")
    write_ply(scene / "empty.ply", np.empty((0, 3)))
    before = [file.stat().st_mtime_ns for file in files[1:]]
    resumed = desc(*options)
    assert resumed.returncode == 1 and "no points in room/empty.ply" in resumed.stderr
    assert [file.stat().st_mtime_ns == then for file, then in zip(files[1:], before, strict=True)] == [
        False,
        True,
        True,
    ]
    assert Path("room-features/other.npz").read_text() == "mine"
    assert desc3d.Features.load(files[0]).radius == features[0].radius

    assert (
        "other settings" in desc(*options, "--seed", 1).stderr
        and "not the scans' own" in desc(*options, "--out", "room").stderr
    )
    desc("describe", "room", "--keypoints", 7, "--force")
    assert {len(desc3d.Features.load(file)) for file in files} == {7}
