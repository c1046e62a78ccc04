"""UKPGAN's stages and losses, and the simulated shapes that it trains on."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import desc3d
from desc3d.datasets import open_dataset
from desc3d.geometry import Cloud, Patches, Scan, move, pick_radius
from desc3d.interfaces import Batch
from desc3d.training import loop
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids


def whole(pipeline, cloud, radius=None):
    scan = Scan(cloud, radius or pick_radius([cloud]), pipeline.spec.voxel)
    return Batch([Patches(scan, scan.to_local(cloud.points).astype(np.float32))], pipeline.device)


def naive_grid(offsets, side, sigma):
    offsets = offsets[offsets.any(1)] * side * np.sqrt(3) / 2
    cells = np.array(list(np.ndindex(side, side, side)))[:, ::-1] - (side - 1) / 2
    squares = np.square(cells[:, None] - offsets).sum(2)
    near = squares < (3 * sigma) ** 2
    grid = (near * np.exp(-squares / (2 * sigma**2))).sum(1) / np.maximum(near.sum(1), 1)
    grid[-1] = 0
    return grid / grid.sum()


@pytest.mark.parametrize(("side", "sigma"), [(8, 0.875), (5, 0.4), (16, 1.0), (3, 2.5)])
def test_grids_against_their_formula(side, sigma):
    scan = Scan(np.random.default_rng(0).normal(0, 0.7, (600, 3)), 1.0, voxel=0)
    centres = scan.points[np.linalg.norm(scan.points, axis=1) < 1][:5].astype(np.float32)
    sdv = desc3d.compose({"stages": [{"sdv": {"side": side, "sigma": sigma}}]}).stages["sdv_0"]
    for centre, grid in zip(centres, sdv(Patches(scan, centres)), strict=True):
        offsets = (scan.points.astype(np.float32) - centre).astype(float)
        expected = naive_grid(offsets[np.linalg.norm(offsets, axis=1) <= 1], side, sigma)
        assert np.abs(grid.numpy().ravel() - expected).sum() < 1e-4


def test_frames_and_grids_agree_with_3dsmoothnet(reference):
    points, data = reference("fragment")["points"].astype(float), reference("sdv")
    pipeline = desc3d.compose("ukpgan-paper")
    scan = Scan(points, pipeline.spec.radius, pipeline.spec.voxel)
    found = pipeline.infer(scan, scan.to_local(points[data["keypoints"]]).astype(np.float32), ["frames", "signal"])
    np.testing.assert_allclose(found["frames"].transpose(0, 2, 1), data["frames"], atol=1e-3)
    assert np.abs(found["signal"][:, 0] - data["grids"]).sum((1, 2, 3)).max() < 1e-3


@pytest.mark.parametrize("size", [(1, 1, 1), (80, 1, 1), (41, 41, 1)], ids=["point", "line", "plane"])
def test_degenerate_clouds_give_finite_output(size):
    points, pipeline = np.array(list(np.ndindex(size))) * 0.02, desc3d.compose("ukpgan")
    scan = Scan(points, 0.26, voxel=0)
    found = pipeline.infer(scan, scan.points.astype(np.float32), ["frames", "signal", "scores", "descriptors"])
    assert all(np.isfinite(array).all() for array in found.values())
    np.testing.assert_allclose(np.linalg.det(found["frames"]), -1, atol=1e-4)
    np.testing.assert_allclose(found["signal"].sum((1, 2, 3, 4)), found["valid"], atol=1e-5)
    assert found["valid"].all() == (len(points) > 1)
    assert np.isfinite(desc3d.detect(points, 4, radius=0.26).scores).all()


def test_the_paper_preset_has_the_papers_size():
    stages = desc3d.compose("ukpgan-paper").stages
    widths = [1, 32, 32, 64, 64, 128, 128]
    convolutions = 27 * np.dot(widths[:-1], widths[1:]) + 8**3 * 128 * 128
    assert sum(weight.numel() for weight in stages["conv3d_0"].parameters()) == convolutions
    assert [layer.out_features for layer in stages["saliency_0"].layers[::2]] == [512, 256, 129]
    topnet = stages["topnet_0"]
    assert topnet.root[-1].out_features == 2 * 8 and len(topnet.levels) == 5
    assert topnet(torch.zeros(1, 256)).shape == (1, 2048, 3)


@pytest.mark.parametrize("points", [1, 7, 100, 256])
def test_topnet_gives_any_number_of_points(points):
    topnet = desc3d.compose({"stages": ["xyz", {"topnet": {"points": points}}]}).stages["topnet_0"]
    assert topnet(torch.ones(3, 128)).shape == (3, points, 3)


@pytest.mark.parametrize(("reduce", "expected"), [("max", [0.3, 0.4, 1, 0]), ("mean", [0.15, 0.2, 0.5, 0])])
def test_distillation(reduce, expected):
    spec = {
        "stages": ["xyz", "mlp", {"saliency": {"size": 2}}, {"distillation": {"reduce": reduce, "standardise": False}}]
    }
    pooler = desc3d.compose(spec).stages["distillation_0"]
    summary = pooler(torch.tensor([[[3.0, 4], [-9, 0]]]), torch.tensor([[[0.0], [50]]]))
    torch.testing.assert_close(summary, pooler.linear(torch.tensor([expected], dtype=torch.float32)))


def test_symmetry_mirrors_in_the_clouds_own_plane():
    points, pipeline = (
        np.array([[1.0, 0, 0], [-1, 0, 0.1], [2, 5, 0], [-2, 5, 0], [2.1, 5, 0]]),
        desc3d.compose("symmetry"),
    )
    for viewpoint, expected in (None, (3 + 3 + 2) / 5), (np.zeros(3), 0):
        batch = whole(pipeline, Cloud(points, viewpoint=viewpoint), 0.5)
        batch.update(
            descriptors=torch.tensor([[0.0], [1], [7], [7], [5]]), scores=torch.tensor([[0.0], [2], [1], [1], [1]])
        )
        assert pipeline.losses["symmetry_0"](batch).item() == pytest.approx(expected)


@pytest.mark.parametrize("critic", ["vector", "pointwise"])
def test_the_critic_and_the_detector_pull_opposite_ways(critic):
    pipeline = desc3d.compose({"stages": ["xyz"], "losses": {"wgan": {"critic": critic, "points": 96}}})
    wgan, batch = pipeline.losses["wgan_0"], whole(pipeline, Cloud(np.eye(3)), 1.0)
    assert wgan.prior.mean() == pytest.approx(1 / 6, abs=1e-3)
    batch["scores"] = torch.full((60, 1), 2.0, requires_grad=True)
    optimiser = torch.optim.Adam(wgan.parameters(), 0.01)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for _ in range(60):
            optimiser.zero_grad()
            batch["scores"].grad = None
            (loss := wgan(batch)).backward()
            optimiser.step()
    assert batch["scores"].grad.sum() > 0  # too many are on, so they are pushed down
    assert loss.item() == pytest.approx((torch.tensor(2.0).sigmoid() - wgan.prior).abs().mean().item(), abs=0.01)


def test_corners_are_measured_at_corners_and_not_at_a_scans_border():
    steps, pipeline = np.array(list(np.ndindex(21, 21, 21))), desc3d.compose("corners")
    for viewpoint, on_surface in (None, (steps % 20 == 0).any(1)), (np.full(3, 50.0), (steps == 0).any(1)):
        points = steps[on_surface] * 1.0
        (patches,) = whole(pipeline, Cloud(points, viewpoint=viewpoint), 10.0).patches
        measure = dict(zip(map(tuple, points), pipeline.losses["corners_0"].measure(patches).tolist(), strict=True))
        assert measure[0, 0, 0] > 3 * max(measure[10, 0, 0], measure[10, 10, 0])
        assert (measure[20, 20, 0] > measure[0, 0, 0] / 3) == (viewpoint is None)


def test_corners_can_be_blurred_or_joined_by_inner_ones():
    steps = np.array(list(np.ndindex(21, 21, 21)))
    points = steps[(steps == 0).any(1)] * 1.0  # three walls

    def measure(place, **config):
        pipeline = desc3d.compose({"stages": ["xyz"], "losses": {"corners": config}})
        (patches,) = whole(pipeline, Cloud(points), 10.0).patches
        measures = pipeline.losses["corners_0"].measure(patches)
        return float(measures[(points == place).all(1)] / measures.max())

    assert measure((3, 3, 0)) == 0 and measure((2, 2, 0), spread=0.3) == pytest.approx(0.7, abs=0.2)
    assert measure((1, 1, 0), joints=1) > 2 * measure((1, 1, 0)) + 0.1


def test_distillation_standardises_by_running_statistics():
    pooler = desc3d.compose({"stages": ["xyz", {"saliency": {"size": 2}}]}).stages["distillation_0"]
    rows = 0.5 + 0.05 * torch.randn(200, 3, 4, generator=torch.Generator().manual_seed(0))
    for pooled in rows:
        pooler._standardised(pooled)
    steady = pooler.eval()._standardised(rows.flatten(0, 1))
    assert steady.mean().abs() < 0.1 and steady.std() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("encoder", ["s2cnn", "l2net", "pointnet", "conv3d", "mlp"])
def test_saliency_trains_on_any_encoder(tmp_path, monkeypatch, encoder):
    monkeypatch.setattr(loop, "_VALIDATION_BATCHES", 1)
    fresh = desc3d.compose(f"{encoder}+saliency")
    trained = desc3d.train(fresh, tmp_path / "m.safetensors", "shapes", steps=2, points=32, radius=0.3)
    for (name, before), after in zip(fresh.named_parameters(), trained.parameters(), strict=True):
        assert "bias" in name or not torch.equal(before, after), name
    found = desc3d.detect(open_dataset("shapes")[0].cloud(0).points[:200], 5, tmp_path / "m.safetensors")
    assert len(found) == 5 and np.ptp(found.scores) > 0


def test_the_same_pieces_make_3dsmoothnet(tmp_path, room):
    model = desc3d.train("sdv+conv3d+triplet", tmp_path / "m.safetensors", steps=3, batch=8, sources=1)
    assert model.plan.name == "sdv-frame+sdv+conv3d+triplet"
    turned = room[0] @ np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    ours, theirs = (desc3d.describe(cloud, np.arange(0, 5000, 100), model).descriptors for cloud in (room[0], turned))
    assert np.median(np.linalg.norm(ours - theirs, axis=1)) < 1e-3 < np.linalg.norm(ours - ours[0], axis=1).mean()


def test_the_shipped_saliency_is_sparse():
    pipeline, shapes = desc3d.compose("ukpgan"), open_dataset("shapes")
    with torch.no_grad():
        held_out = (shapes[10 * index + 9].cloud(0) for index in range(7))
        saliency = torch.cat([pipeline(whole(pipeline, cloud), ["scores"])["scores"] for cloud in held_out]).sigmoid()
    assert 1 / 12 < (saliency > 0.5).float().mean() < 1 / 4
    assert ((saliency - 0.5).abs() > 0.45).float().mean() > 0.8


@pytest.mark.parametrize("index", range(7))
def test_simulated_shapes_are_symmetric(index):
    points = open_dataset("shapes")[index].cloud(0).points
    assert points.shape == (2048, 3) and np.linalg.norm(np.ptp(points, axis=0)) == pytest.approx(1)
    tree = KDTree(points)
    assert tree.query(points * [-1, 1, 1])[0].mean() < 1.15 * tree.query(points, 2)[0][:, 1].mean()


def test_solids_are_sampled_evenly_and_only_outside():
    solids = Solids()
    solids.add(BOX, np.eye(4), (0, 0, 0), (1, 2, 3))
    solids.add(ELLIPSOID, np.eye(4), (0, 0, 0), (0.5, 0.5, 0.5))
    solids.add(CYLINDER, np.eye(4), (9, 0, 0), (2, 2, 0.5))
    solids.add(ELLIPSOID, np.eye(4), (-9, 0, 0), (1, 1, 1))
    points = solids.sample(40_000, np.random.default_rng(0))
    faces = np.isclose(abs(move(points, np.linalg.inv(solids.maps[0]))), 1) & (abs(points[:, :1]) < 1)
    caps = (points[:, 0] > 5) & np.isclose(abs(points[:, 2]), 0.25)
    counts = np.array([*faces.sum(0), caps.sum(), (points[:, 0] > 5).sum() - caps.sum(), (points[:, 0] < -5).sum()])
    areas = np.array([12, 6, 4, 2 * np.pi, np.pi, np.pi])
    assert counts.sum() == len(points)
    np.testing.assert_allclose(counts / len(points), areas / areas.sum(), rtol=0.05)
