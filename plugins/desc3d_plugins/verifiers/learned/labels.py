"""Which candidates are right, where the truth is known."""

import numpy as np

from desc3d.geometry import Mask, Points, Scan, coarse_surface, move, rotation_cosines
from desc3d.interfaces import SAME_POSE, TOLERANCE
from desc3d_plugins.verifiers.learned.contacts import BEYOND_NOISE, LOOSE_INLIER, OVERLAP

# How near the truth a pose is on the overlap, in support radii and in degrees, if it is right and if it is a near miss.
_RIGHT, _NEAR = (0.3, 7), (2 * SAME_POSE, 12)
# An equivalent pose covers this much of the smaller scan. It has this share of the truth's inlier rate, and its
# conflict rate is at most so much higher.
_COVERED, _AS_MANY, _MORE_CONFLICTS = 0.4, 0.9, 0.03


def label(source: Scan, target: Scan, poses: Points, truths: Points) -> tuple[Mask, Mask]:
    """(H,) each: the poses that are right by any of the (T, 4, 4) truths, and those that are right or nearly so."""
    labels, points = np.zeros((2, len(poses)), np.bool_), coarse_surface(source).points[::8]
    for truth in truths:
        shared = points[target.tree.query(move(points, truth))[0] < TOLERANCE]
        squares = np.square((poses - truth)[:, :3] @ np.c_[shared, np.ones(len(shared))].T).sum((1, 2))
        cosines = rotation_cosines(poses, truth)
        for row, (distance, degrees) in enumerate((_RIGHT, _NEAR)):
            labels[row] |= (squares < distance**2 * len(shared)) & (cosines > np.cos(np.radians(degrees)))
    return labels[0], labels[1]


def equivalent(contacts: Points, coverages: Points, true_contacts: Points) -> Mask:
    """(H,): the poses that fit as the truth does, as in a symmetric part. Contacts are (2, H or 1, kinds)."""
    ours, true = (both.sum(0) / (both.sum(0)[:, [OVERLAP]] + 1) for both in (contacts, true_contacts))
    as_many = ours[:, LOOSE_INLIER] > _AS_MANY * true[:, LOOSE_INLIER]
    as_few = ours[:, BEYOND_NOISE] < true[:, BEYOND_NOISE] + _MORE_CONFLICTS
    return np.asarray((coverages > _COVERED) & as_many & as_few)
