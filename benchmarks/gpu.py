"""On a CUDA machine, in under 10 minutes: every component against its CPU result, and the time of every preset.

pip install '.[cuda]' && python benchmarks/gpu.py

It needs no data. With `cpu` as its argument it runs the same steps there, which tests only the script.
"""

import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
import torch

import desc3d
from desc3d import registry
from desc3d.datasets import open_dataset
from desc3d.geometry import pose_error
from desc3d.testing import stages
from desc3d.testing.assertions import NotCheckedError
from desc3d.testing.harness import Harness, plans_with
from desc3d.testing.hybrids import runnable, tiny
from timing import finish, report, seconds

device, start = sys.argv[1] if len(sys.argv) > 1 else "cuda", time.perf_counter()
on_gpu, failures = device != "cpu", []
scene, shape = open_dataset(None)[19], open_dataset("shapes")[9].cloud(0)
source, target = (scene.cloud(number).points for number in (scene.pairs[0].source, scene.pairs[0].target))
print(
    torch.cuda.get_device_name(device) if on_gpu else "CPU",
    "; kernels on",
    desc3d.compose("default", device).kernel_device,
)


def attempt(what, work):
    try:
        work()
    except NotCheckedError as reason:
        print(f"{what}: skipped, {reason}")
    except Exception as error:
        failures.append(what)
        print(f"{what}: FAILED, {error!r}", flush=True)


def both(call):
    return call(device="cpu"), call(device=device)


def spread(count):
    """Rows, since a count would have a learned detector score the whole scan."""
    return np.linspace(0, len(source) - 1, count, dtype=int)


def solve(name):
    poses = both(lambda device: desc3d.register(source, target, f"default+{name}", device=device).transform)
    assert pose_error(*poses, source.mean(0))[0] < 0.5


def detect(name):
    ours, theirs = both(lambda device: desc3d.detect(shape, 30, name, device=device).indices)
    assert np.isin(ours, theirs).mean() > 0.8


def preset(name):
    """Its descriptors agree, it trains, and how long it takes. A preset with no weights runs on random ones."""
    here, there = both(lambda device: desc3d.compose(name, device).eval())
    here.ready = there.ready = True
    ours, theirs = (desc3d.describe(source, spread(16), model).descriptors for model in (here, there))
    assert np.median(np.linalg.norm(ours - theirs, axis=1)) < 0.05 * np.median(np.linalg.norm(ours, axis=1))
    count, limit = 5000 if on_gpu else 16, {"multiview-paper": 0.1, "equivariant-paper": 0.5}.get(name)
    each = seconds(lambda: desc3d.describe(source, spread(count), there), repeats=3 if on_gpu else 1) / count
    report(f"{name}: a keypoint", 1e3 * each, "ms", under=limit)
    if there.gives_scores:
        limit = 20 if name == "ukpgan-paper" else None
        report(
            f"{name}: a shape",
            1e3 * seconds(lambda: desc3d.detect(shape, 20, there), 3 if on_gpu else 1),
            "ms",
            under=limit,
        )
    if on_gpu or "paper" not in name:
        with TemporaryDirectory() as folder:
            desc3d.train(name, f"{folder}/model.safetensors", steps=2, batch=2, sources=1, points=256, device=device)


for entry in runnable(*registry.STAGE_KINDS, "loss"):
    for plan, place in plans_with(entry):
        attempt(
            f"{entry.name} in {plan.name}", lambda plan=plan, place=place: stages.device(Harness(tiny(plan), place))
        )
for kind, check in ("solver", solve), ("detector", detect), ("preset", preset):
    for entry in registry.entries(kind):
        attempt(entry.name, lambda check=check, name=entry.name: check(name))
attempt(
    "a pair",
    lambda: report(
        "default: a pair", 1e3 * seconds(lambda: desc3d.register(source, target, device=device)), "ms", under=20
    ),
)
report("checks that failed", len(failures), "", under=1)
report("this script", time.perf_counter() - start, "s", under=600)
finish()
