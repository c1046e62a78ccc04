"""Seeded property tests: what turns with the patch, and what does not."""

import numpy as np
import pytest
import torch

import desc3d
from desc3d.geometry import Patches, Scan, random_rotation
from desc3d.harmonics import SO3Transform, rotate_spectrum, spectrum_size
from desc3d.interfaces import Batch
from desc3d_plugins.encoders.correlation import Correlation, support_rotations

SEEDS = range(4)


def untrained(*stages):
    pipeline = desc3d.compose({"stages": list(stages)}).eval()
    pipeline.ready = True
    return pipeline


def relative(a, b):
    return np.linalg.norm(a - b, axis=1) / np.linalg.norm(b - b.mean(0), axis=1).mean()


@pytest.mark.parametrize("seed", SEEDS)
def test_correlation_commutes_with_any_rotation(seed):
    torch.manual_seed(seed)
    layer = Correlation((2, 3), (6, 6), support_rotations("near", 6, on_sphere=False), on_sphere=False)
    spectrum = torch.randn(spectrum_size(6), 1, 2)
    rotation = torch.tensor(random_rotation(np.random.default_rng(seed))).float()[None]

    def turn(x):
        return rotate_spectrum(x.flatten(1), rotation, 6).transpose(0, 1)

    torch.testing.assert_close(layer(turn(spectrum)), turn(layer(spectrum)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bandwidth", [4, 8])
def test_encoder_commutes_exactly_with_grid_turns_about_z(bandwidth):
    encoder = untrained("spherical", {"s2cnn": {"bandwidth": bandwidth, "channels": 4}}).stages["s2cnn_0"]
    signal = torch.rand(2, 8, 16, 16, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(encoder(signal.roll(6, 3)), encoder(signal).roll(3, 3), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_code_turns_with_the_cloud(room, seed):
    pipeline, rotation = untrained("spherical", "s2cnn", "none"), random_rotation(np.random.default_rng(seed))

    def spectrum(points, frame):
        scan = Scan(points, 0.3, voxel=0)
        batch = Batch([Patches(scan, scan.to_local(points[::200]).astype(np.float32))], torch.device("cpu"))
        code = pipeline(batch, ["code"])["code"].detach()
        frames = torch.tensor(frame).float().expand(len(code), 3, 3)
        return rotate_spectrum(SO3Transform(4).analyse(code[:, 0]), frames, 4).flatten(1).numpy()

    original, turned = spectrum(room[0], np.eye(3)), room[0] @ rotation.T
    assert np.median(relative(spectrum(turned, rotation), original)) < 0.1
    assert np.median(relative(spectrum(turned, np.eye(3)), original)) > 0.3


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("pipeline", ["equivariant", "equivariant+self", "equivariant+shot"])
def test_descriptors_ignore_rotation_and_point_order(room, pipeline, seed):
    rng = np.random.default_rng(seed)
    rotation, order, rows = random_rotation(rng), rng.permutation(len(room[0])), np.arange(0, len(room[0]), 60)
    before = desc3d.describe(room[0], rows, pipeline)
    after = desc3d.describe(room[0][order] @ rotation.T, np.argsort(order)[rows], pipeline)
    # ReLU on a grid is only nearly equivariant. A frame read from the code takes on that error, and adds to it.
    limit = 0.2 if "self" in pipeline else 0.15
    assert np.median(relative(after.descriptors, before.descriptors)) < limit
    assert np.median(np.abs(after.frames - rotation @ before.frames).max((1, 2))) < 0.1
    np.testing.assert_allclose(np.linalg.det(after.frames), 1, atol=1e-4)


def test_an_orienter_before_the_representation_turns_the_patch(room):
    pipeline, rows = untrained("flare", "spherical", "s2cnn"), np.arange(0, len(room[0]), 200)
    rotation = random_rotation(np.random.default_rng(0))
    before, after = (desc3d.describe(points, rows, pipeline).descriptors for points in (room[0], room[0] @ rotation.T))
    assert np.median(relative(after, before)) < 1e-3


@pytest.mark.parametrize(("config", "degrees"), [({}, 0.1), ({"cells": 16, "ascent": 0, "bandwidth": 12}, 15)])
def test_self_orientation_finds_a_planted_peak(config, degrees):
    orienter = untrained("spherical", "s2cnn", {"self": config}).stages["self_0"]
    peaks = torch.tensor(np.array([random_rotation(np.random.default_rng(seed)) for seed in range(50)])).float()
    at_identity = torch.cat([torch.eye(2 * degree + 1).flatten() for degree in range(4)])
    frames, reliable = orienter.from_code(
        rotate_spectrum(at_identity[:, None].repeat(1, 50), peaks.mT, 4).transpose(0, 1)
    )
    cosines = ((frames * peaks).sum((1, 2)) - 1) / 2
    assert reliable.all()
    assert cosines.median() > np.cos(np.radians(degrees))


def test_the_papers_rule_prefers_a_broad_peak_to_a_spike():
    orienter = untrained("spherical", "s2cnn", {"self": {"cells": 5}}).stages["self_0"]
    grid = torch.zeros(1, 8, 8, 8)
    grid[0, 1, 4, 4] = 9
    grid[0, 5, [7, 0, 1, 0], [0, 0, 0, 1]] = torch.tensor([2.0, 3, 2, 2])  # wraps in alpha
    assert np.unravel_index(orienter._densest_cell(grid).item(), (8, 8, 8)) == (5, 0, 0)
