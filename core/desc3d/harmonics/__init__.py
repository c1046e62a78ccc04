"""Harmonic analysis on the sphere and on SO(3). `docs/conventions.md` defines the grids and the basis."""

from desc3d.harmonics.rectifying import Rectifier
from desc3d.harmonics.rotations import (
    generators,
    grid_angles,
    grid_rotations,
    row_weights,
    wigner,
    wigner_matrices,
)
from desc3d.harmonics.transforms import (
    SO3Transform,
    SphereTransform,
    Tables,
    rotate_spectrum,
    spectrum_size,
    split_degrees,
)

__all__ = [
    "Rectifier",
    "SO3Transform",
    "SphereTransform",
    "Tables",
    "generators",
    "grid_angles",
    "grid_rotations",
    "rotate_spectrum",
    "row_weights",
    "spectrum_size",
    "split_degrees",
    "wigner",
    "wigner_matrices",
]
