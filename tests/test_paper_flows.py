"""The interfaces carry all three papers' flows. Toy components stand in for the multi-view ones and UKPGAN's."""

import numpy as np
import pytest
import torch
from torch import nn

import desc3d
from desc3d import registry
from desc3d.datasets import open_dataset
from desc3d.interfaces import Decoder, Encoder, Group, Head, Layout, Loss, Needs, Orienter, Pooler, Port, Representation
from desc3d.training.sampling import Sampler


class LeftFrame(Orienter):
    right_handed = False

    def from_patches(self, patches):
        return torch.diag(torch.tensor([1.0, -1, 1])).repeat(len(patches), 1, 1), torch.ones(len(patches), dtype=bool)


class Views(Representation):
    """Learned cameras, with a range penalty and an optimiser of their own."""

    learns = True
    brings = ("left",)

    @classmethod
    def gives(cls, config):
        return Port(Layout.IMAGES, (3, 1, 4, 4))

    def __init__(self, config, wiring):
        super().__init__(config, wiring)
        self.cameras = nn.Parameter(2 * torch.eye(3))

    def forward(self, patches):
        return (torch.from_numpy(patches.within().sample(16)) @ self.cameras).mT.reshape(-1, 3, 1, 4, 4)

    def groups(self):
        return [Group([self.cameras], every=10, clip=1e-3, schedule=lambda step: 1.0)]

    def penalty(self):
        return (self.cameras.abs() - 1).relu().mean()


class ViewNet(Encoder):
    takes = (Layout.IMAGES,)

    @classmethod
    def gives(cls, config, given):
        return Port(Layout.IMAGES, (given.shape[0], 2, *given.shape[2:]))

    def __init__(self, config, wiring):
        super().__init__(config, wiring)
        self.conv = nn.Conv2d(1, 2, 3, padding=1)

    def forward(self, views):
        return self.conv(views.flatten(0, 1)).unflatten(0, views.shape[:2])


class Attend(Pooler):
    def forward(self, members):
        return (members.softmax(1) * members).sum(1)


class Margin(Loss):
    needs = Needs.PAIRS

    def forward(self, batch):
        table = torch.cdist(*batch["descriptors"].chunk(2))
        return (1 + table.diag() - table.where(batch.apart, 9).amin(1)).relu().mean()


class Voxels(Representation):
    brings = ("left",)

    @classmethod
    def gives(cls, config):
        return Port(Layout.VOLUME, (3, 2, 2, 2))

    def forward(self, patches):
        return torch.from_numpy(patches.within().sample(8)).mT.reshape(-1, 3, 2, 2, 2)


class Dense(Encoder):
    takes = (Layout.VOLUME,)

    @classmethod
    def gives(cls, config, given):
        return Port(Layout.VECTOR, (6,))

    def __init__(self, config, wiring):
        super().__init__(config, wiring)
        self.linear = nn.Linear(self.given.size, 6)

    def forward(self, signal):
        return self.linear(signal.flatten(1))


class Scored(Head):
    takes = (Layout.VECTOR,)
    scores = True

    @classmethod
    def gives(cls, config, given):
        return Port(Layout.VECTOR, (given.size - 1,))

    def forward(self, code):
        return code[:, 1:], code[:, :1]


class Distil(Pooler):
    removes = "keypoints"
    also = ("scores",)

    def forward(self, members, scores):
        return (members * scores.sigmoid()).amax(1)


class Tree(Decoder):
    brings = ("chamfer",)

    def __init__(self, config, wiring):
        super().__init__(config, wiring)
        self.linear = nn.Linear(self.given.size, 3 * config.points)

    def forward(self, code):
        return self.linear(code).unflatten(1, (-1, 3))


class Critic(Loss):
    """An adversary: it trains on detached scores, and judges the detector with its own weight frozen."""

    needs = Needs.SHAPES
    reads = ("scores",)

    def __init__(self, config, wiring):
        super().__init__(config, wiring)
        self.slope = nn.Parameter(torch.ones(()))

    def groups(self):
        return [Group([self.slope], rate=5)]

    def forward(self, batch):
        share = batch["scores"].sigmoid().mean()
        return self.slope * (share.detach() - 1 / 6) - self.slope.detach() * share


