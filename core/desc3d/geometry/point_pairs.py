"""Voting for a model's poses with point pair features (Drost et al. 2010). Normals are oriented."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from desc3d.compute import Scratch, kernel, launch
from desc3d.geometry.arrays import Floats, Indices, Points
from desc3d.geometry.cells import grouped
from desc3d.geometry.depth_image import Axes, axes_along
from desc3d.geometry.neighbours import Grid
from desc3d.geometry.vectors import Vector, add, azimuth_of, dot, row_of, scaled, write_frame

Codes = NDArray[np.uint16]

# A pair's key is its length, the sine of its slope over the first tangent plane, and the second normal's three
# components about it. Each has a bin centred on 0, where planes and right angles fall.
_LENGTHS, _SLOPES, _COMPONENTS = 24, 9, 5
_KEYS = _LENGTHS * _SLOPES * _COMPONENTS**3
# A vote is a model point and one of so many angles about its normal, in 16 bits.
_ANGLES = 32
MOST_POINTS = 2**16 // _ANGLES
# A key that more pairs share says little, so it casts only so many votes.
_MOST_VOTES = 192
# No one view shows two points whose normals are further opposed.
_OPPOSED = -0.8
_REFERENCES_AT_ONCE = 1024


class PairTable(NamedTuple):
    """A model's (M, 3) `points` and `normals`, and the votes of each key: `votes[firsts[key] : firsts[key + 1]]`.

    Lengths are binned by `step`, up to `reach`.
    """

    points: Points
    normals: Points
    firsts: Indices
    votes: Codes
    step: float
    reach: float


def pair_table(points: Points, normals: Points, step: float, reach: float) -> PairTable:
    """Of at most `MOST_POINTS`, about `step` apart."""
    reach = min(reach, (_LENGTHS - 1) * step)
    keys, votes = _model_pairs(points, normals, step, reach)
    rows, firsts = grouped(keys, _KEYS, np.arange(len(keys)))
    return PairTable(points, normals, *_thinned(firsts, votes[rows]), float(step), float(reach))


def vote(table: PairTable, grid: Grid, normals: Points, references: Indices) -> tuple[Points, Points]:
    """For each of R reference rows of a scene, the (R, 4, 4) pose with most votes that puts a model point there, and
    its (R,) votes. The scene's `normals` are in the order of the grid's points.
    """
    poses, counts = np.tile(np.eye(4), (len(references), 1, 1)), np.zeros(len(references))
    scratch = Scratch((_ANGLES * len(table.points),), np.uint16), Scratch((_KEYS,), np.uint32)
    for start in range(0, len(references), _REFERENCES_AT_ONCE):
        own = slice(start, start + _REFERENCES_AT_ONCE)
        near = grid.within(grid.points[references[own]].astype(np.float32), table.reach)
        neighbours = near.offsets, near.index, near.starts, near.counts
        scene = grid.points, normals, references[own]
        launch(_vote, len(poses[own]), table, *scene, *neighbours, poses[own], counts[own], *scratch, grain=32)
    return poses, counts


@kernel
def _binned(value: float, bins: int) -> int:
    return int((value + 1) * (bins - 1) / 2 + 0.5)


@kernel
def _feature(axes: Axes, offset: Vector, normal: Vector, step: float) -> tuple[int, int]:
    """The key of a second point and its normal, seen from the first one's axes, and its angle about them."""
    x, y, z = dot(axes[0], offset), dot(axes[1], offset), dot(axes[2], offset)
    u, v, w = dot(axes[0], normal), dot(axes[1], normal), dot(axes[2], normal)
    across, length = 1 / math.sqrt(x * x + y * y + 1e-12), math.sqrt(x * x + y * y + z * z + 1e-12)
    key = int(length / step + 0.5) * _SLOPES + _binned(z / length, _SLOPES)
    for component in (u * x + v * y) * across, (v * x - u * y) * across, w:
        key = key * _COMPONENTS + _binned(component, _COMPONENTS)
    return key, int(azimuth_of(y, x) * _ANGLES) % _ANGLES


