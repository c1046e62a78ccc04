"""Real Wigner matrices and the SOFT grid, in float64.

Rows and columns of a degree run m = -l..l: m >= 0 goes with cos(m alpha), m < 0 with sin(-m alpha).
D(R) D(S) = D(R S), and degree 1 is R itself with its axes in the order y, z, x.
"""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float64]


def grid_angles(bandwidth: int) -> tuple[Array, Array]:
    """The 2b inclinations (beta) and the 2b azimuths (alpha, and gamma too)."""
    steps = np.arange(2 * bandwidth, dtype=np.float64)
    return np.pi * (2 * steps + 1) / (4 * bandwidth), np.pi * steps / bandwidth


def row_weights(bandwidth: int) -> Array:
    """(2b,) quadrature weight of each beta row. They sum to 1."""
    beta, _ = grid_angles(bandwidth)
    odd = 2 * np.arange(bandwidth) + 1
    return np.asarray(np.sin(beta) / bandwidth * (np.sin(beta[:, None] * odd) / odd).sum(1))


def grid_rotations(bandwidth: int) -> Array:
    """(2b, 2b, 2b, 3, 3): Rz(alpha) Ry(beta) Rz(gamma) of every cell, indexed [beta, alpha, gamma]."""
    beta, azimuth = grid_angles(bandwidth)
    matrices = wigner(1, azimuth[:, None], beta[:, None, None], azimuth)
    return matrices[..., [2, 0, 1], :][..., [2, 0, 1]]


def about_z(degree: int, angle: Array) -> Array:
    """(..., 2l+1, 2l+1) for rotations about z."""
    phase = np.asarray(angle)[..., None, None] * np.arange(-degree, degree + 1)[:, None]
    diagonal = np.eye(2 * degree + 1)
    return np.asarray(np.cos(phase) * diagonal - np.sin(phase) * diagonal[::-1])


def about_y(degree: int, angle: Array) -> Array:
    """(..., 2l+1, 2l+1) for rotations about y. They never mix a cosine row with a sine column."""
    orders, vectors = _y_eigenbasis(degree)
    phase = np.exp(1j * np.asarray(angle)[..., None, None] * orders)
    return np.asarray(((vectors * phase) @ vectors.conj().T).real)


def wigner(degree: int, alpha: Array, beta: Array, gamma: Array) -> Array:
    """(..., 2l+1, 2l+1) for Rz(alpha) Ry(beta) Rz(gamma). The angles broadcast."""
    return about_z(degree, alpha) @ about_y(degree, beta) @ about_z(degree, gamma)


def on_sphere(degree: int, bandwidth: int) -> Array:
    """(beta, alpha, 2l+1): `wigner`'s column n = 0 on the sphere's grid, which is the spherical harmonics."""
    beta, alpha = grid_angles(bandwidth)
    return np.asarray(np.einsum("amk,bk->bam", about_z(degree, alpha), about_y(degree, beta)[..., degree]))


@cache
def generators(degree: int) -> Array:
    """(3, 2l+1, 2l+1): the derivative of D at the identity, about x, y and z."""
    orders = np.arange(-degree, degree + 1)
    raising = np.diag(np.sqrt(degree * (degree + 1) - orders[:-1] * (orders[:-1] + 1)) / 2, 1)
    # Columns: the real basis written in the complex one.
    basis = np.zeros((len(orders), len(orders)), complex)
    basis[degree, degree] = 1
    for m in range(1, degree + 1):
        rows = [degree + m, degree - m]
        basis[rows, degree + m] = np.array([(-1) ** m, 1]) / np.sqrt(2)
        basis[rows, degree - m] = 1j * np.array([-((-1) ** m), 1]) / np.sqrt(2)
    y = (basis.conj().T @ (raising - raising.T) @ basis).real
    z = (basis.conj().T @ np.diag(-1j * orders) @ basis).real
    return np.stack([y @ z - z @ y, y, z])


@cache
def _y_eigenbasis(degree: int) -> tuple[Array, NDArray[np.complex128]]:
    orders, vectors = np.linalg.eigh(-1j * generators(degree)[1])
    return np.round(orders), vectors


def wigner_matrices(rotations: Tensor, bandwidth: int) -> list[Tensor]:
    """D of (K, 3, 3) rotations for each degree below `bandwidth`, as (K, 2l+1, 2l+1).

    Each degree is a projection of the previous one times degree 1. That is a polynomial in the
    rotation's entries, so it has no gimbal lock and is differentiable.
    """
    first = rotations[:, [1, 2, 0]][:, :, [1, 2, 0]]
    matrices = [torch.ones_like(first[:, :1, :1]), first]
    for degree in range(2, bandwidth):
        coupling = torch.as_tensor(_coupling(degree), dtype=first.dtype, device=first.device)
        product = matrices[-1][:, :, None, :, None] * first[:, None, :, None, :]
        matrices.append(coupling.T @ (product.flatten(3).flatten(1, 2) @ coupling))
    return matrices[:bandwidth]


@cache
def _coupling(degree: int) -> Array:
    """(3(2l-1), 2l+1) Clebsch-Gordan matrix, by integrating products of three harmonics."""
    lower, first, upper = (on_sphere(each, degree + 1) for each in (degree - 1, 1, degree))
    coupling = np.einsum("b,bai,baj,bak->ijk", row_weights(degree + 1), lower, first, upper)
    coupling = coupling.reshape(-1, 2 * degree + 1)
    return np.asarray(coupling / np.linalg.norm(coupling, axis=0))
