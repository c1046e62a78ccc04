"""What can be known of the GPU without one: its kernels compile, and give the CPU's answers under numba's simulator."""

import logging
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch

import desc3d
from cuda_on_host import OnHost
from desc3d.interfaces import Batch, Matches
from desc3d.pipelines import devices
from desc3d.testing.samples import landscape, patches_of
from desc3d_plugins._shared.moments import moments
from desc3d_plugins.solvers.consensus import Consensus
from desc3d_plugins.solvers.ransac import Ransac

CPU = torch.device("cpu")


def signals(stages, device):
    """Frames, validity, the signal and its gradients, with kernels launched as for `device`. One keypoint is alone."""
    model, cloud = desc3d.compose({"stages": stages}), landscape(0)
    patches = patches_of(cloud, np.vstack([cloud.points[:6], [50, 0, 0]]))
    batch = model(Batch([replace(patches, device=device)], CPU), ["signal", "frames"])
    if batch["signal"].requires_grad:
        batch["signal"].square().sum().backward()
    return [batch["frames"], batch.valid, batch["signal"], *(p.grad for p in model.parameters() if p.grad is not None)]


def measures(device):
    patches = replace(patches_of(landscape(1)), device=device)
    corners = desc3d.compose({"stages": ["saliency"], "losses": {"corners": {"joints": 1}}}).losses["corners_0"]
    return [*moments(patches.scan, patches.centres, 0.5, device=device), corners.measure(patches)]


def poses(device):
    rng, source = np.random.default_rng(0), landscape(0).points[:150]
    target = source[:, [1, 2, 0]] + rng.normal(0, 0.01, source.shape)
    target[::2] = rng.permutation(target[::2])
    frames = np.tile(np.eye(3, dtype=np.float32), (len(source), 1, 1))
    matches = Matches(source, target, frames, frames[:, [1, 2, 0]], device)
    solvers = Ransac(Ransac.Config(iterations=300)), Consensus(Consensus.Config(axes=True))
    return [solvers[0].solve(matches, 0.25, rng), *solvers[1].propose(matches, 0.25, 4)]


# Each job gives a list of arrays, and launches at least this many kernels.
JOBS = {
    "cylinder": (partial(signals, ["axis", "cylinder"]), 4),
    "spherical": (partial(signals, ["flare", "spherical"]), 6),
    "compass": (partial(signals, ["shot", {"spherical": {"rule": "compass", "bandwidth": 4}}]), 6),
    "sdv": (partial(signals, ["sdv-frame", {"sdv": {"side": 4}}]), 5),
    "renders": (partial(signals, [{"normal": {"reach": 0.5}}, {"renders": {"cameras": 2, "side": 12, "depth": 1}}]), 6),
    "points": (partial(signals, ["none", "points"]), 4),
    "measures": (measures, 4),
    "solvers": (poses, 3),
}


def compare(job, launched, **tolerance):
    work, kernels = JOBS[job]
    for found, expected in zip(work(CPU), work(None), strict=True):
        torch.testing.assert_close(found, expected, **tolerance)
    assert len(launched) >= kernels


def simulate():
    cuda, launched = import_module("desc3d.compute.cuda"), set()

    def start(device, kernel, count, workers, shared, own):
        launched.add(kernel)
        kernel[2, 4](count, min(workers, 5), *cuda._each_array((shared, own), torch.Tensor.numpy))

    cuda._start = start
    sys.setswitchinterval(1e-5)  # the simulator polls its threads without ever giving up Python's lock
    for job in JOBS:
        launched.clear()
        compare(job, launched)


@pytest.fixture(scope="module")
def compiled():
    return {}


