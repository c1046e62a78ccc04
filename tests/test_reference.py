"""Agreement with the outputs of s2cnn, Compass and PCL."""

import numpy as np
import pytest
import torch

import desc3d
from desc3d.geometry import Patches, Scan
from desc3d.harmonics import SO3Transform, SphereTransform, rotate_spectrum, row_weights
from desc3d_plugins.encoders.correlation import Correlation, support_rotations


def assert_close(actual, expected, tolerance=1e-5):
    assert np.abs(np.asarray(actual) - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("case", ["s2_near", "s2_equatorial", "so3_near", "so3_equatorial", "so3_same"])
def test_correlation_and_its_gradients(reference, case):
    data = {key.removeprefix(f"{case}_"): value for key, value in reference("s2cnn").items()}
    signal = torch.tensor(data["input"], requires_grad=True)
    on_sphere, before, after = signal.ndim == 4, signal.shape[-1] // 2, data["output"].shape[-1] // 2
    rotations = np.pad(data["grid"].astype(float), [(0, 0), (0, int(on_sphere))])
    layer = Correlation(data["kernel"].shape[:2], (before, after), rotations, on_sphere)
    layer.load_state_dict({"weight": torch.tensor(data["kernel"]), "bias": torch.tensor(data["bias"]).flatten()})

    spectrum = (SphereTransform if on_sphere else SO3Transform)(after, before).analyse(signal.flatten(0, 1))
    output = SO3Transform(after).synthesise(layer(spectrum.unflatten(1, (2, -1))).flatten(1)).unflatten(0, (2, -1))
    output.backward(torch.tensor(data["grad_output"]))

    assert_close(output.detach(), data["output"])
    assert_close(signal.grad, data["grad_input"])
    assert_close(layer.weight.grad, data["grad_kernel"])


def test_supports_and_quadrature(reference):
    data = reference("s2cnn")
    assert_close(support_rotations("near", 24, on_sphere=True)[:, :2], data["s2_near_grid"])
    assert_close(support_rotations("near", 24, on_sphere=False), data["so3_near_grid"])
    assert_close(support_rotations("equatorial", 6, on_sphere=False), data["so3_equatorial_grid"])
    assert_close(row_weights(6), data["beta_weights_b6"])


@pytest.mark.parametrize("bandwidth", [4, 6])
def test_turning_a_code(reference, bandwidth):
    data, transform = reference("s2cnn"), SO3Transform(bandwidth)
    code = torch.tensor(data[f"rot{bandwidth}_input"])
    inverse = torch.tensor(data["rot_matrix"]).float().T[None]
    turned = rotate_spectrum(transform.analyse(code.flatten(0, -4)), inverse, bandwidth)[0]
    assert_close(transform.synthesise(turned).reshape(code.shape), data[f"rot{bandwidth}_output"])


@pytest.fixture
def patches_at(reference):
    points = reference("fragment")["points"].astype(float)
    scan = Scan(points, 0.3, voxel=1 / 15)
    return lambda rows: Patches(scan, scan.to_local(points[rows]).astype(np.float32))


def test_compass_signal(reference, patches_at):
    data = reference("spherical_signal")
    pipeline = desc3d.compose({"stages": [{"spherical": {"bandwidth": 24, "shells": 4, "rule": "compass"}}]})
    signal = pipeline.stages["spherical_0"](patches_at(data["keypoints"]))
    assert np.abs(signal.numpy() - data["signals"]).max() < 1e-4


@pytest.mark.parametrize(
    ("key", "orienter"),
    [
        ("flare_z10", {"flare": {"normal_radius": 1 / 3}}),
        ("flare_z30", {"flare": {"normal_radius": 1}}),
        ("shot", "shot"),
    ],
)
def test_frames(reference, key, orienter):
    data = reference("pcl_frames")
    pipeline = desc3d.compose({"stages": ["spherical", "s2cnn", orienter]})
    pipeline.ready = True
    features = desc3d.describe(reference("fragment")["points"], data["keypoints"], pipeline)
    assert features.valid.all()
    assert np.abs(features.frames.transpose(0, 2, 1) - data[f"{key}_frames"]).max() < 1e-3


def test_shot352(reference):
    data, fragment = reference("pcl_frames"), reference("fragment")
    features = desc3d.describe(fragment["points"], data["keypoints"], "shot352")
    assert np.median(np.linalg.norm(features.descriptors - data["shot352"], axis=1)) < 0.01
    # With PCL's own normals, only points on the edge of a cell can differ.
    scan = Scan(fragment["points"].astype(float), 0.3, voxel=0)
    scan.normals = fragment["normals"][np.argsort(scan.tree.query(scan.to_local(fragment["points"]))[1])]
    centres = scan.to_local(fragment["points"][data["keypoints"]]).astype(np.float32)
    ours = desc3d.compose("shot352").infer(scan, centres, ["descriptors"])["descriptors"]
    errors = np.linalg.norm(ours - data["shot352"], axis=1)
    assert np.median(errors) < 1e-4 and errors.max() < 0.02


def test_normals(reference):
    data = reference("fragment")
    scan = Scan(data["points"].astype(float), 0.3, voxel=0)
    rows = scan.tree.query(scan.to_local(data["points"]))[1]
    assert np.mean((scan.normals[rows] * data["normals"]).sum(1) > 0.999) > 0.995


def test_paper_preset_has_the_papers_size():
    pipeline = desc3d.compose("equivariant-paper")
    assert sum(parameter.numel() for parameter in pipeline.stages["s2cnn_0"].parameters()) == 626_281
    assert pipeline.plan.descriptor.size == 512
