"""The point cloud that users hand in and get back."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Cloud:
    """`points` is (N, 3) float64. `name` appears in errors. `dropped` counts a file's non-finite points.

    (N, 3) `normals` and the sensor's (3,) `viewpoint`, where known, tell which side of a surface was seen.
    """

    points: Points
    name: str = "the cloud"
    dropped: int = 0
    normals: Points | None = None
    viewpoint: Points | None = None

    def __len__(self) -> int:
        return len(self.points)

    def finite_rows(self) -> Indices:
        finite = np.isfinite(self.points)
        return np.arange(len(self)) if finite.all() else np.flatnonzero(finite.all(1))

    def subset(self, rows: Indices | Mask) -> "Cloud":
        return replace(self, points=self.points[rows], normals=None if self.normals is None else self.normals[rows])

    def moved(self, pose: Points) -> "Cloud":
        """Under a (4, 4) pose, with its normals and viewpoint."""
        turn, shift = pose[:3, :3].T, pose[:3, 3]
        return replace(
            self,
            points=self.points @ turn + shift,
            normals=None if self.normals is None else self.normals @ turn,
            viewpoint=None if self.viewpoint is None else self.viewpoint @ turn + shift,
        )
