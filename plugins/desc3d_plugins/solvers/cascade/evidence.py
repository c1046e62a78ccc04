"""What speaks for and against a pose, as the numbers that the judge reads.

Stored models hold a judge that was fitted to exactly these, so a change here needs a migration.
"""

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry import (
    COARSE_VOXEL,
    NO_RANGE_IMAGE,
    Fit,
    Points,
    RangeImage,
    Scan,
    Surface,
    add,
    clearance,
    coarse_surface,
    dot,
    nearest,
    range_image,
    rotated,
    row_of,
    transformed,
)

# What a point of one scan does on the other.
TOUCHES, SNUG, AGREES, HOVERS, BOTH_BENT, ONE_BENT, IN_VIEW, IN_FRONT, FAR_IN_FRONT, BEHIND, ON_FLAT, FLAT_HOVERS = (
    range(12)
)
_KINDS = FLAT_HOVERS + 1
_PROBES = 1300
_FLAT, _BENT = 0.015, 0.05
# How many columns speak for a pose, how many against it, and how many only tell the circumstances.
FOR, AGAINST, NEUTRAL = 18, 12, 2


def contacts(source: Scan, target: Scan, poses: Points, sighted: bool) -> Points:
    """(2, H, kinds): how many points of the source's outline do each thing on the target, and the other way round."""
    counts, scans = np.zeros((2, len(poses), _KINDS)), (source, target)
    surfaces, sights = (
        [coarse_surface(scan) for scan in scans],
        [range_image(scan) if sighted else NO_RANGE_IMAGE for scan in scans],
    )
    for side, moves in enumerate((poses, np.linalg.inv(poses))):
        launch(
            _contacts, len(poses), surfaces[side], surfaces[1 - side], sights[1 - side], moves, counts[side], grain=2
        )
    return counts


def piercing(counts: Points) -> Points:
    """(H,): for each point that touches, how many intrude whichever side the other scan's sensor was on."""
    return np.asarray((counts[..., [IN_FRONT, BEHIND]].min(2).mean(0) + 2) / (counts[..., TOUCHES].mean(0) + 5))


def evidence(source: Scan, target: Scan, fit: Fit, counts: Points, likeness: Points, sighted: bool) -> Points:
    """(H, FOR + AGAINST + NEUTRAL), mostly logs of counts and of shares. Neither scan has a special role."""
    sizes = np.array([[len(coarse_surface(scan).points)] for scan in (source, target)])
    both, overlapping = counts.mean(0), counts[..., TOUCHES].mean(0) + 5
    agreeing, leading, places, matches, landing, odds, above, below = likeness.T
    sensors = [(range_image(scan) if sighted else NO_RANGE_IMAGE).sensor for scan in (source, target)]
    apart = np.linalg.norm(fit.poses[:, :3] @ np.append(sensors[0], 1) - sensors[1], axis=1)
    speaking_for = [
        *np.log1p([agreeing, leading, places, above, overlapping]),
        np.log((agreeing + 1) / (landing + 5)),
        odds / (landing + 5),
        above / (landing + 5),
        np.log((counts[..., TOUCHES] + 5) / sizes).max(0),
        *(both[:, [SNUG, AGREES]].T / overlapping),
        np.log((both[:, BOTH_BENT] + 2) / overlapping),
        *np.log(fit.stiffness[:, :3].T + 1e-3),
        # How far each stands behind the best of its kind.
        *(np.log((each + 2) / (each.max() + 2)) for each in (leading, places, above)),
    ]
    intruding = np.log((both[:, [IN_FRONT, FAR_IN_FRONT]].T + 2) / overlapping + 0.005)
    speaking_against = [
        below / (landing + 5),
        *np.log((both[:, [HOVERS, ONE_BENT]].T + 2) / overlapping),
        np.log((both[:, FLAT_HOVERS] + 2) / (both[:, ON_FLAT] + 10)),
        np.log(fit.noise),
        *(sighted * (intruding + 3)),
        *(sighted * (np.sort(np.log((counts[..., IN_FRONT] + 1) / (counts[..., IN_VIEW] + 20) + 0.003), 0) + 3)),
        sighted * (intruding[0] - np.median(intruding[0])),
        sighted * (np.log(piercing(counts) + 0.005) + 3),
        sighted * np.exp(-apart),  # a scanner's rings and blind spot match themselves
    ]
    circumstances = [np.log(matches), np.full(len(apart), float(sighted))]
    return np.stack([*speaking_for, *speaking_against, *circumstances], 1)


@kernel
def _contacts(
    first: int, last: int, own: Surface, other: Surface, seen: RangeImage, poses: Points, counts: Points
) -> None:
    # Of a map, a piece may touch only a small share, so more are tried.
    stride = max(min(len(own.points), len(other.points)) // _PROBES, len(own.points) // (15 * _PROBES)) + 1
    for h in range(first, last):
        pose, tally = poses[h], counts[h]
        for i in range(0, len(own.points), stride):
            place = transformed(pose, row_of(own.points, i))
            if len(seen.ranges):
                ahead, behind = clearance(seen, place)
                tally[IN_VIEW] += ahead > -1
                tally[IN_FRONT] += ahead > 1
                tally[FAR_IN_FRONT] += ahead > 3
                tally[BEHIND] += behind > 1
            j = nearest(other, place, other.reach)
            if j < 0:
                continue
            normal, offset = row_of(other.normals, j), add(place, row_of(other.points, j), -1.0)
            height, square = abs(dot(offset, normal)), dot(offset, offset)
            flatter, more_bent = min(own.variation[i], other.variation[j]), max(own.variation[i], other.variation[j])
            hovers = height > 0.7 * COARSE_VOXEL and square - height**2 < (0.8 * COARSE_VOXEL) ** 2
            tally[HOVERS] += hovers
            tally[FLAT_HOVERS] += hovers and flatter < _FLAT
            if square < (1.1 * COARSE_VOXEL) ** 2:
                parallel = abs(dot(normal, rotated(pose, row_of(own.normals, i))))
                tally[TOUCHES] += 1
                tally[ON_FLAT] += flatter < _FLAT
                tally[SNUG] += height < 0.2 * COARSE_VOXEL and parallel > 0.96
                tally[AGREES] += height < 0.5 * COARSE_VOXEL and parallel > 0.85
                tally[BOTH_BENT] += flatter > 2 * _FLAT and parallel > 0.85
                tally[ONE_BENT] += flatter < _FLAT and more_bent > _BENT
        for kind in range(_KINDS):
            tally[kind] *= stride
