"""The point cloud that users hand in and get back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.geometry.arrays import Indices, Mask, Points
from desc3d.geometry.poses import make_pose, move
from desc3d.geometry.splats import is_splat, transformed_splats
from desc3d.threads import parallel_map

Fields = Mapping[str, NDArray[Any]]

_BLOCK = 2**15  # rows whose temporaries stay in the cache


@dataclass(frozen=True, eq=False)
class Header:
    """What a file states beside its points. `unread` names the parts that a `Cloud` does not carry."""

    paths: tuple[Path, ...] = ()
    crs: Mapping[int, bytes] = field(default_factory=dict)  # the coordinate system, as LAS's records by their id
    in_degrees: bool = False  # by the names of its columns
    las: Any = None  # a `laspy.LasHeader`
    unread: tuple[str, ...] = ()
    unit: float | None = None  # of x and y, in metres
    height_scale: float = 1.0  # the unit of z in that of x and y, as for heights in feet over metres
    standard_time: bool | None = None  # whether `gps_time` is adjusted standard time, or else seconds of a week
    stations: Mapping[int, Points] = field(default_factory=dict)  # each scanner's (4, 4) pose in the cloud's frame
    station_field: str = ""  # the field that has each point's station, if there are several


@dataclass(frozen=True, eq=False)
class Cloud:
    """A point cloud or a mesh, with all that its file held.

    Args:
        points: (N, 3) float64, as its file has them.
        name: What errors call it.
        dropped: How many points of its file were left out, since they were not finite or were marked as invalid.
        normals: (N, 3). Where known, they and the viewpoint tell which side of a surface was seen.
        viewpoint: (3,), the sensor's position.
        fields: Every other (N,) column, such as `red` or `intensity`.
        faces: (F, 3) rows of the points, if it is a mesh.
        header: What else its file states, such as `header.unit`, the length of its unit in metres.

    Example:
        points = np.random.default_rng(0).random((1000, 3))
        cloud = desc3d.Cloud(points, fields={"intensity": points[:, 2]})
        lower = cloud.subset(cloud.points[:, 2] < 0.5)
    """

    points: Points
    name: str = "the cloud"
    dropped: int = 0
    normals: Points | None = None
    viewpoint: Points | None = None
    fields: Fields = field(default_factory=dict)
    faces: Indices | None = None
    header: Header = Header()

    def __len__(self) -> int:
        return len(self.points)

    def finite_rows(self) -> Indices:
        return np.arange(len(self)) if self._is_finite() else np.flatnonzero(np.isfinite(self.points).all(1))

    def finite(self) -> "Cloud":
        """Without the points that are NaN or infinite. If there are none, the cloud itself."""
        return self if self._is_finite() else self.subset(self.finite_rows())

    def _is_finite(self) -> bool:
        def check(first: int) -> bool:
            starts = range(first, min(first + 8 * _BLOCK, len(self)), _BLOCK)
            return all(np.isfinite(self.points[start : start + _BLOCK]).all() for start in starts)

        return all(parallel_map(check, range(0, len(self), 8 * _BLOCK)))

    def subset(self, rows: Indices | Mask) -> "Cloud":
        """With the faces whose corners are all kept."""
        points, faces = self.points[rows], self.faces
        if faces is not None:
            renumbered = np.full(len(self), -1)
            renumbered[rows] = np.arange(len(points))
            faces = renumbered[faces[(renumbered[faces] >= 0).all(1)]]
        return replace(
            self,
            points=points,
            normals=None if self.normals is None else self.normals[rows],
            fields={name: column[rows] for name, column in self.fields.items()},
            faces=faces,
        )

    def moved(self, pose: Points, into: "Cloud | None" = None) -> "Cloud":
        """Under a (4, 4) pose or similarity, with its normals, viewpoint and any Gaussian splats.

        Its coordinate system and unit are now those of `into`. With no `into`, it has no system.
        """
        points, frame = move(self.points, pose), Header() if into is None else into.header
        linear, height_scale = np.asarray(pose, np.float64)[:3, :3], self.header.height_scale
        # Between files whose heights have units of their own, it is a similarity only once those are taken out.
        if _is_similarity(even := linear / [1, 1, height_scale] * [[1], [1], [frame.height_scale]]):
            linear, height_scale = even, 1.0
        scale = float(abs(np.linalg.det(linear)) ** (1 / 3))
        scale = scale if abs(scale - 1) > 1e-6 and scale > 0 else 1.0  # a float32 rotation is no scaling
        own = self.header if scale == 1 and not frame.crs else Header()
        lost = "the coordinate system that it had before it was moved (to keep one, align onto a scan that has it)"
        splats = transformed_splats(self.fields, linear / scale, scale) if is_splat(self.fields) else {}
        return replace(
            self,
            points=points,
            normals=None if self.normals is None else move(self.normals, make_pose(linear / scale)),
            viewpoint=None if self.viewpoint is None else move(self.viewpoint, pose),
            fields={**self.fields, **splats},
            header=replace(
                self.header,
                crs=frame.crs,
                in_degrees=frame.in_degrees,
                unit=frame.unit or own.unit,
                height_scale=frame.height_scale if frame.unit else height_scale,
                unread=self.header.unread + (lost,) * bool(self.header.crs and not frame.crs),
                paths=self.header.paths + frame.paths,
                stations={n: moved_station(own, pose) for n, own in self.header.stations.items()},
            ),
        )


def moved_station(station: Points, pose: Points) -> Points:
    """A rigid pose, though `pose` may scale or mirror."""
    left, _, right = np.linalg.svd(np.asarray(pose)[:3, :3] @ station[:3, :3])
    return make_pose(left @ right * np.sign(np.linalg.det(left @ right)), move(station[:3, 3], pose))


def _is_similarity(linear: Points) -> bool:
    products = linear.T @ linear
    return bool(abs(products - products[0, 0] * np.eye(3)).max() <= 1e-6 * products[0, 0])
