"""Shorthand, YAML and model files, and what is said when they are wrong."""

import json
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import desc3d
from desc3d import InputError, registry

YAML = """\
stages:
  - spherical: {bandwidth: 8, shells: 4}
  - s2cnn: {channels: 16}
  - flare
  - folding
losses: {chamfer: {weight: 1}}
radius: 0.3
train: {steps: 4000, batch: 32}
"""


def compose_text(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "spec.yaml"
    path.write_bytes(text.encode(encoding))
    return desc3d.compose(path)


def test_shorthand_is_filled_in_and_its_order_is_free():
    specs = [desc3d.compose("+".join(names)).spec for names in permutations(["spherical", "s2cnn", "folding"])]
    assert all(spec == specs[0] for spec in specs)
    assert desc3d.compose("folding").plan.name == "spherical+s2cnn+flare+folding+chamfer"
    assert desc3d.compose("pointnet+folding").plan.name == "flare+points+pointnet+folding+chamfer"


@pytest.mark.parametrize("source", ["s2cnn+self+peak", "pointnet+none+folding", "equivariant"])
def test_what_compose_prints_is_the_same_spec(desc, tmp_path, source):
    printed = desc("compose", source)
    assert printed.returncode == 0
    assert compose_text(tmp_path, printed.stdout).spec == desc3d.compose(source).spec


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_yaml_as_people_save_it(tmp_path, newline, encoding):
    pipeline = compose_text(tmp_path, YAML.replace("\n", newline), encoding)
    assert isinstance(pipeline, torch.nn.Module)
    assert pipeline.stages["s2cnn_0"].config.channels == 16
    assert (pipeline.spec.radius, pipeline.spec.train.steps) == (0.3, 4000)


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("channels: 16", "channels: -3", "stages.1.s2cnn.channels: Input should be greater"),
        ("channels: 16", "channels: [8, -1, 8]", "stages.1.s2cnn.channels.1: Input should be greater"),
        ("channels: 16", "channels: yes", "stages.1.s2cnn.channels: Input should be a number"),
        ("channels: 16", "chanels: 16", "stages.1.s2cnn.chanels: unknown key. Did you mean channels"),
        ("channels: 16", "channels: [1, 2]", "need 3 values"),
        ("- flare", "- flair", "stages.2: Unknown name 'flair'. Did you mean flare"),
        ("- flare", "- chamfer", "stages.2: 'chamfer' is of kind loss"),
        ("- flare", "- [flare]", "stages.2: write a component as"),
        ("- flare", "- os.path:join", "Unknown name"),
        ("weight: 1", "weight: much", "losses.chamfer.weight: Input should be a valid number"),
        ("{weight: 1}", "1", "losses.chamfer: Input should be a valid dictionary"),
        ("radius: 0.3", "radius: 0,3", "radius: Input should be a valid number"),
        ("radius: 0.3", "radius: .nan", "radius: Input should be a finite number"),
        ("radius: 0.3", "radius: 0.3\nradius: 1", "'radius' is given twice"),
        ("radius: 0.3", "radius: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("steps: 4000", "step: 4000", "train.step: unknown key. Did you mean steps"),
        ("stages:", "stage:", "stage: unknown key. Did you mean stages"),
        ("32}", "32", "not valid YAML"),
        ("0.3", "[" * 5000, "not valid YAML"),
        ("0.3", " " * 70_000, "at most 64 kB"),
        (YAML, "", "a spec is a mapping"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_value_gets_its_file_and_key(tmp_path, good, bad, message):
    with pytest.raises(InputError, match=rf"spec\.yaml: .*{re.escape(message)}"):
        compose_text(tmp_path, YAML.replace(good, bad))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("spherical+s2cn+folding", "Unknown name 's2cn'. Did you mean s2cnn"),
        ("equivarient", "Did you mean equivariant"),
        ("points+s2cnn", "'s2cnn' cannot follow 'points': it takes sphere.*these fit: circular, mlp, pointnet"),
        ("pointnet+self", "'self' cannot follow 'pointnet'"),
        ("s2cnn+flare+shot", "already have frames"),
        ("missing.yaml", "missing.yaml: no such file"),
    ],
)
def test_a_bad_shorthand_is_explained(desc, source, message):
    result = desc("compose", source)
    assert result.returncode == 2 and re.search(message, result.stderr)


@pytest.mark.parametrize(
    "stage", ["s2cnn: {channels: 100000}", "s2cnn: {bandwidth: 900}", "pointnet: {widths: [1000000, 1000000]}"]
)
def test_a_model_too_large_is_refused_with_an_estimate(tmp_path, stage):
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GB"):
        compose_text(tmp_path, f"stages: [{stage}]")


def test_a_batch_too_large_is_refused_before_anything_is_written(desc, tmp_path):
    result = desc("compose", "equivariant-paper", "--train", "--batch", 100_000)
    assert result.returncode == 2 and "GB of memory to train" in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_untrained_pipeline_says_how_to_train_it(room):
    with pytest.raises(InputError, match=r"desc compose spherical\+s2cnn\+folding --train"):
        desc3d.describe(room[0], pipeline="spherical+s2cnn+folding")


def test_swapping_a_stage_keeps_the_weights_only_if_they_still_apply():
    assert desc3d.compose("equivariant+self").ready
    assert not desc3d.compose("equivariant+points+pointnet").ready
    assert desc3d.compose("equivariant+max").plan.name == "flare+spherical+s2cnn+max+folding+chamfer+contrastive"
    assert desc3d.compose("equivariant-paper+self").plan.descriptor.size == 512


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "a+b.safetensors"
    desc3d.compose("equivariant").save(path)
    return path


def test_a_model_file_opens_whole(model, room):
    original, opened = desc3d.compose("equivariant"), desc3d.compose(model)
    assert (opened.spec, opened.provenance) == (original.spec, original.provenance)
    np.testing.assert_array_equal(*(desc3d.describe(room[0], 20, each).descriptors for each in (original, opened)))
    assert desc3d.compose(f"{model}+self").ready


def with_header(**changes):
    def rewrite(content):
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["desc3d"]) | changes
        return safetensors.torch.save(safetensors.torch.load(content), {"desc3d": json.dumps(header)})

    return rewrite


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "truncated"),
        (lambda content: content[:100], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: b"PK\x03\x04" + bytes(100), "not a desc3d model"),
        (lambda content: safetensors.torch.save({"weight": torch.ones(2)}), "not a desc3d model"),
        (with_header(format=99), "newer desc3d"),
        (with_header(spec={"stages": ["spherical", "s2cnn"]}), "weights do not fit"),
        (with_header(spec={"stages": ["sparkle"]}, plugins={"sparkle": "desc3d-glitter"}), "install desc3d-glitter"),
    ],
)
def test_a_damaged_or_foreign_model_is_named_as_such(desc, model, damage, message):
    model.write_bytes(damage(model.read_bytes()))
    result = desc("compose", model)
    assert result.returncode == 2 and message in result.stderr and model.name in result.stderr


