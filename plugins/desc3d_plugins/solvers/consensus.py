"""Poses from sets of matches that all keep their distances from each other."""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from desc3d.compute import (
    Scratch,
    accumulate,
    allocation_free,
    empty,
    fill,
    kernel,
    lanes,
    launch,
    on_host,
    sync_lanes,
    zeros,
)
from desc3d.geometry import Floats, Indices, Points, distinct_poses, poses_from_moments
from desc3d.interfaces import TOLERANCE, Matches, Problem, Solver

Bits = NDArray[np.uint64]

# How many poses a level proposes, if it is quick.
QUICK_POSES = 6
# A set grows by this many choices. It then takes every match that is compatible with them all.
_CHOICES = 6
# The most candidates weighed for the first choice, and for each later one.
_FIRST_WEIGHED, _LATER_WEIGHED = 256, 24
# How many sets are fitted, for each pose that is wanted.
_SETS_PER_POSE = 4
# How far the cosines among two axes and the line between them may differ between the scans.
_COSINE = 0.4
# If up is known, how far the sine of a line's slope may differ.
_TILT = 0.1


class Consensus(Solver):
    """Each match seeds a set of compatible ones, chosen by how many partners they share. The best set's pose wins.

    It draws nothing at random, and finds a pose that under 1% of the matches agree with.
    """

    class Config(Solver.Config):
        matches: int = Field(6000, ge=3, le=2**15, description="how many of the best matches it uses")
        seeds: int = Field(3000, ge=1, description="how many of those seed a set")
        axes: bool = Field(False, description="the z axes of two matches' frames must keep their angles too")

    config: Config

    def solve(self, matches: Matches, tolerance: float, rng: np.random.Generator) -> Points | None:
        poses, _ = self.propose(matches, tolerance, 8)
        return poses[0] if len(poses) else None

    def hypotheses(self, problem: Problem) -> Points:
        return self.propose(problem.matches, TOLERANCE, self.most_hypotheses if problem.thorough else QUICK_POSES)[0]

    def propose(self, matches: Matches, tolerance: float, count: int) -> tuple[Points, Points]:
        """Up to (count, 4, 4) different poses, the best first, and how many matches agree with each, softly counted."""
        if matches.up is not None and self.config.axes:
            slopes = matches.source_frames[:, :, 2] @ matches.up[0] - matches.target_frames[:, :, 2] @ matches.up[1]
            matches = matches[abs(slopes) < _COSINE]
        matches = matches[: self.config.matches]
        size = len(matches)
        if size < 3:
            return np.empty((0, 4, 4)), np.empty(0)
        axes = [self.config.axes * frames[:, :, 2] for frames in (matches.source_frames, matches.target_frames)]
        up = np.zeros((2, 3)) if matches.up is None else matches.up
        heights = np.einsum("ij,j->i", matches.source, up[0]) - np.einsum("ij,j->i", matches.target, up[1])
        columns = np.ascontiguousarray(np.c_[matches.source, matches.target, *axes, heights].T, np.float32)
        device, words = matches.device, -(-size // 64)
        compatible, flags = empty((size, 8 * words), np.uint8, device), Scratch((8 * words,), np.uint64)
        launch(_compatible, size, columns, tolerance, compatible, flags, grain=256, device=device, warp=True)
        sizes, moments = _grow_sets(on_host(compatible).view(np.uint64), columns, min(self.config.seeds, size))
        best = np.argsort(-sizes, kind="stable")[: min(_SETS_PER_POSE * count, np.count_nonzero(sizes >= 3))]
        moments = moments[best]
        for slack in 1.5, 1.0, 1.0:
            poses, sums = poses_from_moments(moments), zeros(moments.shape, np.float64, device)
            rounded = poses.astype(np.float32)
            launch(
                _agreeing,
                len(poses),
                columns,
                rounded,
                slack * tolerance,
                sums,
                Scratch((size,)),
                device=device,
                warp=True,
            )
            moments = on_host(sums)
        order = np.argsort(-moments[:, 3, 3], kind="stable")
        order = order[moments[order, 3, 3] > 0]
        order = order[distinct_poses(poses[order], matches.source, 2 * tolerance)[:count]]
        return poses[order], moments[order, 3, 3]


@kernel
def _compatible(first: int, last: int, c: Floats, tolerance: float, packed: NDArray[np.uint8], words: Bits) -> None:
    """Bit j of row i: the two matches are equally far apart in both scans, and not at one place."""
    fill(words, 0)
    tilt = np.float32(_TILT)
    flags, limit, cosine, least = (
        words.view(np.uint8),
        np.float32(tolerance),
        np.float32(_COSINE),
        np.float32(1.5 * tolerance),
    )
    for i in range(first, last):
        ax, ay, az, bx, by, bz, mx, my, mz, nx, ny, nz, height = c[:, i]
        for j in lanes(np.uint64(c.shape[1])):
            x, y, z, u, v, w = c[0, j] - ax, c[1, j] - ay, c[2, j] - az, c[3, j] - bx, c[4, j] - by, c[5, j] - bz
            px, py, pz, qx, qy, qz = c[6, j], c[7, j], c[8, j], c[9, j], c[10, j], c[11, j]
            here, there = np.float32(math.sqrt(x * x + y * y + z * z)), np.float32(math.sqrt(u * u + v * v + w * w))
            slack = cosine * here + limit
            # A mirror image keeps every distance and angle, but not this volume's sign.
            volume = x * (my * pz - mz * py) + y * (mz * px - mx * pz) + z * (mx * py - my * px)
            volume -= u * (ny * qz - nz * qy) + v * (nz * qx - nx * qz) + w * (nx * qy - ny * qx)
            flags[j] = (
                (abs(here - there) < limit)
                & (here > least)
                & (abs(mx * px + my * py + mz * pz - nx * qx - ny * qy - nz * qz) < cosine)
                & (abs(mx * x + my * y + mz * z - nx * u - ny * v - nz * w) < slack)
                & (abs(px * x + py * y + pz * z - qx * u - qy * v - qz * w) < slack)
                & (abs(volume) < slack)
                & (abs(c[12, j] - height) < tilt * here + limit)
            )
        sync_lanes()
        for byte in lanes(np.uint64(len(words))):  # the product gathers eight flags in its top byte
            packed[i, byte] = (words[byte] * np.uint64(0x0102040810204080)) >> np.uint64(56)
        sync_lanes()


@kernel
def _ones(word: np.uint64) -> np.uint64:
    """The number of bits that are set, in the form that LLVM turns into one instruction."""
    word = word - ((word >> np.uint64(1)) & np.uint64(0x5555555555555555))
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)


