"""Every combination that the declarations allow works, and every built-in does what it declares."""

from itertools import permutations

import pytest
import torch

import desc3d
from desc3d import registry, testing
from desc3d.geometry import Patches, Scan
from desc3d.interfaces import Layout, Port
from desc3d.pipelines.composing import plan_of


def test_every_combination_resolves_and_every_pair_of_components_runs(subtests):
    plans = list(testing.combinations())
    used = {part.name for plan in plans for part in (*plan.stages, *plan.losses)}
    assert used == {entry.name for entry in testing.hybrids.runnable(*registry.STAGE_KINDS, "loss")}
    for plan in testing.covering(plans):
        with subtests.test(plan.name):
            testing.exercise(plan)


@pytest.mark.parametrize("entry", registry.entries(), ids=lambda entry: entry.name)
def test_a_built_in_does_what_it_declares(entry):
    if entry.kind != "preset" and (absent := entry.load().absent()):
        pytest.skip(f"{absent} is not installed")
    testing.check(entry.name)


@pytest.mark.parametrize(
    ("shorthand", "resolved"),
    [
        ("sdv+conv3d+folding", "sdv-frame+sdv+conv3d+folding+chamfer"),
        ("spherical+s2cnn+topnet", "spherical+s2cnn+flare+topnet+chamfer"),
        ("renders+l2net+softview+folding", "normal+renders+l2net+softview+embedding+folding+chamfer"),
        ("spherical+s2cnn+softview+triplet", "flare+spherical+s2cnn+softview+triplet"),
        ("sdv+l2net+max+triplet", "sdv-frame+sdv+l2net+max+embedding+triplet"),
        ("spherical+conv3d+flare+triplet", "flare+spherical+conv3d+triplet"),
        ("points+pointnet+topnet", "flare+points+pointnet+topnet+chamfer"),
        ("s2cnn+self+max", "spherical+s2cnn+self+max+contrastive"),
        ("s2cnn+self+embedding+folding", "spherical+s2cnn+self+embedding+folding+chamfer+contrastive"),
        ("saliency+corners", "sdv-frame+sdv+conv3d+saliency+distillation+topnet+corners+wgan+chamfer"),
    ],
)
def test_a_hybrid_is_filled_in_alike_in_any_order(shorthand, resolved):
    assert {plan_of(names).name for names in permutations(shorthand.split("+"))} == {resolved}
    testing.exercise(desc3d.compose(shorthand).plan)


@pytest.mark.parametrize("encoder", [entry.name for entry in registry.entries("encoder")])
def test_saliency_sits_on_each_encoder(encoder, room):
    pipeline = testing.tiny(plan_of([encoder, "saliency"]))
    testing.exercise(pipeline.plan)
    pipeline.ready = True
    assert len(set(desc3d.detect(room[0][::20], 10, pipeline).scores)) == 10


@pytest.mark.parametrize(
    ("shorthand", "message"),
    [
        ("renders+s2cnn", "'s2cnn' cannot follow 'renders': it takes sphere.*these fit: l2net, mlp"),
        ("conv3d+self", r"'self' cannot follow 'conv3d': it takes SO\(3\).*at the start: axis, flare"),
        ("s2cnn+sdv-frame+peak", "left-handed.*these fit: axis, flare"),
        ("saliency+triplet", "for triplet and for wgan.*fit with shapes: chamfer"),
        ("folding+topnet", "already has a decoder"),
    ],
)
def test_what_cannot_work_is_refused_with_what_would(shorthand, message):
    with pytest.raises(desc3d.InputError, match=message):
        desc3d.compose(shorthand)


@pytest.mark.parametrize(
    ("stages", "resolved"),
    [
        (["normal", "renders"], "normal+renders+l2net+softview+embedding+triplet"),
        (["normal", "l2net"], "normal+renders+l2net+softview+embedding+triplet"),
        (["xyz", "saliency"], "xyz+mlp+saliency+distillation+topnet+wgan+chamfer"),
        (["shot", "spherical"], "shot+spherical+s2cnn+contrastive"),
    ],
)
def test_missing_stages_go_among_the_written_ones(stages, resolved):
    assert desc3d.compose({"stages": stages}).plan.name == resolved


def test_a_fallback_never_replaces_a_written_value():
    assert desc3d.compose({"stages": ["spherical", "s2cnn", "max"]}).plan.descriptor.size == 32
    with pytest.raises(desc3d.InputError, match="a single number"):
        desc3d.compose({"stages": ["spherical", {"s2cnn": {"code_channels": 1}}, "max"]})


def test_slices_are_read_as_views_and_shells_as_slices():
    volume, sphere = Port(Layout.VOLUME, (2, 3, 4, 5)), Port(Layout.SPHERE, (3, 4, 4), turns=True)
    for port in volume, sphere:
        tensor, images = torch.rand(6, *port.shape), list(port.readings())[-1]
        views = port.read_as(images, tensor)
        assert views.shape[1:] == images.shape and not images.turns
        assert torch.equal(views[:, 1, 0], tensor[:, 0, 1] if port is volume else tensor[:, 1])


def test_a_renderers_target_ignores_the_axes_that_its_cameras_ignore(room):
    scan, renders = Scan(room[0], 0.3, voxel=0), desc3d.compose("renders").stages["renders_0"]
    frames = torch.eye(3).repeat(3, 1, 1)
    spun = frames @ torch.tensor([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, 1]])
    one, other = (Patches(scan, scan.points[:3].astype("float32"), own.numpy()) for own in (frames, spun))
    torch.testing.assert_close(renders(one), renders(other))
    torch.testing.assert_close(renders.target(one, 32), renders.target(other, 32))
