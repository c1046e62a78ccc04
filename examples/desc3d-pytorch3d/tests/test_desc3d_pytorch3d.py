import numpy as np
import pytest
import torch

import desc3d
from desc3d.datasets import open_dataset
from desc3d.geometry import Scan
from desc3d.testing import check

pytest.importorskip("pytorch3d")


@pytest.mark.parametrize("name", ["p3d-renders", "p3d-chamfer"])
def test_it_does_what_it_declares(name):
    check(name)


def test_its_images_are_the_built_in_ones():
    scan = Scan(open_dataset("simulated")[0].cloud(0), 0.3, voxel=0)
    positions = scan.points[::4000].astype(np.float32)
    ours, theirs = (
        desc3d.compose(name).infer(scan, positions, ["signal"])["signal"] for name in ("renders", "p3d-renders")
    )
    assert (ours > 0).mean() > 0.3 and (abs(ours - theirs) < 1e-4).mean() > 0.999


def test_its_chamfer_loss_is_the_built_in_one():
    batch = dict(zip(["decoded", "target"], torch.rand(2, 4, 100, 3, generator=torch.manual_seed(0)), strict=True))
    ours, theirs = (desc3d.compose(name).losses[f"{name}_0"](batch) for name in ("chamfer", "p3d-chamfer"))
    assert theirs == pytest.approx(float(ours), rel=1e-4)
