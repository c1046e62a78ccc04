"""A cloud made ready for a pipeline, and the patches around its keypoints."""

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
import torch
from scipy.spatial import KDTree

from desc3d.geometry.arrays import Floats, Indices, Mask, Points
from desc3d.geometry.attributes import Attribute, attribute_of, voxel_means
from desc3d.geometry.cells import sorted_cells
from desc3d.geometry.cloud import Cloud
from desc3d.geometry.neighbours import Grid, Neighbours
from desc3d.geometry.normals import estimate_normals, signs_from
from desc3d.geometry.poses import make_pose, move
from desc3d.geometry.sensor import locate_sensor
from desc3d.geometry.voxels import Frame, distinct_rows, middle, principal_frame, voxel_downsample, voxel_keys
from desc3d.threads import thread_count

Derived = TypeVar("Derived")

# Downsampling adds noise, so a cloud is downsampled only if the average point's voxel holds more than this.
_CROWDED = 2.7


class Scan:
    """A cloud centred in float64, measured in support radii, and downsampled to `voxel` (in radii) if denser.

    `points` is (N, 3) in those units, in an order of its own. The attribute `voxel` is 0 if it was not downsampled.
    """

    def __init__(self, cloud: Cloud | Points, radius: float, voxel: float) -> None:
        self.cloud = cloud if isinstance(cloud, Cloud) else Cloud(cloud)
        self.radius = radius
        points = self.cloud.points[distinct_rows(self.cloud.points)]
        self.centre = middle(points)
        local = self.to_local(points)
        self.voxel = 0.0
        if voxel:
            centroids, counts = voxel_downsample(local, voxel, principal_frame(local))
            if np.square(counts).sum() > _CROWDED * len(local):
                local, self.voxel = centroids, voxel
        self.grid = Grid(local)
        self.points = self.grid.points
        self._derived: dict[Hashable, Any] = {}

    def to_local(self, points: Points) -> Points:
        return np.ascontiguousarray((points - self.centre) / self.radius)

    def to_cloud(self, points: Points) -> Points:
        return np.asarray(points * self.radius + self.centre)

    @property
    def from_cloud(self) -> Points:
        """`to_local` as a (4, 4) similarity."""
        return make_pose(np.eye(3) / self.radius, -self.centre / self.radius)

    def pose_between_clouds(self, target: "Scan", pose: Points) -> Points:
        """A pose from this scan's units to the target's, in their clouds' coordinates."""
        return make_pose(pose[:3, :3], target.to_cloud(pose[:3, 3]) - pose[:3, :3] @ self.centre)

    def pose_between_scans(self, target: "Scan", pose: Points) -> Points:
        """A pose from this scan's cloud to the target's, in the scans' own units."""
        return make_pose(pose[:3, :3], target.to_local(move(self.centre, pose)))

    def attribute(self, name: Attribute) -> Floats | None:
        """The cloud's own values, averaged over each point's voxel, or None if it has none.

        "colour" is (N, 3) in [0, 1], "intensity" is (N,) on the sensor's scale, and "normals" are (N, 3) of unit
        length, or zero where the cloud's are missing. Unlike `normals`, they are not estimated.
        """
        return self.derived(("attribute", name), lambda scan: scan._attribute(name))

    def _attribute(self, name: Attribute) -> Floats | None:
        if (values := attribute_of(self.cloud, name)) is None:
            return None
        points = self.cloud.points[rows := distinct_rows(self.cloud.points)]
        local, values = self.to_local(points), values[rows]
        if self.voxel:  # finding each point's voxel again spares every other scan the memory
            voxels = sorted_cells(voxel_keys(local, self.voxel, principal_frame(local)))[1]
            values = voxel_means(values, voxels, directions=name == "normals")
        return np.nan_to_num(values[self.grid.order]).astype(np.float32)

    @property
    def origin(self) -> Points:
        """Where the cloud puts its sensor: at its viewpoint, or else at the origin of its coordinates."""
        return self.to_local(np.zeros(3) if self.cloud.viewpoint is None else self.cloud.viewpoint)

    @property
    def tree(self) -> Any:
        """A `scipy.spatial.KDTree` of the points."""
        return self.derived(KDTree, lambda scan: KDTree(scan.points, balanced_tree=False, compact_nodes=False))

    @property
    def normals(self) -> Floats:
        """(N, 3) unit normals that face the sensor, wherever the cloud has been moved."""
        return self.derived(Scan._normals, Scan._normals)

    @normals.setter
    def normals(self, normals: Floats) -> None:
        self._derived[Scan._normals] = normals

    @property
    def has_normals(self) -> bool:
        """Whether anything has asked for them."""
        return Scan._normals in self._derived

    def _normals(self) -> Floats:
        normals, given = estimate_normals(self.points, self.tree), self.cloud.normals
        if given is not None:
            signs = signs_from(self.to_local(self.cloud.points), given, self.points, normals)
            if signs is not None:
                return normals * signs[:, None]
        stated = self.cloud.viewpoint is not None
        sensor = locate_sensor(self.points, normals, self.origin, stated)
        normals[np.einsum("ij,ij->i", normals, sensor - self.points) < 0] *= -1
        return normals

    @property
    def _frame(self) -> Frame:
        return self.derived(principal_frame, lambda scan: principal_frame(scan.points))

    @property
    def axes(self) -> Points:
        """Its principal axes as the columns of a (3, 3) matrix, the shortest first."""
        return self._frame[1]

    def voxel_keys(self, positions: Points, voxel: float) -> Indices:
        """A key for the voxel of each of the (K, 3) positions, on a grid that moves with the scan."""
        return voxel_keys(positions, voxel, self._frame)

    def downsampled(self, voxel: float) -> Points:
        """The centroids of its points in voxels of this size, in radii. They are the same in any pose."""
        return self.derived(("downsampled", voxel), lambda scan: voxel_downsample(scan.points, voxel, scan._frame)[0])

    def derived(self, key: Hashable, make: Callable[["Scan"], Derived]) -> Derived:
        """Something that a stage works out from the points once, and finds again under `key`."""
        if key not in self._derived:
            self._derived.setdefault(key, make(self))  # threads that race all get the first one
        return cast(Derived, self._derived[key])

    def subset(self, kept: Mask) -> "Scan":
        """In the same units, with only those of its `points`, and the cloud's points that are nearest to them."""
        other, nearest = copy(self), self.tree.query(self.to_local(self.cloud.points), workers=thread_count())[1]
        other.cloud, other.grid, other._derived = self.cloud.subset(kept[nearest]), Grid(self.points[kept]), {}
        other.points = other.grid.points
        return other

    def with_flipped_normals(self) -> "Scan":
        """The same scan with its normals reversed."""
        other = copy(self)
        other._derived = {Scan._normals: -self.normals, KDTree: self.tree}
        return other


