"""What can be known of the GPU without one: its kernels compile, and give the CPU's answers on the host."""

import logging
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import desc3d
from cuda_on_host import OnHost
from desc3d.geometry import neighbours
from desc3d.interfaces import Batch, Matches
from desc3d.pipelines import devices
from desc3d.pipelines.samples import landscape, patches_of
from desc3d_plugins._shared.moments import moments
from desc3d_plugins.solvers.consensus import Consensus
from desc3d_plugins.solvers.ransac import Ransac

CPU, H100 = torch.device("cpu"), (9, 0)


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
    "cylinder": (partial(signals, ["axis", "cylinder"]), 3),
    "spherical": (partial(signals, ["flare", "spherical"]), 5),
    "compass": (partial(signals, ["shot", {"spherical": {"rule": "compass", "bandwidth": 4}}]), 5),
    "sdv": (partial(signals, ["sdv-frame", {"sdv": {"side": 4}}]), 4),
    "renders": (partial(signals, [{"normal": {"reach": 0.5}}, {"renders": {"cameras": 2, "side": 12, "depth": 1}}]), 4),
    "points": (partial(signals, ["none", "points"]), 3),
    "measures": (measures, 3),
    "solvers": (poses, 3),
}


@pytest.fixture(scope="module")
def compiled():
    return {}


@pytest.fixture
def launched(monkeypatch, compiled):
    """Kernels for the device `CPU` are compiled for an H100 and run on the host. It gives a list of their variants."""
    pytest.importorskip("numba_cuda")
    from desc3d.compute import cuda, cuda_arguments, cuda_compiling

    nvvm, variants, modules = import_module("numba.cuda.cudadrv.nvvm"), [], []
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=H100))
    compile_ir = nvvm.compile_ir
    monkeypatch.setattr(nvvm, "compile_ir", lambda ir, **options: modules.append(ir) or compile_ir(ir, **options))
    monkeypatch.setattr(cuda, "_MOST_THREADS", 5 * 32)  # so that workers take several items

    def start(device, stream, variant, blocks, block, given):
        variants.append(variant)
        if variant not in compiled:
            ptx, _ = cuda_compiling.compile_ptx(*variant, H100)
            assert "sm_90" in ptx and "NRT_" not in ptx  # that would allocate on the device
            compiled[variant] = OnHost(modules[-1])
        compiled[variant](blocks, block, cuda_arguments.parameters_of(given), warp=variant[1])

    monkeypatch.setattr(cuda, "_start", start)
    return variants


@pytest.mark.parametrize("job", JOBS)
def test_kernels_compile_for_an_h100_and_that_code_gives_the_cpus_answers(job, launched):
    work, kernels = JOBS[job]
    for found, expected in zip(work(CPU), work(None), strict=True):
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert len(set(launched)) >= kernels


def test_a_search_that_counts_first_finds_the_same_neighbours(launched, monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_UNCOUNTED", 0)
    patches = patches_of(landscape(0))
    found, expected = (patches.within(device=device).sample(50) for device in (CPU, None))
    np.testing.assert_array_equal(found, expected)
    assert len(launched) == 3


def test_machine_code_is_compiled_once_and_then_read_from_the_cache(launched, monkeypatch, tmp_path):
    from desc3d.compute import cuda, cuda_compiling

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cuda, "_MOST_CACHED", 1)
    patches_of(landscape(0)).within(device=CPU).sample(4)
    _, (name, code) = (cuda.machine_code(variant, H100) for variant in launched)
    assert code.startswith(b"\x7fELF") and name in code and len(list(tmp_path.glob("*/*"))) == 1
    monkeypatch.delattr(cuda_compiling, "compile_ptx")
    assert cuda.machine_code(launched[1], H100) == (name, code)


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