@pytest.mark.parametrize("job", JOBS)
def test_kernels_compile_for_an_h100_and_that_code_gives_the_cpus_answers(job, monkeypatch, compiled):
    pytest.importorskip("numba_cuda")
    cuda, nvvm, launched, modules = (
        import_module("desc3d.compute.cuda"),
        import_module("numba.cuda.cudadrv.nvvm"),
        set(),
        [],
    )
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    compile_ir = nvvm.compile_ir
    monkeypatch.setattr(nvvm, "compile_ir", lambda ir, **options: modules.append(ir) or compile_ir(ir, **options))

    def start(device, kernel, count, workers, shared, own):
        arguments = count, min(workers, 5), *cuda._each_array((shared, own), torch.Tensor.numpy)
        launched.add(key := (kernel, tuple(map(numba.typeof, arguments))))
        if key not in compiled:
            ptx, _ = cuda.cuda.compile_ptx(kernel.py_func, key[1], device=False, abi="numba", cc=(9, 0))
            assert ".entry" in ptx and "sm_90" in ptx and "NRT_" not in ptx  # that would allocate on the device
            compiled[key] = OnHost(modules[-1])
        compiled[key](2, 4, *arguments)

    monkeypatch.setattr(cuda, "_start", start)
    compare(job, launched, rtol=1e-3, atol=1e-4)


def test_the_gpus_launcher_gives_the_cpus_answers_under_the_simulator():
    subprocess.run([sys.executable, __file__], env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, check=True)


@pytest.fixture
def pretend_gpu(monkeypatch):
    """The CPU stands in for a GPU. The list that it gives holds the devices on which keypoints were described."""
    monkeypatch.setattr(devices, "_has_gpu", lambda: True)
    monkeypatch.setattr(devices, "_failures", [])
    monkeypatch.setattr(devices, "_agreed", set())
    used, infer = [], desc3d.Pipeline.infer
    monkeypatch.setattr(
        desc3d.Pipeline, "infer", lambda own, *rest: used.append(own.chosen_for_user) or infer(own, *rest)
    )
    return used


def test_a_gpu_that_agrees_is_the_default_and_bad_input_does_not_count_against_it(pretend_gpu, room, tmp_path):
    with pytest.raises(desc3d.InputError, match="no points"):
        desc3d.describe(np.empty((0, 3)))
    desc3d.describe(room[0], 10)
    desc3d.describe(room[0], 10, device="cpu")
    desc3d.describe(room[0], 10, desc3d.compose("default"))
    assert pretend_gpu == [True, False, False]
    assert desc3d.train("points+pointnet", tmp_path / "a.safetensors", steps=1, batch=2, sources=1).ready
    assert len(devices._agreed) == 2 and not devices._failures


@pytest.mark.parametrize("fault", ["wrong results", "an error at once", "an error later"])
def test_a_gpu_that_fails_cannot_spoil_a_default_run(pretend_gpu, room, monkeypatch, caplog, fault):
    expected, forward = desc3d.describe(room[0], 100, device="cpu").descriptors, desc3d.Pipeline.forward

    def faulty(pipeline, batch, *fields):
        forward(pipeline, batch, *fields)
        if pipeline.chosen_for_user and fault == "wrong results":
            batch["descriptors"] = batch["descriptors"].roll(1, 1)
        elif pipeline.chosen_for_user and (fault == "an error at once" or len(batch.valid) > 30):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return batch

    monkeypatch.setattr(desc3d.Pipeline, "forward", faulty)
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            np.testing.assert_array_equal(desc3d.describe(room[0], 100).descriptors, expected)
    assert caplog.text.count("The GPU failed") == 1


def test_nor_can_one_that_is_there_but_cannot_be_used(pretend_gpu, room, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_RANK", "0")
    zeros = torch.zeros
    monkeypatch.setattr(
        torch,
        "zeros",
        lambda *size, device=None, **rest: zeros(
            *size, device="cuda:99" if str(device).startswith("cuda") else device, **rest
        ),
    )
    assert desc3d.describe(room[0], 10, "default+random").valid.any() and "Cannot use device" in caplog.text


if __name__ == "__main__":
    simulate()