@dataclass(frozen=True)
class Patches:
    """K keypoints of one scan: (K, 3) `centres` in its units, and (K, 3, 3) `frames` once they are rotated.

    `device` is where kernels may run, or None for the CPU's threads.
    """

    scan: Scan
    centres: Floats
    frames: Floats | None = None
    _found: dict[Hashable, Neighbours] = field(default_factory=dict, repr=False)
    device: torch.device | None = None

    def __len__(self) -> int:
        return len(self.centres)

    def within(self, radius: float = 1.0, device: torch.device | None = None) -> Neighbours:
        """Each keypoint's neighbours, in its frame if it has one. Stages share one search for a radius."""
        if (key := (radius, device)) not in self._found:
            self._found[key] = self.scan.grid.within(self.centres, radius, device)
        found = self._found[key]
        return found if self.frames is None else found.rotated(self.frames)

    def downsampled_within(self, radius: float, voxel: float, device: torch.device | None = None) -> Neighbours:
        """Each keypoint's neighbours among `scan.downsampled(voxel)`, in the scan's axes whatever its frame."""
        if (key := (radius, voxel, device)) not in self._found:
            grid = self.scan.derived((radius, voxel), lambda scan: Grid(scan.downsampled(voxel), radius / 2))
            self._found[key] = grid.within(self.centres, radius, device)
        return self._found[key]
