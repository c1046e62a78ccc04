"""The multi-view components, against naive twins and against the outputs of the authors' code."""

import shutil

import numpy as np
import pytest
import torch

import desc3d
from desc3d.geometry import Patches, Scan
from desc3d.interfaces import Batch
from desc3d.pipelines import import_weights
from desc3d_plugins.encoders.instance_norm import normalise_and_rectify
from desc3d_plugins.importers._checkpoints import read_checkpoint
from desc3d_plugins.representations.renders import adaptive_radii
from desc3d_plugins.representations.renders.clustering import clustered_directions
from desc3d_plugins.representations.renders.culling import LEAF, leaves_in_view, make_discs
from desc3d_plugins.representations.renders.rasteriser import Rasterise, soften


def renderer(**config):
    return desc3d.compose({"stages": [{"renders": config}]}).stages["renders_0"]


def facing_z(scan, centres):
    return Patches(scan, np.asarray(centres, np.float32), np.tile(np.eye(3, dtype=np.float32), (len(centres), 1, 1)))


def naive_image(points, radius, camera, lens):
    right, up, back = camera[:3] @ (points - camera[3]).T
    spread = 2 * np.tan(np.pi / 6) * -back
    a, b, steps = 0.5 + right / spread, 0.5 + up / spread, np.linspace(0, 1, lens.side)
    kept = (lens.near <= -back) & (-back <= lens.far) & (abs(a - 0.5) <= 0.5) & (abs(b - 0.5) <= 0.5)
    covered = np.hypot(steps[:, None] - a[kept], 1 - steps[:, None, None] - b[kept]) <= radius / spread[kept]
    return np.nan_to_num(np.where(covered, -back[kept], np.inf).min(2, initial=np.inf), posinf=0)


@pytest.mark.parametrize("count", [1, 33, 6000])
def test_rendering_against_a_naive_z_buffer(count):
    scan = Scan(np.random.default_rng(0).normal(size=(count, 3)) * [3, 3, 9], 1.0, voxel=0)
    stage, patches = renderer(side=27, point_radius=0.15), facing_z(scan, scan.points[:2])
    images = stage(patches).detach()[:, :, 0].numpy()
    cameras = stage.cameras(patches).detach().double().numpy()
    expected = 0.3 * np.array([[naive_image(scan.points, 0.15, each, stage.lens) for each in own] for own in cameras])
    assert expected.any() and np.mean(abs(images[:, :4] - expected) > 1e-4) < 1e-3
    np.testing.assert_array_equal(images[:, 4:8], np.rot90(images[:, :4], 1, (2, 3)))


def test_parts_of_a_map_that_no_camera_sees_are_never_visited(room):
    def visited(points):
        scan = Scan(points, 0.3, voxel=0)
        stage, discs = renderer(), make_discs(scan, np.ones(len(points), np.float32))
        camera = stage.cameras(facing_z(scan, scan.to_local(room[0][:1]))).detach().numpy()[0, 0]
        return leaves_in_view(
            discs.boxes, camera, *stage.lens[1:3], np.empty((6, 4), np.float32), np.empty(len(discs.boxes), np.int64)
        )

    alone = visited(room[0])
    assert 0 < alone < len(room[0]) / LEAF
    assert visited(np.vstack([room[0] + [20 * copy, 0, 0] for copy in range(10)])) < 1.5 * alone + 10


@pytest.mark.parametrize("name", ["rho", "phi", "theta", "up"])
def test_viewpoint_gradients_against_finite_differences(name):
    rng = np.random.default_rng(0)
    # Small enough to stay in view: a disc that leaves it vanishes at once, which has no derivative.
    scan, stage = Scan(rng.uniform(-0.2, 0.2, (60, 3)), 1.0, voxel=0), renderer(cameras=2, side=48)
    patches, weights = facing_z(scan, [[0, 0, 0]]), rng.normal(size=(2, 48, 48)).astype(np.float32)
    discs, parameter = stage._discs(scan), getattr(stage, name)

    def soft():
        return (soften(discs, stage.cameras(patches)[0].detach().numpy(), stage.lens, weights)[0] * weights).sum()

    Rasterise.call(stage.cameras(patches)[0], discs, stage.lens).backward(torch.from_numpy(weights))
    differences = []
    for step in 3e-4 * torch.eye(len(parameter)):
        parameter.data += step
        ahead = soft()
        parameter.data -= 2 * step
        differences.append((ahead - soft()) / 6e-4)
        parameter.data += step
    np.testing.assert_allclose(parameter.grad, differences, atol=0.01 * np.abs(differences).max())


def test_a_normal_along_the_up_vector_still_has_cameras(room):
    frames = np.array([[[1, 0, 0], [0, 0, -1], [0, 1, 0]]], np.float32)
    patches = Patches(Scan(room[0], 0.3, voxel=0), np.zeros((1, 3), np.float32), frames)
    axes = renderer().cameras(patches)[0, :, :3].detach()
    torch.testing.assert_close(axes @ axes.mT, torch.eye(3).expand(4, 3, 3), atol=1e-5, rtol=0)