def test_format_1_files_still_open():
    folder = Path(__file__).with_name("formats")
    stored = desc3d.Features.load(folder / "features-1.npz")
    fresh = desc3d.describe(stored.keypoints, np.arange(len(stored)), folder / "model-1.safetensors", stored.radius)
    np.testing.assert_allclose(fresh.descriptors, stored.descriptors, atol=1e-3)
    assert fresh.model == stored.model


@pytest.mark.parametrize("entry", registry.entries(), ids=lambda entry: entry.name)
def test_every_catalogue_entry_loads(desc, entry):
    assert desc("plugins", entry.name).stdout.startswith(f"{entry.name}: {entry.kind} from desc3d")
    if entry.kind == "preset":
        assert desc3d.compose(entry.name).ready == bool(entry.weights)
    else:
        assert registry.get(entry.kind, entry.name).kind == entry.kind


@pytest.mark.parametrize(
    "text",
    [
        "stages: " + "[" * 30 + "]" * 30,
        "stages: " + "[" * 60_000,
        "stages: &all [*all]",
        "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
    ],
    ids=["deep", "endless", "circular", "doubling"],
)
def test_a_spec_past_the_limits_of_nesting_and_size_is_refused(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(desc3d.InputError, match=r"spec\.yaml.*nested 20 deep"):
        desc3d.compose(tmp_path / "spec.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "Spec.YAML").write_bytes(
        "# é\r\nstages:\r\n  - points\r\nradius: &r 0.2\r\nvoxel: *r\r\n".encode(encoding)
    )
    assert (
        desc3d.compose(tmp_path / "Spec.YAML").spec
        == desc3d.compose({"stages": ["points"], "radius": 0.2, "voxel": 0.2}).spec
    )
