"""On a CUDA machine: every component and call against its CPU result, and the time of every preset.

pip install '.[cuda]' && python benchmarks/gpu.py [--device cuda:1] [components] [calls] [presets] [training]

It needs no data and no file-format library, and goes on past a failure. `--device cpu` tests only the script.
"""

import argparse
import itertools
import time
import traceback
from functools import partial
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
from desc3d.training import batches
from desc3d.training.optimiser import Optimiser
from timing import finish, report, seconds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cuda")
parser.add_argument("--presets", nargs="+", default=[entry.name for entry in registry.entries("preset")])
parser.add_argument("sections", nargs="*")
options, failures = parser.parse_args(), []
device, on_gpu = options.device, options.device != "cpu"
scene, shape = open_dataset(None)[19], open_dataset("shapes")[9].cloud(0)
source, target = (scene.cloud(number).points for number in (scene.pairs[0].source, scene.pairs[0].target))
# On an H100, in ms.
KEYPOINT_TARGETS, SHAPE_TARGETS = {"multiview-paper": 0.1, "equivariant-paper": 0.5}, {"ukpgan-paper": 20}


def attempt(what, work):
    try:
        work()
    except NotCheckedError as reason:
        print(f"{what}: skipped, {reason}")
    except Exception:
        failures.append(what)
        print(f"{what}: FAILED\n{traceback.format_exc(-3)}", flush=True)


def both(call):
    return call(device="cpu"), call(device=device)


def spread(count):
    """Rows, since a count would have a learned detector score the whole scan."""
    return np.linspace(0, len(source) - 1, count, dtype=int)


def same_pose(pipeline="default", **arguments):
    here, there = both(partial(desc3d.register, source, target, pipeline, **arguments))
    assert abs(here.transform - there.transform)[:3, :3].max() < 0.008 and here.success == there.success


def same_keypoints(name):
    here, there = both(partial(desc3d.detect, shape, 30, name))
    assert np.isin(here.indices, there.indices).mean() > 0.8


def same_matches():
    features = [desc3d.describe(cloud, 5000, radius=0.5, device=device) for cloud in (source, target)]
    here, there = ({*map(tuple, rows.tolist())} for rows in both(partial(desc3d.match, *features)))
    assert len(here & there) > 0.98 * len(here)


def same_matches_under_tf32():
    torch.set_float32_matmul_precision("high")
    try:
        same_matches()
    finally:
        torch.set_float32_matmul_precision("highest")


def same_joint_poses():
    here, there = both(partial(desc3d.register_many, [source, target, target[::2]]))
    assert all(
        pose_error(*poses, np.zeros(3))[0] < 0.5 for poses in zip(here.transforms, there.transforms, strict=True)
    )


def same_place():
    here, there = both(lambda device: desc3d.register(source, desc3d.Map(target, device=device), device=device))
    assert abs(here.transform - there.transform)[:3, :3].max() < 0.02 and here.success == there.success


def same_instances():
    objects = open_dataset("clutter")[0]
    here, there = both(partial(desc3d.find, objects.cloud(objects.pairs[0].source), objects.cloud(0)))
    assert [each.confidence for each in here] == [each.confidence for each in there]


def same_figures():
    with TemporaryDirectory() as cache:
        reports = both(partial(desc3d.evaluate, "default", "simulated", sample=1, keypoints=1000, cache=cache))
    assert len({outcome.right for each in reports for (outcome,) in each.scenes.values()}) == 1


def trains(name):
    with TemporaryDirectory() as folder:
        out = f"{folder}/model.safetensors"
        desc3d.train(name, out, steps=2, batch=2, sources=1, points=256, device=device).save(out, replace=True)


def components():
    for entry in runnable(*registry.STAGE_KINDS, "loss"):
        for plan, place in plans_with(entry):
            attempt(f"{entry.name} in {plan.name}", partial(stages.device, Harness(tiny(plan), place)))
    for entry in runnable("detector"):
        attempt(entry.name, partial(same_keypoints, entry.name))


def calls():
    for entry in runnable("solver", "refiner", "verifier"):
        attempt(entry.name, partial(same_pose, f"default+{entry.name}"))
    attempt("5000 keypoints", partial(same_pose, keypoints=5000))
    attempt("scale", partial(same_pose, scale=True))
    truth = scene.pairs[0].pose
    attempt("a guess and up", partial(same_pose, initial=truth, up=(truth[2, :3], "z"), keypoints=5000))
    attempt("correspondences", lambda: same_pose(correspondences=desc3d.register(source, target).matched))
    for check in same_matches, same_matches_under_tf32, same_joint_poses, same_place, same_instances, same_figures:
        attempt(check.__name__, check)
    for what, arguments, limit in ("an easy pair", {}, 20), ("a pair at 5000 keypoints", {"keypoints": 5000}, None):
        call = partial(desc3d.register, source, target, **arguments)
        times = both(lambda device, call=call: 1e3 * seconds(partial(call, device=device), 15))
        report(f"default: {what}, on {torch.get_num_threads()} CPU threads", times[0], "ms")
        report(f"default: {what}", times[1], "ms", under=limit)


def preset(name):
    """A preset with no weights runs on random ones."""
    here, there = both(lambda device: desc3d.compose(name, device).eval())
    here.ready = there.ready = True
    ours, theirs = (desc3d.describe(source, spread(16), model).descriptors for model in (here, there))
    error = np.median(np.linalg.norm(ours - theirs, axis=1)) / np.median(np.linalg.norm(ours, axis=1))
    report(f"{name}: a descriptor's difference from the CPU's", 100 * error, "%", under=5)
    count, repeats = (5000, 3) if on_gpu else (16, 1)
    each = seconds(lambda: desc3d.describe(source, spread(count), there), repeats) / count
    report(f"{name}: a keypoint", 1e3 * each, "ms", under=KEYPOINT_TARGETS.get(name))
    if there.gives_scores:
        each = seconds(lambda: desc3d.detect(shape, 20, there), repeats)
        report(f"{name}: a shape", 1e3 * each, "ms", under=SHAPE_TARGETS.get(name))


def presets():
    for name in options.presets:
        attempt(name, partial(preset, name))


def step_seconds(name, device, budget):
    """The mean time of a training step with its batch, once the window of examples is full."""
    model = desc3d.compose(name, device).train()
    optimiser, data = Optimiser(model), "shapes" if model.gives_scores else None
    stream, steps = batches(model, data, first=100), itertools.count()

    def step():
        loss = sum(model.objective(next(stream)).values())
        optimiser.step(loss, next(steps))
        loss.item()

    for _ in range(2):  # the first round warms up
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < budget:
            step()
            count += 1
    return (time.perf_counter() - start) / count


def training_speed(name):
    threads, ours = torch.get_num_threads(), step_seconds(name, device, 3)
    report(f"{name}: a training step", 1e3 * ours, "ms")
    torch.set_num_threads(2)
    try:
        report(f"{name}: training, against 2 CPU threads", step_seconds(name, "cpu", 6) / ours, "x", at_least=20)
    finally:
        torch.set_num_threads(threads)


def training():
    for name in options.presets:
        attempt(f"training {name}", partial(trains, name))
        attempt(f"timing {name}", partial(training_speed, name))


print(torch.cuda.get_device_name(device) if on_gpu else "CPU", "with torch", torch.__version__)
print("Kernels run on", desc3d.compose("default", device).kernel_device or "the CPU")
for section in components, calls, presets, training:
    if section.__name__ in options.sections or not options.sections:
        attempt(section.__name__, section)
report("checks that failed", len(failures), "", under=1)
finish()
