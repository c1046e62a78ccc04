"""What a map holds at one time. It never changes, so a query needs no lock. Lengths are in support radii."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from desc3d.geometry import Floats, Points, move
from desc3d.geometry.cloud import Header
from desc3d.registration.maps.index import Index
from desc3d.registration.maps.packed import PackedFeatures


@dataclass(frozen=True)
class Tile:
    """A keyframe, or a cube of a cloud: (N, 3) `points` and their `features`, in radii about its `centre`, which is in
    its own coordinates. None of them is further from there than `extent`.
    """

    points: Floats
    features: PackedFeatures
    centre: Points
    extent: float


def _unchecked(tile: int | None) -> None:
    """What was never in a file cannot be damaged."""


@dataclass(frozen=True)
class Contents:
    """The (T, 4, 4) `poses` take each tile's coordinates to the map's. `model` is the fingerprint of the pipeline that
    made the features. `check` raises an error if the file's copy of a tile, or for None of the index, is damaged.
    """

    header: Header
    radius: float
    has_keyframes: bool
    model: str
    tiles: tuple[Tile, ...]
    poses: Points
    stored_index: Index
    check: Callable[[int | None], None] = field(default=_unchecked, repr=False)

    @property
    def index(self) -> Index:
        self.check(None)
        return self.stored_index

    def tile(self, number: int) -> Tile:
        self.check(number)
        return self.tiles[number]

    @property
    def origin(self) -> Points:
        """Of the map's own units, in its coordinates."""
        return np.asarray(self.poses[0, :3] @ np.append(self.tiles[0].centre, 1))

    @cached_property
    def placements(self) -> Points:
        """(T, 4, 4), from each tile's own units to the map's."""
        placements, centres = self.poses.copy(), np.array([tile.centre for tile in self.tiles])
        placements[:, :3, 3] += np.einsum("tij,tj->ti", self.poses[:, :3, :3], centres) - self.origin
        placements[:, :3, 3] /= self.radius
        return placements

    def placed(self, number: int) -> Points:
        """A tile's (N, 3) points in the map's units."""
        return move(self.tile(number).points.astype(np.float64), self.placements[number])

    def gaps_to(self, place: Points) -> Points:
        """(T,): how far each tile is from a place in the map's units, at least."""
        return np.asarray(np.linalg.norm(self.placements[:, :3, 3] - place, axis=1) - self._extents)

    @cached_property
    def _extents(self) -> Points:
        return np.array([tile.extent for tile in self.tiles])