def test_overhead_views_hold_the_height_above_the_keypoint():
    floor = np.array(list(np.ndindex(81, 81, 1))) / 20 - [2, 2, 0]
    scan, stage = Scan(floor, 1.0, voxel=0), renderer(viewpoints="above", up="normal", depth=1.0, side=9)
    middles = stage(facing_z(scan, [[0, 0, 0.5], [0, 0, -0.25], [0, 0, 3]]))[..., 0, 4, 4]
    torch.testing.assert_close(middles, torch.tensor([[-0.5], [0.25], [-1]]).expand(3, 16), atol=0.01, rtol=0)


def test_from_both_sides_a_reversed_normal_gives_the_same_views(room):
    scan, stage = Scan(room[0], 0.4, 0.09), renderer(cameras=2, both_sides=True, up="normal", depth=1.3, side=12)
    patches = facing_z(scan, scan.points[::1500])
    views = stage(patches).unflatten(1, (4, 2, 2))
    reversed_ = stage(Patches(scan, patches.centres, patches.frames * np.float32([1, -1, -1]))).unflatten(1, (4, 2, 2))
    assert torch.equal(views, reversed_.flip(2)) and not torch.equal(views, reversed_)


def test_a_normals_reach_averages_out_noise():
    rng = np.random.default_rng(0)
    cloud = desc3d.Cloud(rng.uniform(-1, 1, (8000, 3)) * [1, 1, 0.02], viewpoint=np.array([0, 0, 3.0]))
    patches = Patches(Scan(cloud, 1.0, voxel=0), cloud.points[:50].astype(np.float32))
    orienters = (desc3d.compose({"stages": [{"normal": {"reach": r}}, "renders"]}).stages["normal_0"] for r in (0, 0.5))
    nearest, averaged = (each.from_patches(patches)[0][:, :2, 2].norm(dim=1).mean() for each in orienters)
    assert averaged < nearest / 4


def test_clustered_viewpoints_avoid_a_wall():
    floor = np.array(list(np.ndindex(41, 41, 1))) / 20 - [1, 1, 0]
    scan = Scan(np.vstack([floor, floor[:, ::-1] + [0.2, 0, 1]]), 1.0, voxel=0)
    (directions,) = clustered_directions(facing_z(scan, scan.to_local(np.zeros((1, 3)))), 0.08)
    assert (directions[:, 0] < 0.1).all() and (directions[:, 2] > 0).all()
    assert (directions @ directions.T)[np.triu_indices(3, 1)].max() < 0.8


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("shape", [(3, 32, 8, 8), (2, 5, 3, 7)])
def test_instance_norm_against_torch(shape, dtype, tolerance):
    images = (torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 30).to(dtype).requires_grad_()
    expected, ours = torch.nn.functional.instance_norm(images.double()).relu(), normalise_and_rectify(images).double()
    torch.testing.assert_close(ours, expected, atol=tolerance, rtol=tolerance)
    weights = torch.linspace(-1, 1, ours.numel()).double().cos().view(shape)
    weights *= (images - images.double().mean((2, 3), keepdim=True)).abs() > 1e-4  # ReLU has no slope at its kink
    slopes = (torch.autograd.grad(result, images, weights) for result in (ours, expected))
    torch.testing.assert_close(*slopes, atol=tolerance, rtol=tolerance)


def test_triplet_loss():
    descriptors = torch.tensor([[0.0], [1], [5], [0.5], [1.2], [5.5]])
    batch = Batch([], torch.device("cpu"), apart=~torch.eye(3, dtype=bool))
    batch["descriptors"] = descriptors
    # (1 + 0.5 - 1.2) + (1 + 0.2 - 0.5) + 0
    assert desc3d.compose("l2net").losses["triplet_0"](batch).item() == pytest.approx(1 / 3, abs=1e-5)


@pytest.mark.parametrize(
    ("viewpoints", "pooler"),
    [("learned", "softview"), ("random", "fuseption"), ("orbit", "netvlad"), ("clustered", "mean"), ("learned", "max")],
)
def test_each_variant_trains_and_describes(tmp_path, room, viewpoints, pooler):
    spec = {"stages": [{"renders": {"viewpoints": viewpoints, "side": 16}}, {"l2net": {"widths": [4, 4]}}, pooler]}
    fresh, trained = desc3d.compose(spec), desc3d.train(spec, tmp_path / "m.safetensors", steps=2, batch=4, sources=1)
    for (name, before), after in zip(fresh.named_parameters(), trained.parameters(), strict=True):
        assert "bias" in name or not torch.equal(before, after), name
    assert torch.equal(fresh.stages["renders_0"].phi, trained.stages["renders_0"].phi) == (viewpoints != "learned")
    few, more = (desc3d.describe(room[0], rows, trained).descriptors for rows in ([7, 900], [900, 5, 7]))
    np.testing.assert_allclose(few, more[::-2], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(few, axis=1), 1, atol=1e-5)


@pytest.fixture(scope="module")
def checkpoint(outside_data):
    return outside_data / "reference" / "multiview_checkpoint"


