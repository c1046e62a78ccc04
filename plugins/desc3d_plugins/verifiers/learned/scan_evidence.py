"""What the verifier works out from one scan, whatever the pose."""

import math
from typing import NamedTuple

import numpy as np

from desc3d.compute import kernel
from desc3d.geometry import (
    NO_RANGE_IMAGE,
    RangeImage,
    Scan,
    Surface,
    Vector,
    add,
    coarse_surface,
    dot,
    hidden_share,
    range_image,
)
from desc3d_plugins.verifiers.learned.planes import Planes, dominant_planes


class ScanEvidence(NamedTuple):
    """Its coarse `surface`, dominant `planes`, median surface variation, range `image` and `hidden_share`."""

    surface: Surface
    planes: Planes
    roughness: float
    image: RangeImage
    hidden: float


def scan_evidence(scan: Scan, free_space: bool) -> ScanEvidence:
    """Without `free_space`, no sensor is located: the range image is empty, and nothing is hidden."""
    surface = coarse_surface(scan)
    roughness = scan.derived(ScanEvidence, lambda _: float(np.median(surface.variation)))
    view = (range_image(scan), hidden_share(scan)) if free_space else (NO_RANGE_IMAGE, 0.0)
    return ScanEvidence(surface, scan.derived(dominant_planes, dominant_planes), roughness, *view)


@kernel
def cosine_to(image: RangeImage, position: Vector, normal: Vector) -> float:
    """Of the angle between a normal and the way to the sensor."""
    ray = add((image.sensor[0], image.sensor[1], image.sensor[2]), position, -1.0)
    return dot(normal, ray) / (math.sqrt(dot(ray, ray)) + 1e-9)


@kernel
def tangential(vector: Vector, normal: Vector) -> float:
    """The length of a vector's part across a normal."""
    return math.sqrt(max(dot(vector, vector) - dot(vector, normal) ** 2, 0.0))
