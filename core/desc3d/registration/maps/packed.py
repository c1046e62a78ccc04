"""Features as a map keeps them: a few dozen bytes for a keypoint, beside one for each dimension."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from desc3d.compute import kernel
from desc3d.geometry import Floats, Points, row_of, transformed
from desc3d.interfaces import ScanFeatures


@dataclass(frozen=True)
class PackedFeatures:
    """K keypoints. A descriptor is its row of the (K, D) `codes` times its one of the `scales`. The (K, 3) `positions`
    and (K, 3, 3) `frames` are in the frame of each one's tile, whose number `tiles` gives.
    """

    codes: NDArray[np.int8]
    scales: Floats
    positions: Floats
    frames: NDArray[np.float16]
    tiles: NDArray[np.int32]

    @classmethod
    def of(cls, features: ScanFeatures, tile: int) -> "PackedFeatures":
        scales = abs(features.descriptors).max(1, initial=1e-30) / np.float32(127)
        codes = np.rint(features.descriptors / scales[:, None]).astype(np.int8)
        positions, frames = features.positions.astype(np.float32), features.frames.astype(np.float16)
        return cls(codes, scales, positions, frames, np.full(len(codes), tile, np.int32))

    @classmethod
    def joined(cls, parts: Sequence["PackedFeatures"]) -> "PackedFeatures":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "PackedFeatures":
        return PackedFeatures(*(array[rows] for array in vars(self).values()))

    @property
    def descriptors(self) -> Floats:
        return np.asarray(self.codes * self.scales[:, None])

    def positions_under(self, poses: Points) -> Points:
        """(K, 3), under their tiles' (T, 4, 4) poses."""
        return _transformed(self.positions, self.tiles, poses)

    def placed(self, poses: Points) -> ScanFeatures:
        frames = poses[self.tiles, :3, :3].astype(np.float32) @ self.frames.astype(np.float32)
        return ScanFeatures(self.positions_under(poses), self.descriptors, frames)


@kernel
def _transformed(positions: Floats, tiles: NDArray[np.int32], poses: Points) -> Points:
    moved = np.empty((len(positions), 3))
    for i in range(len(positions)):
        moved[i, 0], moved[i, 1], moved[i, 2] = transformed(poses[tiles[i]], row_of(positions, i))
    return moved
