"""The point cloud that users hand in and get back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Cloud:
    """`points` is (N, 3) float64. `name` appears in errors. `dropped` counts a file's non-finite points."""

    points: Points
    name: str = "the cloud"
    dropped: int = 0

    def __len__(self) -> int:
        return len(self.points)
