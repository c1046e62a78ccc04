"""The places of a map where a scan may lie, by consensus among its nearest descriptors anywhere in it."""

from dataclasses import dataclass, replace

import numpy as np

from desc3d.geometry import Indices, Points, Scan, count_voxels, distinct_poses, pose_distances
from desc3d.interfaces import TOLERANCE, Matches, Prior, ScanFeatures
from desc3d.registration.maps.contents import Contents
from desc3d.registration.maps.index import Index
from desc3d.registration.maps.packed import PackedFeatures
from desc3d.registration.maps.submaps import reach_of
from desc3d.registration.registrar import Registrar

# The matches for each keypoint: usually, and at most, for a thorough search with few keypoints.
_NEIGHBOURS, _MOST_MATCHES = (2, 5), 4000
# Near a guess, so many keypoints are searched exhaustively, in place of the whole map's index.
_EXHAUSTIVE = 30_000
# In support radii: inliers in one voxel count once, and poses this close share a submap.
_INLIER_VOXEL, SAME_PLACE = 0.5, 1.5
_ROUNDS = 2
# The runners-up show the support that chance gives. It is at least the first number, and at most that plus the second
# for each keypoint: more than that is structure that repeats.
_CHANCE = 4.0, 0.025


@dataclass(frozen=True)
class Place:
    """(H, 4, 4) `poses` from the scan's units to the map's, best first; that one's `support`, in voxels of inliers; and
    the `tiles` that those lie in, those with most first. `significance` is its support over what chance gives. A guess
    has none of these.
    """

    poses: Points
    support: int = 0
    tiles: Indices | None = None
    significance: float = 0.0


def index_for(contents: Contents, source: Scan, prior: Prior) -> Index:
    """Of the whole map or, if that is quick, of only the tiles that a guess leaves in reach."""
    if guess := prior.guess:
        reach = reach_of(source) + guess.displacements(np.zeros((1, 3)))[0]
        near = np.flatnonzero(contents.gaps_to(guess.pose[:3, 3]) < reach).tolist()
        if sum(len(contents.tiles[number].features) for number in near) < _EXHAUSTIVE:
            none = contents.tiles[0].features[:0]
            return Index.exhaustive(PackedFeatures.joined([none, *(contents.tile(n).features for n in near)]))
    return contents.index


def places(
    registrar: Registrar,
    contents: Contents,
    index: Index,
    source: Scan,
    features: ScanFeatures,
    prior: Prior,
    thorough: bool,
) -> list[Place]:
    """The best supported first."""
    count = int(np.clip(thorough * _MOST_MATCHES // (len(features.positions) + 1), *_NEIGHBOURS))
    rows, found = index.nearest(features.descriptors, count, thorough)
    theirs = found.placed(contents.placements)
    matches = Matches(features.positions[rows], theirs.positions, features.frames[rows], theirs.frames)
    left, listed = np.ones(len(matches), np.bool_), list[Place]()
    for _ in range(_ROUNDS):  # the first place's matches would crowd out any other's
        problem = registrar.problem(source, source, prior, matches=prior.filtered(matches[left])[:_MOST_MATCHES])
        poses = registrar.solver.hypotheses(problem) if len(problem.matches) >= 3 else np.empty((0, 4, 4))
        poses = poses[prior.allows(poses)]
        for pose in poses[distinct_poses(poses, features.positions, SAME_PLACE)] if len(poses) else ():
            if all(pose_distances(own.poses[:1], pose, features.positions)[0] > SAME_PLACE for own in listed):
                residuals = matches.residuals(pose)
                inliers, left = residuals < TOLERANCE, left & (residuals > SAME_PLACE)
                tiles, votes = np.unique(found.tiles[inliers], return_counts=True)
                near = poses[pose_distances(poses, pose, features.positions) <= SAME_PLACE]
                support = count_voxels(matches.source[inliers], _INLIER_VOXEL)
                listed.append(Place(near, support, tiles[np.argsort(-votes, kind="stable")].astype(np.int64)))
    listed.sort(key=lambda place: -place.support)
    ranked = [place.support for place in listed[1:4]] or [0]
    chance = min(max(float(np.median(ranked)), _CHANCE[0]), _CHANCE[0] + _CHANCE[1] * len(features.positions))
    return [replace(place, significance=place.support / chance) for place in listed if place.support]
