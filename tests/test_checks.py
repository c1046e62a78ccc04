"""Each check catches the fault that it is for."""

import pytest
import torch
from torch import nn

from desc3d import registry, testing
from desc3d.interfaces import Detector, Encoder, Layout, Orienter, Pooler, Port, Representation, Solver


class Sound(Encoder):
    takes = (Layout.SPHERE,)

    @classmethod
    def gives(cls, config, given):
        return Port(Layout.VECTOR, (6,))

    def __init__(self, config, wiring):
        super().__init__(config, wiring)
        self.linear = nn.Linear(self.given.size, 6)

    def forward(self, signal):
        return self.linear(signal.flatten(1))


def changed(change, **declared):
    return type("Changed", (Sound,), {"forward": lambda self, x: change(self, Sound.forward(self, x)), **declared})


def remembering(self, code):
    self.scale = 2.0 if self.training else getattr(self, "scale", 1.0)
    return self.scale * code


class First(Pooler):
    takes = (Layout.SET,)

    def forward(self, members):
        return members[:, 0]


class Fixed(Orienter):
    def from_patches(self, patches):
        return torch.eye(3).repeat(len(patches), 1, 1), torch.ones(len(patches), dtype=bool)


class FirstRow(Representation):
    @classmethod
    def gives(cls, config):
        return Port(Layout.VECTOR, (3,))

    def forward(self, patches):
        return torch.from_numpy(patches.centres - patches.scan.cloud.points[0]).float()


class Repeating(Detector):
    def select(self, points, count, radius, rng):
        return rng.integers(2, size=count)


class Idle(Solver):
    def solve(self, matches, tolerance, rng):
        return torch.eye(4).double().numpy()


@pytest.fixture(autouse=True)
def forget_components():
    yield
    registry._catalogue.cache_clear()


@pytest.mark.parametrize(
    ("component", "check"),
    [
        (changed(lambda self, code: code[:, :5]), "shapes"),
        (changed(lambda self, code: code.double()), "shapes"),
        (changed(lambda self, code: code.detach()), "gradients"),
        (changed(lambda self, code: code + code.detach()), "gradients"),
        (changed(lambda self, code: code, invariant=True), "rotation"),
        (changed(lambda self, code: code, gives=classmethod(lambda *_: Port(Layout.VECTOR, (6,), True))), "rotation"),
        (changed(lambda self, code: code - code.mean(0)), "batch independence"),
        (changed(lambda self, code: code @ torch.eye(6)), "device"),
        (changed(lambda self, code: code + torch.from_numpy(0 * code.detach().numpy())), "device"),
        (changed(lambda self, code: (code + 300) - 300, takes_bfloat16=True), "bfloat16"),
        (changed(remembering), "saving"),
        (First, "point order"),
        (FirstRow, "point order"),
        (Fixed, "rotation"),
        (Repeating, "keypoints"),
        (Idle, "poses"),
    ],
)
def test_a_fault_is_found(component, check):
    registry.add("faulty", component)
    assert check in {finding.check for finding in testing.findings("faulty") if finding.outcome == "failed"}


def test_the_command_and_the_assertion(desc):
    registry.add("mine", Sound)
    passing = desc("plugins", "check", "mine")
    assert passing.returncode == 0 and "passed   gradients" in passing.stdout
    registry.add("mine", changed(lambda self, code: code[:, :5]))
    failing = desc("plugins", "check", "mine")
    assert failing.returncode == 1 and "failed   shapes: code has shape (24, 5); declared is (24, 6)" in failing.stdout
    with pytest.raises(AssertionError, match=r"shapes \(in flare\+spherical\+mine"):
        testing.check("mine")
    assert desc("plugins", "check", "absent").returncode == 2
