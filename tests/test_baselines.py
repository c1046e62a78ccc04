"""The tensor field network, and the descriptors that the papers are measured against."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import desc3d
from desc3d.geometry import Patches, Scan, make_pose, move
from desc3d.harmonics import SO3Transform, rotate_spectrum
from desc3d.pipelines.composing import plan_of
from desc3d_plugins.decoders.folding import Folding

ROTATION = Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix()


def test_tfn_is_equivariant_to_rounding_and_ignores_the_points_order():
    tfn, generator = desc3d.compose("tfn").stages["tfn_0"], torch.Generator().manual_seed(0)
    points, rotation = torch.rand(3, 50, 3, generator=generator) - 0.3, torch.tensor(ROTATION).float()
    points[:, 0] = 0
    before, after = (SO3Transform(4).analyse(tfn(own).flatten(0, 1)) for own in (points, points.flip(1) @ rotation.T))
    before, after = (
        rotate_spectrum(spectrum, frame.expand(3, 3, 3), 4)
        for spectrum, frame in ((before, torch.eye(3)), (after, rotation))
    )
    assert (before - after).norm() < 1e-5 * before.norm() < 1e-4 * (before - before.roll(1, 0)).norm()


@pytest.mark.parametrize("other", ["flare", "self", "folding", "saliency"])
def test_tfns_code_is_accepted(other):
    names = plan_of(["tfn", other]).name.split("+")
    assert names.index("tfn") < names.index(other)


def test_only_building_tfn_imports_e3nn():
    script = "import sys, desc3d.testing as t; list(t.hybrids.runnable('encoder')); print('e3nn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_point_pair_features_are_their_definition(room):
    scan, frame = Scan(room[0], 0.3, voxel=0), ROTATION.astype(np.float32)
    patches = Patches(scan, scan.points[[700]].astype(np.float32), frame[None])
    offsets = scan.points - scan.points[700]
    distances = np.linalg.norm(offsets, axis=1)
    rows = np.argsort(distances)[1 : np.count_nonzero(distances <= 1)]
    directions, normals, z = offsets[rows] / distances[rows, None], scan.normals[rows], frame[:, 2]
    angles = np.arccos(np.c_[directions @ z, (normals * directions).sum(1), normals @ z])
    ppf = desc3d.compose("ppf").stages["ppf_0"]
    np.testing.assert_allclose(
        ppf.target(patches, len(rows))[0], 2 * np.c_[angles / np.pi, distances[rows]] - 1, atol=1e-3
    )
    assert ppf(replace(patches, centres=patches.centres + 99, _found={})).isfinite().all()


@pytest.mark.parametrize("name", ["shot352", "ppf+pointnet+folding"])
def test_a_baseline_ignores_the_pose(room, name):
    pipeline, rows = desc3d.compose(name).eval(), np.arange(0, 5000, 100)
    pipeline.ready = True
    before, after = (
        desc3d.describe(x, rows, pipeline).descriptors for x in (room[0], move(room[0], make_pose(ROTATION)))
    )
    moved, apart = (np.median(np.linalg.norm(before - other, axis=1)) for other in (after, np.roll(before, 1, 0)))
    assert moved < 0.01 * apart


def test_ppf_foldnet_rebuilds_the_features_and_a_decoder_of_points_is_refused(monkeypatch):
    pipeline = desc3d.compose("ppf+pointnet+folding")
    batch = pipeline(next(desc3d.batches(pipeline)), ["signal", "decoded", "target"])
    assert batch["decoded"].shape == (32, 256, 4) and torch.equal(batch["target"], batch["signal"])
    monkeypatch.setattr(Folding, "any_channels", False)
    with pytest.raises(desc3d.InputError, match="it gives points in space"):
        desc3d.compose("ppf+pointnet+folding")
