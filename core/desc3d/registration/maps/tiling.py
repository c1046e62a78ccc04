"""Dividing a map into tiles, and describing them. Lengths are in support radii."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np
from rich.progress import Progress

from desc3d.geometry import Cloud, Floats, Points, voxel_centroids
from desc3d.geometry.cells import cell_keys, grouped, sorted_cells
from desc3d.geometry.voxels import middle
from desc3d.interfaces import ScanFeatures
from desc3d.pipelines import Pipeline
from desc3d.progress import map_with_progress
from desc3d.registration.extraction import scan_features
from desc3d.registration.maps.contents import Tile
from desc3d.registration.maps.keypoints import keypoint_levels
from desc3d.registration.maps.packed import PackedFeatures

# The side of a cloud's tiles, and how far beyond it a descriptor may look.
_SIDE, _HALO = 12.0, 3.0
# Points are kept at this resolution.
_VOXEL = 1 / 20

# A tile's centre, and its points about that.
Piece = tuple[Points, Floats]


def keyframe_piece(cloud: Cloud, radius: float) -> Piece:
    centre = middle(cloud.points)
    return centre, voxel_centroids((cloud.points - centre) / radius, _VOXEL)[0].astype(np.float32)


def cloud_pieces(cloud: Cloud, radius: float) -> list[Piece]:
    """Cubes of one grid."""
    corner, side = middle(cloud.points[:: len(cloud) // 10_000 + 1]), _SIDE * radius
    blocks = np.array_split(cloud.points, len(cloud) // 2**20 + 1)
    distinct, cells = sorted_cells(np.concatenate([cell_keys(block - corner, side) for block in blocks]))
    rows, firsts = grouped(cells, len(distinct), np.arange(len(cells)))
    pieces = []
    for own in np.split(rows, firsts[1:-1]):
        centre = corner + side * (np.floor((cloud.points[own[0]] - corner) / side) + 0.5)
        pieces.append((centre, voxel_centroids((cloud.points[own] - centre) / radius, _VOXEL)[0].astype(np.float32)))
    return pieces


def keyframe_tile(pipeline: Pipeline, piece: Piece, number: int) -> Tile:
    """Described by itself and at the coarsest level, as the scans are that will be matched with it."""
    return _tile(piece, _features(pipeline, piece[1].astype(np.float64), 0, np.inf), number)


def cloud_tiles(pipeline: Pipeline, pieces: Sequence[Piece], radius: float, bar: Progress) -> list[Tile]:
    """Each is described with its surroundings, and at the second level, since a scan's keypoints fall anywhere."""
    cells = np.rint([(centre - pieces[0][0]) / (_SIDE * radius) for centre, _ in pieces]).astype(int)
    by_cell = {tuple(cell): points for cell, (_, points) in zip(cells.tolist(), pieces, strict=True)}

    def described(number: int) -> Tile:
        parts = []
        for step in map(np.array, product((-1, 0, 1), repeat=3)):
            if (points := by_cell.get(tuple((cells[number] + step).tolist()))) is not None:
                points = points + _SIDE * step
                parts.append(points[(abs(points) < _SIDE / 2 + _HALO).all(1)])
        return _tile(pieces[number], _features(pipeline, np.concatenate(parts), 1, _SIDE / 2), number)

    return map_with_progress(described, range(len(pieces)), bar, "describing tiles")


def _features(pipeline: Pipeline, points: Points, level: int, half_side: float) -> ScanFeatures:
    scan = pipeline.scan(Cloud(points, "a map, which keeps only positions,"), 1.0)
    *_, positions = islice(keypoint_levels(pipeline, scan), level + 1)
    features = scan_features(pipeline, scan, positions[(abs(scan.to_cloud(positions)) <= half_side).all(1)])
    return replace(features, positions=scan.to_cloud(features.positions))


def _tile(piece: Piece, features: ScanFeatures, number: int) -> Tile:
    centre, points = piece
    return Tile(points, PackedFeatures.of(features, number), centre, float(np.linalg.norm(points, axis=1).max()))
