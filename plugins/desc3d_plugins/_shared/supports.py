"""Neighbourhoods at several sizes, each on the scan downsampled to suit it."""

from typing import Annotated

from pydantic import Field

from desc3d.geometry import Neighbours, Patches

Radius = Annotated[float, Field(ge=0.05, le=16)]

# Nearer than this, in support radii, a point is the keypoint itself.
COINCIDENT = 1e-5
NEAR, MIDDLE, FAR = 0.55, 1.3, 2.8
# A support spans this many voxels from its centre, so each holds a few hundred points whatever its size.
_VOXELS = 9


def support(patches: Patches, radius: float) -> Neighbours:
    """The neighbours within `radius` radii, in the scan's axes."""
    return patches.downsampled_within(radius, radius / _VOXELS, patches.device)