@kernel
def _model_pairs(points: Points, normals: Points, step: float, reach: float) -> tuple[Indices, Codes]:
    """Each distinct key and vote."""
    keys, votes, count = np.empty(len(points) ** 2, np.int64), np.empty(len(points) ** 2, np.uint16), 0
    seen = np.zeros(_KEYS, np.uint32)
    for i in range(len(points)):
        axes, begun = axes_along(row_of(normals, i)), count
        for j in range(len(points)):
            offset = add(row_of(points, j), row_of(points, i), -1.0)
            if step**2 < dot(offset, offset) < reach**2 and dot(axes[2], row_of(normals, j)) > _OPPOSED:
                key, angle = _feature(axes, offset, row_of(normals, j), step)
                if not seen[key] >> angle & 1:
                    seen[key] |= 1 << angle
                    keys[count], votes[count] = key, i * _ANGLES + angle
                    count += 1
        seen[keys[begun:count]] = 0
    return keys[:count], votes[:count]


@kernel
def _thinned(firsts: Indices, votes: Codes) -> tuple[Indices, Codes]:
    """With at most `_MOST_VOTES` for each key, from all over the model."""
    starts, kept, count = np.zeros_like(firsts), np.empty_like(votes), 0
    for key in range(_KEYS):
        size = firsts[key + 1] - firsts[key]
        for n in range(min(size, _MOST_VOTES)):
            kept[count] = votes[firsts[key] + int((n + (key * 0.618 + n * 0.414) % 1) * max(size / _MOST_VOTES, 1))]
            count += 1
        starts[key + 1] = count
    return starts, kept[:count].copy()


@kernel
def _vote(
    first: int,
    last: int,
    table: PairTable,
    points: Points,
    normals: Points,
    references: Indices,
    offsets: Floats,
    index: NDArray[np.uint32],
    starts: Indices,
    counts: Indices,
    poses: Points,
    peaks: Points,
    tally: Codes,
    seen: NDArray[np.uint32],
) -> None:
    firsts, votes, mask = table.firsts, table.votes, np.uint64(_ANGLES - 1)
    for k in range(first, last):
        tally[:], seen[:] = 0, 0
        axes = axes_along(row_of(normals, references[k]))
        for column in range(starts[k], starts[k] + counts[k]):
            offset = float(offsets[0, column]), float(offsets[1, column]), float(offsets[2, column])
            key, angle = _feature(axes, offset, row_of(normals, index[column]), table.step)
            if not seen[key] >> angle & 1:  # or a dense patch of clutter would vote many times over
                seen[key] |= 1 << angle
                for row in range(np.uint64(firsts[key]), np.uint64(firsts[key + 1])):
                    own = np.uint64(votes[row])
                    tally[(own & ~mask) | ((np.uint64(angle) - own) & mask)] += np.uint16(1)
        point, turn, peaks[k] = _peak(tally)
        model = axes_along(row_of(table.normals, point))
        towards = add(scaled(axes[0], math.cos(turn)), axes[1], math.sin(turn))
        write_frame(poses[k], axes[2], towards)
        for row in range(3):
            x, y, z = row_of(poses[k], row)
            rotation = add(add(scaled(model[0], x), model[1], y), model[2], z)
            poses[k, row, 0], poses[k, row, 1], poses[k, row, 2] = rotation
            poses[k, row, 3] = points[references[k], row] - dot(rotation, row_of(table.points, point))


@kernel
def _peak(tally: Codes) -> tuple[int, float, float]:
    """The model point and angle with most votes, and their number. An angle's votes fall into two adjacent bins."""
    best, most = 0, np.uint16(0)
    for point in range(len(tally) // _ANGLES):
        base = np.uint64(point * _ANGLES)
        own = np.uint16(tally[base] + tally[base + np.uint64(_ANGLES - 1)])
        for angle in range(np.uint64(_ANGLES - 1)):
            own = max(own, np.uint16(tally[base + angle] + tally[base + angle + np.uint64(1)]))
        best, most = (point, own) if own > most else (best, most)
    row = tally[best * _ANGLES : (best + 1) * _ANGLES]
    for angle in range(_ANGLES):
        following = row[(angle + 1) % _ANGLES]
        if row[angle] + following == most:
            return best, 2 * math.pi * (angle + following / max(most, 1)) / _ANGLES, float(most)
    return best, 0.0, 0.0
