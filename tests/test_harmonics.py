"""The fast transforms against their definitions."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from desc3d.compute import matmul
from desc3d.harmonics import (
    Rectifier,
    SO3Transform,
    grid_rotations,
    row_weights,
    spectrum_size,
    wigner,
    wigner_matrices,
)
from desc3d_plugins.encoders.correlation import SpectralNorm


def naive_basis(bandwidth, grid):
    """(cells, coefficients), from the rotation matrices of the cells."""
    matrices = wigner_matrices(torch.tensor(grid_rotations(grid)).view(-1, 3, 3), bandwidth)
    return torch.cat([len(matrix[0]) ** 0.5 * matrix.flatten(1) for matrix in matrices], 1)


def cell_weights(grid):
    return torch.tensor(row_weights(grid)).repeat_interleave(4 * grid**2)[:, None] / (4 * grid**2)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_wigner_matrices_are_e3nns_if_its_axes_are_our_y_z_x():
    from e3nn import o3

    rotations = torch.tensor(Rotation.random(5, rng=0).as_matrix())
    angles = o3.matrix_to_angles(rotations[:, [1, 2, 0]][:, :, [1, 2, 0]])
    for degree, ours in enumerate(wigner_matrices(rotations, 10)):
        torch.testing.assert_close(ours, o3.wigner_D(degree, *angles), atol=1e-5, rtol=0)


@pytest.mark.parametrize("angles", [(0.3, 0.8, 1.7), (2.0, 0.0, 1.0), (5.0, np.pi, 0.5)])
def test_wigner_matrices_from_angles_and_from_rotations_agree(angles):
    matrices = wigner_matrices(torch.tensor(Rotation.from_euler("ZYZ", angles).as_matrix())[None], 10)
    for degree, matrix in enumerate(matrices):
        np.testing.assert_allclose(matrix[0], wigner(degree, *map(np.array, angles)), atol=1e-12)


def test_wigner_matrices_multiply_as_rotations_do():
    one, other = torch.tensor(Rotation.from_quat(noise(2, 4)).as_matrix())
    for a, b, product in wigner_matrices(torch.stack([one, other, one @ other]), 24):
        torch.testing.assert_close(a @ b, product)


@pytest.mark.parametrize(("bandwidth", "grid"), [(2, 2), (4, 4), (3, 6), (8, 8), (4, 9)])
def test_transforms(bandwidth, grid):
    transform, basis = SO3Transform(bandwidth, grid), naive_basis(bandwidth, grid)
    spectrum, signals = noise(spectrum_size(bandwidth), 3), noise(3, *[2 * grid] * 3)
    close = {"atol": 1e-4, "rtol": 1e-4, "check_dtype": False}
    torch.testing.assert_close(transform.synthesise(spectrum).flatten(1).T, basis @ spectrum.double(), **close)
    expected = (basis * cell_weights(grid)).T @ signals.flatten(1).T.double()
    torch.testing.assert_close(transform.analyse(signals), expected, **close)
    torch.testing.assert_close(transform.analyse(transform.synthesise(spectrum)), spectrum, **close)


@pytest.mark.parametrize(
    ("bandwidth", "kept", "grid", "signals"),
    [(2, 2, 2, 1), (5, 5, 6, 700), (5, 3, 5, 700), (8, 8, 8, 150), (7, 4, 9, 5)],
)
def test_rectifier_and_its_gradient(bandwidth, kept, grid, signals):
    spectrum = noise(spectrum_size(bandwidth), signals).requires_grad_()
    fast = Rectifier(bandwidth, kept, grid)(spectrum)
    values = (naive_basis(bandwidth, grid) @ spectrum.double()).relu()
    naive = ((naive_basis(kept, grid) * cell_weights(grid)).T @ values).float()
    torch.testing.assert_close(fast, naive, atol=1e-4, rtol=1e-4)
    ours, expected = (torch.autograd.grad(result, spectrum, noise(*fast.shape))[0] for result in (fast, naive))
    assert (ours - expected).norm() < 2e-3 * expected.norm()  # a cell that rounds across zero flips its gate


def test_spectral_norm_standardises_over_rotations():
    spectrum = 3 * noise(spectrum_size(3), 5, 2) + 1
    values = (naive_basis(3, 3) @ SpectralNorm(2)(spectrum).flatten(1).double()).view(-1, 5, 2)
    mean, square = ((cell_weights(3)[..., None] * x).sum(0).mean(0).detach() for x in (values, values**2))
    np.testing.assert_allclose(mean, 0, atol=1e-5)
    np.testing.assert_allclose(square, 1, atol=1e-5)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::2, ::2]])
def test_matmul_and_its_gradient(view):
    left, right = (x.requires_grad_() for x in noise(2, 12, 12).unbind())
    ours, expected = matmul(view(left), view(right), relu=True), (view(left) @ view(right)).relu()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), [left, right]) for x in (ours, expected)))
