"""What breaks a repeating scene's pattern, such as one crate among columns.

Most wrong poses leave such a landmark in conflict with the other scan. Some put it outside the overlap, and so have no
more conflicts than the right pose. But only that one lays it on its counterpart.
"""

import numpy as np

from desc3d.geometry import Conflicts

# A landmark's point is in conflict under so many poses, and is an inlier under no more than one.
_FEWEST_CONFLICTS = 2
# A pose is singled out by so many such inliers in each scan, if no other has this share of them.
_FEWEST_INLIERS, _BESIDE = 8, 0.25


def singled_out(points: Conflicts) -> int | None:
    """The row of the one among different poses that aligns a landmark, if there is one."""
    sides = zip(points.inliers, points.conflicts, strict=True)
    counts = np.minimum(
        *(
            inliers[:, (conflicts.sum(0) >= _FEWEST_CONFLICTS) & (inliers.sum(0) == 1)].sum(1)
            for inliers, conflicts in sides
        )
    )
    second, first = np.sort(counts)[-2:]
    return int(counts.argmax()) if first >= _FEWEST_INLIERS and second < _BESIDE * first else None
