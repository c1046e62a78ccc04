"""The point cloud that users hand in and get back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.geometry.arrays import Indices, Mask, Points
from desc3d.geometry.poses import make_pose, move

Fields = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Header:
    """What a file holds beside its points. `unread` names the parts that a `Cloud` does not carry."""

    paths: tuple[Path, ...] = ()
    crs: Mapping[int, bytes] = field(default_factory=dict)  # the coordinate system, as LAS's records by their id
    in_degrees: bool = False  # by the names of its columns
    las: Any = None  # a `laspy.LasHeader`
    unread: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Cloud:
    """`points` is (N, 3) float64. `name` appears in errors. `dropped` counts a file's non-finite points.

    (N, 3) `normals` and the sensor's (3,) `viewpoint`, where known, tell which side of a surface was seen.
    `fields` holds every other (N,) column, such as `red` or `intensity`. A mesh has (F, 3) `faces`, of rows.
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
        finite = np.isfinite(self.points)
        return np.arange(len(self)) if finite.all() else np.flatnonzero(finite.all(1))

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
        """Under a (4, 4) pose, with its normals and viewpoint. Its coordinate system is now that of `into`, or none."""
        frame = Header() if into is None else into.header
        dropped = ("the coordinate system that it was moved out of",) * bool(self.header.crs and not frame.crs)
        return replace(
            self,
            points=move(self.points, pose),
            normals=None if self.normals is None else move(self.normals, make_pose(pose[:3, :3])),
            viewpoint=None if self.viewpoint is None else move(self.viewpoint, pose),
            header=replace(
                self.header,
                crs=frame.crs,
                in_degrees=frame.in_degrees,
                unread=self.header.unread + dropped,
                paths=self.header.paths + frame.paths,
            ),
        )
