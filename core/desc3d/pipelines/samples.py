"""Small inputs for checks. Lengths are support radii."""

import numpy as np
import torch

from desc3d.geometry import Cloud, Patches, Points, Scan
from desc3d.interfaces import Batch

PER_SCAN = 12
_POINTS = 1600
_HALF_WIDTH = 2.0


def landscape(seed: int, count: int = _POINTS) -> Cloud:
    """Hills with no symmetry, whose first rows are well inside. Even seeds give scans, and odd ones shapes."""
    rng = np.random.default_rng(seed)
    ground = rng.uniform(-_HALF_WIDTH, _HALF_WIDTH, (count, 2))
    ground[:PER_SCAN] /= 2
    heights = 0.12 * np.sin(ground @ rng.normal(0, 2, (2, 6)) + rng.uniform(0, 6, 6)).sum(1)
    viewpoint = None if seed % 2 else np.array([0.0, 0.0, 6.0])
    return Cloud(np.column_stack([ground, heights]), f"sample {seed}", viewpoint=viewpoint)


def patches_of(cloud: Cloud, keypoints: Points | None = None) -> Patches:
    scan = Scan(cloud, 1.0, voxel=0)
    return Patches(scan, scan.to_local(cloud.points[:PER_SCAN] if keypoints is None else keypoints).astype(np.float32))


def two_scans(device: torch.device) -> Batch:
    """A batch that serves as patches, as pairs and as shapes."""
    return Batch([patches_of(landscape(seed)) for seed in (0, 1)], device, ~torch.eye(PER_SCAN, dtype=torch.bool))