class Mirror(Loss):
    needs = Needs.SHAPES
    reads = ("code", "scores")

    def forward(self, batch):
        points = batch.keypoints[batch.owner == 0]
        twin = torch.cdist(points * torch.tensor([-1, 1, 1]), points).argmin(1)
        return sum((batch[name][: len(twin)] - batch[name][twin]).abs().mean() for name in self.reads)


TOYS = Views, ViewNet, Attend, Margin, Voxels, Dense, Scored, Distil, Tree, Critic, Mirror
MULTIVIEW = "margin+embedding+attend+viewnet+views"
UKPGAN = "tree+mirror+distil+critic+scored+dense+voxels"


@pytest.fixture(autouse=True)
def toys():
    for toy in TOYS:
        registry.add(toy.__name__.lower(), toy)
    registry.add("left", LeftFrame)
    yield
    registry._catalogue.cache_clear()


@pytest.mark.parametrize(
    ("shorthand", "order", "needs", "size"),
    [
        ("folding+s2cnn+spherical", "spherical+s2cnn+flare+folding+chamfer", Needs.PATCHES, 84),
        (MULTIVIEW, "left+views+viewnet+attend+embedding+margin", Needs.PAIRS, 32),
        (UKPGAN, "left+voxels+dense+scored+distil+tree+mirror+critic+chamfer", Needs.SHAPES, 5),
    ],
)
def test_each_flow_wires_trains_and_describes(tmp_path, room, shorthand, order, needs, size):
    fresh = desc3d.compose(shorthand)
    assert (fresh.plan.name, fresh.plan.needs) == (order, needs)
    trained = desc3d.train(shorthand, tmp_path / "model.safetensors", steps=2, batch=2)
    for (name, before), after in zip(fresh.named_parameters(), trained.parameters(), strict=True):
        # Batch norm cancels the bias before it, which so has no gradient.
        assert not torch.equal(before, after) or ("correlations" in name and "bias" in name), name
    descriptors = desc3d.describe(room[0], 10, tmp_path / "model.safetensors").descriptors
    assert descriptors.shape == (10, size) and np.ptp(descriptors, axis=0).any()


def test_a_group_moves_only_on_its_own_steps(tmp_path):
    once, still_once = (desc3d.train(MULTIVIEW, tmp_path / f"{n}.safetensors", steps=n, batch=4) for n in (1, 5))
    assert torch.equal(once.stages["views_0"].cameras, still_once.stages["views_0"].cameras)


def test_detecting_stops_at_the_scores():
    stages = desc3d.compose(UKPGAN).stages_for(["scores"])
    assert [type(stage) for stage in stages] == [LeftFrame, Voxels, Dense, Scored]


def test_the_code_is_turned_for_a_pair_loss_but_not_for_a_decoder():
    def run(shorthand):
        pipeline = desc3d.compose(shorthand)
        batch = Sampler(pipeline.plan, [open_dataset(None)], pipeline.device, held_out=False).batch(0)
        pipeline.objective(batch)
        return batch

    assert "frames" not in run("spherical+s2cnn+folding")
    both = run("spherical+s2cnn+folding+contrastive")
    assert "frames" in both and both["code"].shape[1:] == (1, 8, 8, 8)


def test_a_left_handed_frame_turns_the_patch_and_never_the_code():
    assert desc3d.compose("s2cnn+left").plan.name.startswith("left+spherical+s2cnn")
    with pytest.raises(desc3d.InputError, match=r"left-handed.*these fit: axis, flare"):
        desc3d.compose({"stages": ["spherical", "s2cnn", "left"]})


def test_losses_that_need_different_batches_are_refused():
    with pytest.raises(desc3d.InputError, match="both pairs and shapes"):
        desc3d.compose(f"{UKPGAN}+margin")
