"""What the caller knows of many scans' poses."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from desc3d.errors import InputError
from desc3d.files.poses import read_poses
from desc3d.geometry import Points, Scan, move
from desc3d.interfaces import Prior
from desc3d.registration.priors import Known, checked_pose

# The scans are as they lie, as under the poses that their file stores.
AS_STORED = ("stored", "identity")
# How many of the nearest scans are weighed as partners, on points this far apart in support radii.
_NEIGHBOURS, _VOXEL = 24, 1.0


@dataclass(frozen=True)
class Guesses:
    """What is `known` of any pair, and perhaps each scan's (4, 4) pose into a common frame, in the common unit."""

    known: Known
    poses: Sequence[Points] | None = None

    def prior(self, scans: Sequence[Scan], source: int, target: int) -> Prior:
        initial = None if self.poses is None else np.linalg.inv(self.poses[target]) @ self.poses[source]
        return replace(self.known, initial=initial).prior(scans[source], scans[target])

    def affinity(self, scans: Sequence[Scan]) -> Points:
        """(scans, scans): the share of a scan that the poses put near another, or minus infinity for none."""
        assert self.poses is not None
        poses, radius = self.poses, scans[0].radius
        placed = [move(scan.to_cloud(scan.downsampled(_VOXEL)), pose) for scan, pose in zip(scans, poses, strict=True)]
        centres, trees = np.array([points.mean(0) for points in placed]), [KDTree(points) for points in placed]
        shares = np.full((len(scans), len(scans)), -np.inf)
        for own, others in enumerate(KDTree(centres).query(centres, range(1, min(_NEIGHBOURS, len(scans)) + 1))[1]):
            for other in others:
                reach = _VOXEL * radius + (self.known.within[1] if self.known.within else radius)
                if share := np.isfinite(trees[other].query(placed[own], distance_upper_bound=reach)[0]).mean():
                    shares[own, other] = shares[other, own] = max(share, shares[other, own])
        return shares


def initial_poses(initial: Any, count: int, units: dict[int, Points], reference: Points) -> list[Points]:
    """For the scans whose (4, 4) scalings to the common unit are `units`, by their places among `count`."""
    if isinstance(initial, str) and initial in AS_STORED:
        return [np.eye(4) for _ in units]
    poses = read_poses(initial) if isinstance(initial, str | os.PathLike) else getattr(initial, "transforms", initial)
    if not hasattr(poses, "__len__") or len(poses) not in (count, len(units)):
        found = f", not {len(poses)}" if hasattr(poses, "__len__") else ""
        raise InputError(f"Give an initial pose for each of the {count} scans, in their order{found}.")
    poses = [poses[place] for place in units] if len(poses) == count else poses
    return [checked_pose(pose, (unit, reference), False) for pose, unit in zip(poses, units.values(), strict=True)]
