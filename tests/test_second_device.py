"""Every component and call on a device that is not the CPU: no tensor is left behind, and the results are the CPU's.

The device is a pretence, which stays registered for the life of a process. So this file runs its checks in another.
"""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import torch

import desc3d
from desc3d import registry, testing
from desc3d.datasets import open_dataset
from desc3d.geometry import pose_error
from desc3d.pipelines.composing import plan_of
from desc3d.pipelines.samples import landscape, two_scans
from desc3d.testing.samples import Landscapes
from desc3d.training import loop

HYBRIDS = [
    "cylinder+contrastive",
    "s2cnn+self+folding+peak+triplet",
    "shot+points+topnet",
    "tfn+folding+whitening",
    "ppf+folding",
    "shot352+mlp",
    "renders+softview",
    "renders+fuseption",
    "renders+netvlad",
    "sdv+l2net+mean",
    "spherical+flare+max",
    "saliency+corners+symmetry",
    "none+xyz+saliency+l1",
]


def losses_and_gradients(device):
    used = set()
    for names in HYBRIDS:
        plan, results = plan_of(names.split("+")), []
        used |= {part.name for part in (*plan.stages, *plan.losses)}
        for model in testing.tiny(plan), testing.tiny(plan).to(device):
            torch.manual_seed(0)
            loss = torch.stack(list(model.objective(two_scans(model.device)).values())).sum()
            loss.backward()
            gradients = [each.grad.cpu().flatten() for each in model.parameters()]
            results.append(torch.cat([loss.detach().cpu()[None], *gradients]))
        assert (results[0] - results[1]).norm() < 0.01 * results[0].norm(), names
    assert used >= {entry.name for entry in testing.hybrids.runnable(*registry.STAGE_KINDS, "loss")} - {"fpfh"}


def calls(device):
    def both(call, *arguments, **options):
        return (call(*arguments, **options, device=each) for each in ("cpu", device))

    hills, room = landscape(0), open_dataset(None)[19]
    for preset in "default", "equivariant+self", "multiview", "ukpgan":
        here, there = both(desc3d.describe, hills, 20, preset, 1.0)
        assert np.linalg.norm(here.descriptors - there.descriptors) < 0.02 * np.linalg.norm(here.descriptors), preset
        assert here.model == there.model and len(desc3d.match(here, there, device)) == here.valid.sum()
    here, there = both(desc3d.detect, hills, 20)
    assert np.isin(here.indices, there.indices).mean() > 0.8
    for solver in "cascade", "consensus", "ransac":
        options = {} if solver == "cascade" else {"keypoints": 500}
        result = desc3d.register(room.cloud(1), room.cloud(0), f"default+{solver}", device=device, **options)
        assert result.success and pose_error(result.transform, room.pairs[0].pose, np.zeros(3))[0] < 1, solver
    for kind in "views", "reconstruction":
        desc3d.draw(kind, hills, f"{kind}.png", count=1, radius=1.0, device=device)


def training(device):
    """With Muon and a learned solver, stopped before it writes its model, and resumed."""
    loop._VALIDATION_BATCHES, loop._FEWEST_VERIFIER_PAIRS, finish = 1, 1, loop._finish
    options = {"steps": 2, "batch": 4, "sources": 1, "solver_pairs": 1, "radius": 1.0, "device": device}
    for loop._finish in lambda *_: 1 / 0, finish:
        with suppress(ZeroDivisionError):
            model = desc3d.train("default", "model.safetensors", Landscapes(Landscapes.Config()), **options)
    assert model.device == device and model.verifier.fitted


def test_every_component_and_call_works_on_a_second_device(tmp_path):
    subprocess.run([sys.executable, __file__], cwd=tmp_path, check=True)


if __name__ == "__main__":
    from pretend_device import DEVICE

    for check in losses_and_gradients, calls, training:
        check(DEVICE)
