"""The library beside its host program: threads, forked workers, global settings and memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import desc3d
from conftest import write_ply
from desc3d import compute, threads
from desc3d.datasets import open_dataset
from desc3d.geometry import matching
from desc3d.geometry.matching import mutual_rows, nearest_rows
from desc3d.geometry.neighbours import Grid
from desc3d.training.sampling import Sampler
from desc3d.training.wait_policy import WaitPolicy

HOST = """
import os, resource, signal, sys
import numpy as np, threadpoolctl, torch
import numba, scipy.linalg  # which brings a thread pool of its own

known = set(os.environ)

def settings():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return [
        torch.get_num_threads(), torch.get_num_interop_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
        torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled(),
        torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), np.geterr(),
        np.get_printoptions(), numba.config.CACHE_DIR, sorted(set(os.environ) - known), pools,
    ]

def work(pipeline):
    return desc3d.describe("a.ply", 300, pipeline).descriptors

torch.set_num_threads(2)
before = settings()
import desc3d
pipelines = ["default", "equivariant", "multiview", "ukpgan"]
here = list(map(work, pipelines))
desc3d.register("a.ply", "b.ply"), desc3d.detect("a.ply"), desc3d.register_many(["a.ply", "b.ply"])
changed = [(a, b) for a, b in zip(before, settings()) if a != b]
assert not changed, changed
assert "sympy" not in sys.modules  # torch imports it on some paths, which takes half a second

loader = torch.utils.data.DataLoader(
    pipelines, None, num_workers=2, collate_fn=work, timeout=120, multiprocessing_context="fork"
)
for ours, theirs in zip(here, loader, strict=True):
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(ours)

for count in 2, 8:  # a plain fork, which unlike a DataLoader's keeps the number of threads
    torch.set_num_threads(count)
    pose = desc3d.register("a.ply", "b.ply").transform
    if not os.fork():
        signal.alarm(60)
        os._exit(not np.allclose(desc3d.register("a.ply", "b.ply").transform, pose))
    assert os.wait()[1] == 0
torch.set_num_threads(2)