def authors_model(checkpoint, **renders):
    imported = import_weights([checkpoint])
    spec = imported.spec.model_dump(mode="json")
    spec["stages"][1]["renders"] |= renders
    model = desc3d.compose(spec).eval()
    model.load_state_dict(imported.state_dict())
    model.ready = True
    return model


@pytest.fixture(scope="module")
def patches(reference):
    fragment, rows = reference("fragment"), reference("multiview")["keypoints"]
    scan = Scan(fragment["points"].astype(float), 0.3, voxel=0)
    frames = np.zeros((len(rows), 3, 3), np.float32)
    frames[..., 2] = fragment["normals"][rows]
    return Patches(scan, scan.to_local(fragment["points"][rows]).astype(np.float32), frames)


def test_views_and_their_gradients_agree_with_the_authors(reference, checkpoint, patches):
    data, stage = reference("multiview"), authors_model(checkpoint, gradient="code").stages["renders_0"]
    views = stage(patches)[:, :8, 0]
    assert np.mean(abs(views.detach().numpy() - data["views"]) < 1e-4) > 0.999
    views[0].backward(torch.tensor(data["grad_views_kp0"]))
    for name, parameter in stage.named_parameters():
        np.testing.assert_allclose(parameter.grad, data[f"grad_{name}"], atol=0.02 * abs(data[f"grad_{name}"]).max())


@torch.no_grad()
def test_the_network_agrees_with_the_authors(reference, checkpoint):
    data, stages = reference("multiview"), authors_model(checkpoint).stages
    views = torch.cat([torch.tensor(data["views"][:1, :, None]).rot90(turns, (3, 4)) for turns in range(4)], 1)
    features = stages["l2net_0"](views)
    fused = stages["softview_0"](features.unsqueeze(2))
    for ours, key in (
        (features[0, 0], "features_kp0_view0"),
        (features[0, 8], "features_kp0_view8"),
        (fused[0, 0], "fused_kp0"),
    ):
        np.testing.assert_allclose(ours, data[key], atol=1e-5 * abs(data[key]).max())


@pytest.mark.parametrize(
    ("key", "config"), [("descriptors", {}), ("descriptors_adaptive", {"point_radius": "adaptive"})]
)
def test_descriptors_agree_with_the_authors(reference, checkpoint, key, config):
    data = reference("multiview")
    features = desc3d.describe(reference("fragment")["points"], data["keypoints"], authors_model(checkpoint, **config))
    np.testing.assert_allclose(features.descriptors, data[key], atol=2e-3)


def test_adaptive_radii(reference, patches):
    rows = patches.scan.tree.query(patches.scan.to_local(reference("fragment")["points"]))[1]
    errors = abs(0.3 * adaptive_radii(patches.scan)[rows] - reference("multiview")["adaptive_radii"])
    assert np.mean(errors < 1e-6) > 0.99  # the rest have a neighbour on the very edge of the reach


def test_import_command(desc, checkpoint, tmp_path):
    assert desc("import", checkpoint).stdout == "multiview-paper.safetensors\n"
    assert (
        desc3d.compose(tmp_path / "multiview-paper.safetensors").fingerprint()
        == authors_model(checkpoint).fingerprint()
    )
    assert "already exists" in desc("import", *checkpoint.iterdir()).stderr
    assert "lacks its net_cnn" in desc("import", *checkpoint.glob("net_[pre]*")).stderr
    shutil.copy(checkpoint / "net_cnn_16.pth", tmp_path / "net_cnn_15.pth")
    assert "one epoch" in desc("import", checkpoint, "net_cnn_15.pth").stderr


def test_import_never_runs_pickled_code(desc, tmp_path):
    class Leaves:
        def __reduce__(self):
            return open, (str(tmp_path / "trace"), "w")

    torch.save({"rho": Leaves()}, tmp_path / "net_renderer_16.pth")
    result = desc("import", tmp_path)
    assert result.returncode == 2 and "net_renderer_16.pth" in result.stderr
    assert not (tmp_path / "trace").exists()


def test_bfloat16_changes_descriptors_little(checkpoint, room):
    models = (import_weights([checkpoint], precision) for precision in ("float32", "bfloat16"))
    exact, quick = (desc3d.describe(room[0], 8, model).descriptors for model in models)
    assert np.linalg.norm(exact - quick, axis=1).max() < 0.05


@pytest.mark.parametrize("zipped", [False, True])
def test_checkpoints_of_both_formats_are_read_and_run_no_code(tmp_path, zipped):
    class Runs:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    whole, path = torch.arange(24.0).view(4, 6), tmp_path / "a.pth"
    tensors = {"view": whole[1:, ::2].T, "whole": whole, "count": torch.tensor(3), "wide": torch.ones(2).double()}
    torch.save(tensors, path, _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_checkpoint(path), {name: each.float() for name, each in tensors.items()})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(desc3d.InputError, match="truncated"):
        read_checkpoint(path)
    torch.save({"weight": Runs()}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(desc3d.InputError, match="other than named tensors"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()
