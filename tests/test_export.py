"""A pipeline's network outside desc3d: as a `torch.export` program, and in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch

import desc3d
from desc3d import registry, testing
from desc3d.pipelines.composing import plan_of
from desc3d.pipelines.samples import two_scans

PRESETS = ["default", "equivariant", "multiview", "ukpgan"]
# Between them and the presets, every encoder, pooler and head that describes.
HYBRIDS = [
    "renders+l2net+fuseption",
    "renders+netvlad",
    "points+pointnet+whitening",
    "sdv+l2net+mean",
    "xyz+mlp",
    "spherical+s2cnn+max",
    "s2cnn+self",
    "points+tfn",
]
LARGE_GRID = {"stages": ["spherical", {"s2cnn": {"layers": 1, "channels": 2, "bandwidth": 8, "code_bandwidth": 8}}]}


def exported(model):
    """The program, traced on 5 keypoints; the inputs of 24; and the pipeline's own results for those."""
    network, fields = model.network(), ["descriptors", *["scores"] * model.gives_scores]
    with torch.no_grad():
        batch = model.eval()(two_scans(model.device), [*fields, *network.inputs])
    inputs, rows = tuple(batch[name] for name in network.inputs), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(network, tuple(x[:5] for x in inputs), dynamic_shapes=[rows] * len(inputs))
    assert "mkldnn" not in str(program.graph)
    return program, inputs, [batch[name] for name in fields]


def assert_same(found, expected):
    for ours, theirs in zip(found if isinstance(found, tuple | list) else [found], expected, strict=True):
        assert torch.dist(torch.as_tensor(ours), theirs) < 1e-3 * theirs.norm()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_runs_in_onnx_runtime_on_any_number_of_keypoints(preset, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # so that the pipeline too runs in float32
    model = desc3d.compose(preset)
    program, inputs, expected = exported(model)
    assert_same(program.module()(*inputs), expected)
    torch.onnx.export(program, f=tmp_path / "network.onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "network.onnx")
    feed = {name: np.ascontiguousarray(x) for name, x in zip(model.network().inputs, inputs, strict=True)}
    assert_same(session.run(None, feed), expected)


@pytest.mark.parametrize("hybrid", [*HYBRIDS, LARGE_GRID], ids=str)
def test_other_stages_are_exported_too(hybrid):
    model = testing.tiny(plan_of(hybrid.split("+"))) if isinstance(hybrid, str) else desc3d.compose(hybrid)
    program, inputs, expected = exported(model)
    assert_same(program.module()(*inputs), expected)


def test_those_cover_the_network_stages():
    covered = {part.name for name in (*PRESETS, *HYBRIDS) for part in desc3d.compose(name).plan.stages}
    assert covered >= {entry.name for entry in registry.entries("encoder", "pooler", "head")}
