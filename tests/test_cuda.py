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
from desc3d import threads
from desc3d.geometry import neighbours
from desc3d.interfaces import Batch, Matches
from desc3d.pipelines import composing, devices, pipeline
from desc3d.pipelines.samples import landscape, patches_of
from desc3d.testing.samples import Landscapes
from desc3d.training.optimiser import Optimiser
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
    "shot352": (partial(signals, ["shot", "shot352"]), 4),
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
            cuda_compiling.assemble(ptx, H100)  # which fails on a helper that nothing links, as for `reshape`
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


def test_an_easy_pair_takes_few_launches_and_sends_each_scan_once(launched, monkeypatch, room):
    from desc3d.compute import cuda_arguments

    uploads, upload, expected = [], cuda_arguments._uploaded, desc3d.register(*room[:2])
    monkeypatch.setattr(cuda_arguments, "_uploaded", lambda *given: uploads.append(given[0]) or upload(*given))
    monkeypatch.setattr(desc3d.Pipeline, "kernel_device", CPU)
    monkeypatch.setattr(threads, "thread_count", lambda: 1)  # the host runs one kernel at a time
    monkeypatch.setattr(pipeline, "thread_count", lambda: 1)
    monkeypatch.setattr(pipeline, "_CHUNK", pipeline._GPU_CHUNK)
    np.testing.assert_allclose(desc3d.register(*room[:2]).transform, expected.transform, atol=1e-3)
    assert 0 < len(launched) <= 12 and sum(map(bool, uploads)) <= 8

    patches, uploads[:] = patches_of(landscape(0)), []
    for radius in 0.5, 1.0:
        patches.within(radius, CPU)
    assert [len(arrays) for arrays in uploads] == [4, 1]  # the grid and the centres, then only the centres


@pytest.fixture
def pretend_gpu(monkeypatch):
    """The CPU under another name stands in for a GPU. It gives a list of whether each inference ran there."""
    monkeypatch.setattr(devices, "_gpu", lambda: "cpu:0")
    monkeypatch.setattr(devices, "_failed", False)
    monkeypatch.setattr(devices, "_agreed", set())
    monkeypatch.setattr(devices, "_SMALL_CALL", 2**23)
    used, infer, build = [], desc3d.Pipeline.infer, composing.build

    def marked(plan, device, *rest):
        model = build(plan, device, *rest)
        model.on_gpu = device == "cpu:0"
        return model

    monkeypatch.setattr(composing, "build", marked)
    monkeypatch.setattr(desc3d.Pipeline, "on_gpu", False, raising=False)
    monkeypatch.setattr(desc3d.Pipeline, "infer", lambda own, *rest: used.append(own.on_gpu) or infer(own, *rest))
    composing._preset.cache_clear()
    yield used
    composing._preset.cache_clear()


def test_a_gpu_that_agrees_is_the_default_for_large_calls(pretend_gpu, room, tmp_path):
    desc3d.describe(room[0], 100)
    desc3d.describe(room[0], 10)
    desc3d.describe(room[0], 100, device="cpu")
    desc3d.describe(room[0], 100, desc3d.compose("default"))
    assert pretend_gpu == [True, False, False, False]
    assert desc3d.train("points+pointnet", tmp_path / "a.safetensors", steps=1, batch=2, sources=1).ready
    assert len(devices._agreed) == 2 and not devices._failed


def test_bad_input_is_tried_once_and_does_not_count_against_the_gpu(pretend_gpu, caplog):
    tried = []

    @devices.on_best_device
    def call(pipeline="default", device=None, progress=False):
        tried.append(device)
        raise desc3d.InputError("bad")

    for name in "default", "no-such-pipeline":
        with pytest.raises(desc3d.InputError):
            call(name)
    assert tried == ["cpu:0"] and not devices._failed and not caplog.text


@pytest.mark.parametrize("fault", ["wrong results", "an error at once", "an error later"])
def test_a_gpu_that_fails_is_named_at_once_and_cannot_spoil_a_default_run(
    pretend_gpu, room, monkeypatch, caplog, fault
):
    expected, forward = desc3d.describe(room[0], 100, device="cpu").descriptors, desc3d.Pipeline.forward

    def faulty(model, batch, *fields):
        forward(model, batch, *fields)
        if model.on_gpu and fault == "wrong results":
            batch["descriptors"] = batch["descriptors"].roll(1, 1)
        elif model.on_gpu and (fault == "an error at once" or len(batch.valid) > 30):
            raise torch.OutOfMemoryError("CUDA out of memory")
        elif len(batch.valid) > 30:
            assert "The GPU failed" in caplog.text
        return batch

    monkeypatch.setattr(desc3d.Pipeline, "forward", faulty)
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            np.testing.assert_array_equal(desc3d.describe(room[0], 100).descriptors, expected)
    assert caplog.text.count("The GPU failed") == 1


def test_nor_can_one_that_is_there_but_cannot_be_used(pretend_gpu, room, monkeypatch, caplog):
    monkeypatch.setattr(devices, "_gpu", lambda: "cuda:99")
    assert desc3d.describe(room[0], 100, "default+random").valid.any() and "Cannot use device" in caplog.text


def test_training_that_runs_out_of_memory_stops_with_its_checkpoint_and_resumes(pretend_gpu, monkeypatch, tmp_path):
    step, steps = Optimiser.step, []

    def failing(optimiser, loss, number):
        steps.append(number)
        if len(steps) == 3:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 1 GiB")
        step(optimiser, loss, number)

    monkeypatch.setattr(Optimiser, "step", failing)
    options = {"steps": 3, "batch": 2, "sources": 1, "validate_every": 2, "radius": 1.0}
    train = partial(desc3d.train, "points", tmp_path / "a.safetensors", Landscapes(Landscapes.Config()), **options)
    with pytest.raises(desc3d.InputError, match=r"step 2.*out of memory.*checkpoint.*--batch"):
        train()
    assert train().ready and steps == [0, 1, 2, 2]
