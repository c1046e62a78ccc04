"""The training loop, through Python and as a user runs it."""

import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from scipy.spatial.distance import pdist
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import desc3d
from conftest import DESC, write_ply, write_scene
from desc3d.datasets import open_dataset
from desc3d.interfaces import Needs
from desc3d.training import loop
from desc3d.training.examples import make_example
from desc3d.training.sampling import Sampler

TINY = """\
stages: [spherical: {bandwidth: 4, shells: 3}, s2cnn: {layers: 1, channels: 4}, folding: {points: 32}]
train: {steps: 150, batch: 8, validate_every: 25}
"""
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def job(tmp_path_factory, room):
    """A tiny spec, and a folder of unlabelled scans."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "tiny.yaml").write_text(TINY)
    write_ply(folder / "scans" / "Kitchen.PLY", room[0][::3])
    np.save(folder / "scans" / "hall.npy", room[1][::3])
    (folder / "scans" / "._Kitchen.PLY").write_text("a resource fork")
    return folder / "tiny.yaml", folder / "scans"


def command(job, out):
    return [DESC, "compose", job[0], "--train", "--data", job[1], "--out", out]


@pytest.fixture(scope="module")
def unbroken(job):
    out = job[0].with_name("unbroken.safetensors")
    subprocess.run(command(job, out), check=True, capture_output=True)
    return out


def scalars(model, tag):
    return {event.step: event.value for event in EventAccumulator(str(model.with_suffix(".run"))).Reload().Scalars(tag)}


def test_it_learns_logs_and_keeps_the_best(unbroken):
    validation, provenance = scalars(unbroken, "validation/loss"), desc3d.compose(unbroken).provenance
    assert list(scalars(unbroken, "training/chamfer")) == list(range(1, 151))
    assert validation[150] < 0.9 * validation[25]
    assert provenance["step"] == min(validation, key=validation.get)
    assert (provenance["data"], provenance["seed"]) == (["scans"], 0)


def test_a_later_worse_model_is_not_kept(job, tmp_path):
    spec = {"stages": ["pointnet", "folding"], "train": {"batch": 4, "validate_every": 1, "learning_rate": 3.0}}
    model = desc3d.train(spec, tmp_path / "m.safetensors", job[1], steps=8)
    validation = scalars(tmp_path / "m.safetensors", "validation/loss")
    assert model.provenance["step"] == min(validation, key=validation.get) < 8


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_resuming_gives_the_file_of_an_unbroken_run(job, unbroken, tmp_path, stop):
    out = tmp_path / "model.safetensors"

    def allow_interrupts():  # a shell ignores them in its background jobs
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command(job, out), stderr=subprocess.PIPE, text=True, preexec_fn=allow_interrupts) as run:
        while run.poll() is None and not (tmp_path / "model.run" / "checkpoint.safetensors").exists():
            time.sleep(0.005)
        run.send_signal(stop)
        assert "Traceback" not in run.communicate()[1]
    assert run.returncode and not out.exists()

    other = subprocess.run([*command(job, out), "--seed", "1"], capture_output=True, text=True)
    assert other.returncode == 2 and "unfinished run" in other.stderr
    assert "Resuming at step" in subprocess.run(command(job, out), check=True, capture_output=True, text=True).stderr
    assert out.read_bytes() == unbroken.read_bytes()
    assert scalars(out, "training/chamfer") == scalars(unbroken, "training/chamfer")


def test_an_earlier_model_is_replaced_only_when_asked(desc, job, tmp_path):
    out = tmp_path / "tiny.safetensors"
    out.write_bytes(b"earlier")
    arguments = "compose", job[0], "--train", "--data", job[1], "--steps", 1
    refused = desc(*arguments)
    assert refused.returncode == 2 and "already exists" in refused.stderr and out.read_bytes() == b"earlier"
    assert desc(*arguments, "--force").returncode == 0
    assert desc3d.compose(out).ready


def test_two_runs_cannot_share_a_folder(job, tmp_path):
    (tmp_path / "m.run").mkdir()
    with FileLock(tmp_path / "m.run" / "lock"), pytest.raises(desc3d.InputError, match="Another process"):
        desc3d.train(job[0], tmp_path / "m.safetensors", job[1], steps=1)


def test_the_seed_decides_the_result_and_the_callers_generator_is_untouched(job, tmp_path):
    state = torch.get_rng_state()
    models = [desc3d.train(job[0], tmp_path / f"{n}.safetensors", job[1], steps=2, seed=n // 2) for n in range(3)]
    assert models[0].fingerprint() == models[1].fingerprint() != models[2].fingerprint()
    assert torch.equal(state, torch.get_rng_state())


def test_fine_tuning_starts_from_the_given_weights(job, tmp_path):
    tuned = desc3d.train("equivariant", tmp_path / "m.safetensors", job[1], fine_tune=True, steps=1, batch=4)
    shipped = desc3d.compose("equivariant")
    assert tuned.provenance["started_from"] == shipped.provenance
    for ours, theirs in zip(tuned.parameters(), shipped.parameters(), strict=True):
        assert (ours - theirs).abs().max() < 2 * shipped.spec.train.learning_rate


def test_scans_in_another_unit_are_refused_until_a_radius_is_given(desc, job, room, tmp_path):
    write_ply(tmp_path / "mm" / "a.ply", 1000 * room[0][::3])
    arguments = "compose", job[0], "--train", "--data", "mm", "--steps", 1
    assert "--radius auto" in desc(*arguments).stderr
    assert desc(*arguments, "--radius", "auto").returncode == 0


@pytest.mark.parametrize("layout", ["simulated", "3dmatch", "folder"])
def test_pairs_show_the_same_places(room, tmp_path, layout):
    data = write_scene(tmp_path, room[:2], {(1, 0): room[2]})
    if layout == "folder":
        (data / "gt.log").unlink()
    pipeline = desc3d.compose("equivariant")
    sampler = Sampler(pipeline.plan, [open_dataset(None if layout == "simulated" else data)], pipeline.device, False)
    anchors, partners = pipeline(sampler.batch(0))["descriptors"].detach().chunk(2)
    table = torch.cdist(anchors, partners)
    assert (table < table.diag()[:, None]).float().mean(1).median() < 0.05


def test_jitter_gives_the_scans_of_a_pair_different_scales():
    spec = desc3d.compose({"stages": ["points", "pointnet"], "train": {"scale_jitter": 0.3}}).spec
    example = make_example(open_dataset(None)[9], spec, Needs.PAIRS, np.random.default_rng(0))
    ours, theirs = (scan.to_cloud(own[:50]) for scan, own in zip(example.scans, example.positions, strict=True))
    assert abs(np.log(example.scans[0].radius / example.scans[1].radius)) > 0.02
    assert abs(pdist(ours) - pdist(theirs)).mean() < 0.15 * example.scans[1].radius


def test_cropping_cuts_scans_and_keeps_their_pairs_true():
    scene, spec = open_dataset(None)[0], desc3d.compose("equivariant").spec.model_copy(update={"voxel": 0})
    for crop in 0, 1:
        spec = spec.model_copy(update={"train": spec.train.model_copy(update={"crop": crop})})
        example = make_example(scene, spec, Needs.PAIRS, np.random.default_rng(1))
        assert (len(example.scans[0].points) < len(scene.cloud(1))) == bool(crop)
        assert abs(pdist(example.positions[0][:50]) - pdist(example.positions[1][:50])).mean() < 0.15


def test_validation_scans_are_held_out(tmp_path):
    data = write_scene(tmp_path, [np.eye(3)] * 12, {(i, i + 1): np.eye(4) for i in range(11)})
    dataset, rng = open_dataset(data), np.random.default_rng(0)
    for shorthand, seen in ("folding", lambda s: set(s.scans)), ("s2cnn", lambda s: {p.source for p in s.pairs}):
        samplers = [Sampler(desc3d.compose(shorthand).plan, [dataset], None, held) for held in (False, True)]
        training, validation = (seen(sampler._scene(dataset, rng)) for sampler in samplers)
        assert 9 in validation and not training & validation


@pytest.mark.parametrize(
    "spec",
    [
        "equivariant-paper",
        "multiview-paper",
        "ukpgan-paper",
        *sorted(set(EXAMPLES.rglob("*.yaml")) - set(EXAMPLES.glob("desc3d-*/*/*"))),
    ],
    ids=lambda s: Path(s).stem,
)
def test_the_paper_presets_and_the_ablations_take_training_steps(job, tmp_path, monkeypatch, spec):
    monkeypatch.setattr(loop, "_VALIDATION_BATCHES", 1)
    trained = desc3d.train(spec, tmp_path / "m.safetensors", job[1], steps=2, batch=2, points=32)
    for (name, before), after in zip(desc3d.compose(spec).named_parameters(), trained.parameters(), strict=True):
        assert "bias" in name or not torch.equal(before, after), name


def test_a_stage_that_no_loss_reaches_is_refused(tmp_path):
    with pytest.raises(desc3d.InputError, match="depends on 'embedding'"):
        desc3d.train({"stages": ["spherical", "s2cnn", "flare", "embedding", "folding"]}, tmp_path / "m.safetensors")


def test_a_model_is_never_trained_over_itself(desc, job, unbroken):
    before = unbroken.read_bytes()
    arguments = "compose", unbroken, "--train", "--data", job[1], "--steps", 1, "--force"
    assert "is an input" in desc(*arguments, "--out", unbroken).stderr
    assert "unbroken-retrained.safetensors" in desc(*arguments).stdout
    assert unbroken.read_bytes() == before


@pytest.fixture
def unfinished(job, tmp_path, monkeypatch):
    """Repeats a run that stopped just before it wrote its model."""
    shutil.copytree(job[1], tmp_path / "scans")

    def run(**options):
        return desc3d.train(job[0], tmp_path / "m.safetensors", tmp_path / "scans", steps=2, **options)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "_finish", lambda *_: 1 / 0)
        run()
    return run


def test_a_run_finishes_without_its_best_model(unfinished, tmp_path):
    (tmp_path / "m.run" / "best.safetensors").unlink()
    assert unfinished().provenance["step"] == 2


@pytest.mark.parametrize(("file", "message"), [("m.run/checkpoint.safetensors", "truncated"), ("scans/b.npy", "data")])
def test_a_damaged_or_outdated_checkpoint_needs_force(unfinished, room, tmp_path, file, message):
    with (tmp_path / file).open("wb") as changed:
        np.save(changed, room[0]) if file.endswith("npy") else None
    with pytest.raises(desc3d.InputError, match=f"{message}.*--force"):
        unfinished()
    assert unfinished(force=True).ready


def test_a_bad_file_is_met_before_anything_is_written(job, room, tmp_path):
    data = write_scene(tmp_path / "data" / "labelled", room[:2], {(1, 0): room[2]}).parent
    np.save(data / "labels.npy", np.arange(5))
    with pytest.raises(desc3d.InputError, match=r"labels\.npy"):
        desc3d.train(job[0], tmp_path / "m.safetensors", data)
    assert list(tmp_path.iterdir()) == [data]