@kernel
def _listed(bits: Bits, rows: Indices) -> int:
    count = 0
    for place in range(len(bits)):
        word = bits[place]
        while word:
            rest = word & (word - np.uint64(1))
            rows[count] = 64 * place + np.int64(_ones((word ^ rest) - np.uint64(1)))
            word, count = rest, count + 1
    return count


@kernel
def _grow_sets(bits: Bits, columns: Floats, seeds: int) -> tuple[Indices, Points]:
    """The size and moments of each seed's set. A seed that is already in two sets is passed over."""
    sizes, moments = np.zeros(seeds, np.int64), np.zeros((seeds, 4, 4))
    taken, rows, left = np.zeros(len(bits), np.int64), np.empty(len(bits), np.int64), np.empty(bits.shape[1], np.uint64)
    chosen = np.empty(_CHOICES + 1, np.int64)
    for seed in range(seeds):
        if taken[seed] >= 2:
            continue
        for word in range(len(left)):
            left[word] = bits[seed, word]
        chosen[0], depth, count = seed, 1, _listed(left, rows)
        while count and depth <= _CHOICES:
            most = np.uint64(0)
            for row in rows[: min(count, _FIRST_WEIGHED if depth == 1 else _LATER_WEIGHED)]:
                shared = np.uint64(1)
                for word in range(np.uint64(len(left))):
                    shared += _ones(left[word] & bits[row, word])
                if shared > most:
                    most, chosen[depth] = shared, row
            for word in range(np.uint64(len(left))):
                left[word] &= bits[chosen[depth], word]
            depth, count = depth + 1, _listed(left, rows)
        sizes[seed] = depth + count
        for member in range(depth + count):
            row = chosen[member] if member < depth else rows[member - depth]
            taken[row] += 1
            _add_moments(moments[seed], columns, row, 1.0)
    return sizes, moments


@kernel
def _add_moments(moments: Points, columns: Floats, row: int, weight: float) -> None:
    for a in range(4):
        scaled = weight * (columns[3 + a, row] if a < 3 else 1.0)
        for b in range(4):
            accumulate(moments, (a, b), scaled * (columns[b, row] if b < 3 else 1.0))


@allocation_free
def _agreeing(
    first: int, last: int, c: Floats, poses: Floats, tolerance: float, moments: Points, weights: Floats
) -> None:
    """The moments of the matches that agree with each pose, which weigh 1 - (residual / tolerance)^2."""
    inverse = np.float32(tolerance**-2)
    for h in range(first, last):
        (xx, xy, xz, xt), (yx, yy, yz, yt), (zx, zy, zz, zt) = poses[h, 0], poses[h, 1], poses[h, 2]
        for j in lanes(np.uint64(len(weights))):
            x, y, z = c[0, j], c[1, j], c[2, j]
            u, v = xx * x + xy * y + xz * z + xt - c[3, j], yx * x + yy * y + yz * z + yt - c[4, j]
            w = zx * x + zy * y + zz * z + zt - c[5, j]
            weights[j] = np.float32(1) - (u * u + v * v + w * w) * inverse
        own = moments[h]
        for j in lanes(len(weights)):
            if weights[j] > 0:
                _add_moments(own, c, j, float(weights[j]))
