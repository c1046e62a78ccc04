"""Approximate nearest descriptors, by an inverted file: only the lists of the nearest centroids are searched."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from desc3d.compute import kernel, launch
from desc3d.geometry import Floats, Indices, nearest_rows, squared_distances
from desc3d.geometry.cells import grouped
from desc3d.registration.maps.packed import PackedFeatures

# The lists searched for a descriptor, usually and thoroughly; and their number, over the root of the keypoints.
_PROBED, _LISTS = (4, 8), 1.5
# The centroids are found anew when the keypoints have grown by this factor, from so many for each, in so many steps.
_REGROWTH, _SAMPLES_A_LIST, _STEPS = 4, 24, 5
_BLOCK = 2**16


@dataclass(frozen=True)
class Segment:
    """Features sorted by their list: rows `firsts[n]` up to `firsts[n + 1]`. `squares` are the descriptors' norms'."""

    features: PackedFeatures
    squares: Floats
    firsts: Indices

    @classmethod
    def of(cls, features: PackedFeatures, lists: Indices, count: int) -> "Segment":
        rows, firsts = grouped(lists, count, np.arange(len(lists)))
        features = features[rows]
        return cls(features, _squares(features.codes, features.scales), firsts)

    @classmethod
    def joined(cls, *segments: "Segment") -> "Segment":
        count = len(segments[0].firsts) - 1
        lists = np.concatenate([np.repeat(np.arange(count), np.diff(each.firsts)) for each in segments])
        return cls.of(PackedFeatures.joined([each.features for each in segments]), lists, count)


@dataclass(frozen=True)
class Index:
    """(L, D) `centroids`, and `segments` of falling size, so that adding a keyframe seldom copies the others."""

    centroids: Floats
    segments: tuple[Segment, ...]

    @classmethod
    def of(cls, features: PackedFeatures) -> "Index":
        centroids = _centroids(features, int(_LISTS * math.sqrt(len(features))))
        return cls(centroids, (Segment.of(features, _lists_of(features, centroids), len(centroids)),))

    @classmethod
    def exhaustive(cls, features: PackedFeatures) -> "Index":
        """With one list."""
        centroids = np.zeros((1, features.codes.shape[1]), np.float32)
        return cls(centroids, (Segment.of(features, np.zeros(len(features), np.int64), 1),))

    def __len__(self) -> int:
        return sum(len(each.features) for each in self.segments)

    def extended(self, features: PackedFeatures) -> "Index":
        if _LISTS**2 * (len(self) + len(features)) > _REGROWTH * len(self.centroids) ** 2:
            return Index.of(PackedFeatures.joined([*(each.features for each in self.segments), features]))
        segments = [*self.segments, Segment.of(features, _lists_of(features, self.centroids), len(self.centroids))]
        while len(segments) > 1 and len(segments[-2].features) < 3 * len(segments[-1].features):
            segments[-2:] = [Segment.joined(*segments[-2:])]
        return Index(self.centroids, tuple(segments))

    def nearest(self, descriptors: Floats, count: int, thorough: bool = False) -> tuple[Indices, PackedFeatures]:
        """Up to `count` neighbours of each of the (K, D) descriptors, the closest of all first, and whose they are."""
        table = squared_distances(torch.from_numpy(descriptors), torch.from_numpy(self.centroids))
        lists = table.topk(min(_PROBED[thorough], len(self.centroids)), largest=False).indices.numpy()
        distances = np.full((len(descriptors), count), np.inf, np.float32)
        found, begun = np.full(distances.shape, -1), 0
        for segment in self.segments:
            stored = segment.features.codes, segment.features.scales, segment.squares, segment.firsts
            launch(_search, len(descriptors), descriptors, lists, *stored, begun, distances, found, grain=32)
            begun += len(segment.features)
        distances += np.square(descriptors).sum(1, keepdims=True)
        order = np.argsort(distances, None, kind="stable")[: np.count_nonzero(found >= 0)]
        return order // count, self._features(found.ravel()[order])

    def _features(self, rows: Indices) -> PackedFeatures:
        order, parts, begun = np.argsort(rows), [], 0
        for segment in self.segments:
            own = rows[order] - begun
            parts.append(segment.features[own[(own >= 0) & (own < len(segment.features))]])
            begun += len(segment.features)
        return PackedFeatures.joined(parts)[np.argsort(order)]


def _centroids(features: PackedFeatures, count: int) -> Floats:
    """By k-means on a sample."""
    if not len(features):
        return np.zeros((1, features.codes.shape[1]), np.float32)
    rows = np.random.default_rng(0).choice(len(features), min(_SAMPLES_A_LIST * count, len(features)), replace=False)
    sample = torch.from_numpy(features[rows].descriptors)
    centroids = sample[:count]
    for _ in range(_STEPS):
        owners = nearest_rows(sample, centroids).partners
        sizes = owners.bincount(minlength=len(centroids))[:, None]
        sums = torch.zeros_like(centroids).index_add_(0, owners, sample)
        centroids = torch.where(sizes > 0, sums / sizes, centroids)
    return centroids.numpy()


def _lists_of(features: PackedFeatures, centroids: Floats) -> Indices:
    lists = np.empty(len(features), np.int64)
    for start in range(0, len(features), _BLOCK):
        descriptors = torch.from_numpy(features[start : start + _BLOCK].descriptors)
        lists[start : start + _BLOCK] = nearest_rows(descriptors, torch.from_numpy(centroids)).partners.numpy()
    return lists


@kernel
def _squares(codes: NDArray[np.int8], scales: Floats) -> Floats:
    squares = np.zeros(len(codes), np.float32)
    for row in range(len(codes)):
        total = 0
        for channel in range(np.uint64(codes.shape[1])):
            total += int(codes[row, channel]) ** 2
        squares[row] = total * scales[row] ** 2
    return squares


@kernel
def _search(
    first: int,
    last: int,
    queries: Floats,
    lists: Indices,
    codes: NDArray[np.int8],
    scales: Floats,
    squares: Floats,
    firsts: Indices,
    begun: int,
    distances: Floats,
    found: Indices,
) -> None:
    """Keep each query's nearest rows in order, with their squared distances less the query's own square."""
    count = distances.shape[1]
    for k in range(first, last):
        for own in lists[k]:
            for row in range(np.uint64(firsts[own]), np.uint64(firsts[own + 1])):
                product = np.float32(0)
                for channel in range(np.uint64(codes.shape[1])):
                    product += queries[k, channel] * np.float32(codes[row, channel])
                distance = squares[row] - 2 * scales[row] * product
                if distance < distances[k, count - 1]:
                    place = count - 1
                    while place and distances[k, place - 1] > distance:
                        distances[k, place], found[k, place] = distances[k, place - 1], found[k, place - 1]
                        place -= 1
                    distances[k, place], found[k, place] = distance, begun + np.int64(row)