descriptors, peak = np.random.default_rng(0).random((40_000, 8), np.float32), resource.getrusage(0).ru_maxrss
assert len(desc3d.geometry.matching.mutual_rows(descriptors, descriptors, torch.device("cpu"))) > 39_000
assert resource.getrusage(0).ru_maxrss - peak < 100_000
"""


def test_calls_change_no_setting_work_in_forked_workers_and_match_in_bounded_memory(tmp_path, room):
    write_ply(tmp_path / "a.ply", room[0][::3]), write_ply(tmp_path / "b.ply", room[1][::3])
    subprocess.run([sys.executable, "-c", HOST], cwd=tmp_path, check=True, env=os.environ | {"OMP_NUM_THREADS": "2"})


GUEST = """
import numba, sympy
import desc3d
desc3d.Cloud
x = sympy.Symbol("x")
assert numba.njit(sympy.lambdify(x, x + 1, "math"))(1) == 2  # a function with no module
"""
INTERPRETED = """
import sys, warnings
import numpy as np
import desc3d
from desc3d.pipelines.samples import landscape
warnings.simplefilter("error")
cloud = landscape(0, 400)
presets = "default", "equivariant", "multiview", "ukpgan"
found = [desc3d.describe(cloud, np.arange(2), name, 1.0).descriptors for name in presets]
result = desc3d.register(cloud, cloud.points[:300] + 1, radius=1.5, keypoints=40)
np.save(sys.argv[1], np.concatenate([each.ravel() for each in (*found, result.transform)]))
"""


def test_other_peoples_numba_code_still_compiles():
    subprocess.run([sys.executable, "-c", GUEST], check=True)


def test_kernels_give_the_same_results_when_numba_is_told_not_to_compile(tmp_path):
    for off in "01":
        environment = os.environ | {"NUMBA_DISABLE_JIT": off}
        subprocess.run([sys.executable, "-c", INTERPRETED, tmp_path / f"{off}.npy"], env=environment, check=True)
    np.testing.assert_allclose(*(np.load(tmp_path / f"{off}.npy") for off in "01"), atol=0.01)


def test_threads_that_share_a_pipeline_get_the_results_of_one(room):
    model = desc3d.compose("multiview").train()  # whose batch norms would learn from a call in the wrong mode
    calls = [lambda: desc3d.describe(room[0], 64, model).descriptors] * 5 + [
        lambda: desc3d.register(*room[:2]).transform
    ] * 3
    alone, weights = [call() for call in calls], model.fingerprint()
    with ThreadPoolExecutor(4) as pool:
        for found, expected in zip(pool.map(lambda call: call(), calls), alone, strict=True):
            np.testing.assert_allclose(found, expected, atol=0.01)
    assert model.training and model.fingerprint() == weights


def test_torch_stays_on_one_thread_inside_a_call_and_the_kernels_get_the_rest():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with threads.own_threads(), threads.own_threads():
            assert (torch.get_num_threads(), threads.thread_count()) == (1, 3)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("count", [1, 3, 8])
def test_work_that_is_shared_out_may_nest_and_raises_the_first_error(count):
    def fill(first, last, out, room):
        out[first:last] += 1

    def item(number):
        if number in (11, 12):
            raise ValueError(number)
        compute.launch(fill, 1000, out := np.zeros(1000), compute.Scratch((2,)), grain=7)
        return sum(threads.parallel_map(abs, [number, -1])) * int(out.prod())

    with threads._limited(count, 1):
        assert threads.parallel_map(item, range(10)) == list(range(1, 11))
        with pytest.raises(ValueError, match="11"):
            threads.parallel_map(item, range(100))
        assert threads.thread_count() == count


def test_the_number_of_threads_changes_no_pose_and_no_training_batch(room):
    results = []
    for count in 1, 3:
        with threads._limited(count, 1):
            sampler = Sampler(desc3d.compose("points").plan, [open_dataset("shapes")], torch.device("cpu"), False)
            results.append([desc3d.register(*room[:2]).transform, *(sampler.batch(n).keypoints for n in range(3))])
    torch.testing.assert_close(*results, rtol=0, atol=1e-5)


def test_training_spins_on_an_idle_machine_and_sleeps_on_a_busy_one():
    with WaitPolicy() as wait_policy:
        for spinning, best in (0.6, 0.6), (30, 1), (0.6, 0.6):
            times = []
            for _ in range(6000):
                times.append(spinning if wait_policy.spinning else 1)
                wait_policy.record(times[-1])
            assert np.mean(times) < 1.1 * best


def test_a_dense_scan_that_is_not_thinned_is_described_in_bounded_memory(monkeypatch):
    points, held, within = np.random.default_rng(0).random((100_000, 3)) * [1, 1, 0.01], [], Grid.within
    monkeypatch.setattr(Grid, "within", lambda *given: held.append((near := within(*given)).offsets.nbytes) or near)
    model = desc3d.compose({"stages": ["none", "points", "pointnet"], "voxel": 0})
    model.ready = True
    assert desc3d.describe(points, 256, model, 1.0).valid.all()
    assert max(held) < 2**27


def test_a_callers_autocast_changes_no_descriptor(room):
    usual = desc3d.describe(room[0], 50, "equivariant").descriptors
    with torch.autocast("cpu"):
        np.testing.assert_array_equal(desc3d.describe(room[0], 50, "equivariant").descriptors, usual)
        assert torch.is_autocast_enabled("cpu")


def test_tiled_matching_agrees_with_the_whole_table():
    rng = np.random.default_rng(0)
    ours, theirs = rng.random((700, 6), np.float32), rng.random((4500, 6), np.float32)
    table = torch.cdist(torch.from_numpy(ours).double(), torch.from_numpy(theirs).double()).square()
    found = nearest_rows(torch.from_numpy(ours), torch.from_numpy(theirs), log_sums=True)
    assert found.partners.tolist() == table.argmin(1).tolist()
    np.testing.assert_allclose(found.log_sums, (-table).logsumexp(1), 1e-5)
    mutual = {(i, j) for i, j in enumerate(table.argmin(1).tolist()) if table[:, j].argmin() == i}
    assert set(map(tuple, mutual_rows(ours, theirs, torch.device("cpu")).tolist())) == mutual


def test_matching_sets_of_any_size_takes_few_sizes_of_product(monkeypatch):
    sizes = set()
    monkeypatch.setattr(matching, "exact_matmul", lambda a, b: sizes.add((a.shape, b.shape)) or a @ b)
    for count in range(1, 500, 7):
        found = nearest_rows(ours := torch.randn(count, 8, generator=torch.Generator().manual_seed(0)), ours.flip(0))
        assert found.partners.tolist() == list(reversed(range(count))) and len(found.closest) == count
    assert len(sizes) <= 8


@pytest.mark.parametrize("preset", ["default", "equivariant", "multiview", "ukpgan"])
def test_a_cpu_without_bfloat16_or_onednn_gives_the_same_descriptors(room, monkeypatch, preset):
    usual = desc3d.describe(room[0], np.arange(0, 6000, 60), preset).descriptors
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", None)  # as if torch had dropped it
    monkeypatch.setattr(compute.products, "_has_onednn", compute.products._has_onednn.__wrapped__)
    plain = desc3d.describe(room[0], np.arange(0, 6000, 60), preset).descriptors
    assert np.linalg.norm(usual - plain) < 0.05 * np.linalg.norm(plain - plain.mean(0))
