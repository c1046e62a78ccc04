"""Non-maximum suppression among a model's poses."""

import numpy as np

from desc3d.geometry import Indices, Points, Scan, diameter_of, inverse, model_surface, scene_surface
from desc3d.geometry.model_views import supporting_rows

# A pose is a better one over again if that explains this share of its scene points, or has this share of its surface.
_SAME_POINTS, _SAME_SURFACE = 0.25, 0.4


def distinct_instances(model: Scan, scene: Scan, poses: Points, scores: Points) -> Indices:
    """The rows of the (H, 4, 4) poses that are each the best of their instance, whatever its symmetry, best first."""
    ours, theirs = model_surface(model), scene_surface(scene).surface
    taken, kept = np.zeros(len(theirs.points), np.bool_), list[int]()
    for row in np.argsort(-scores, kind="stable").tolist():
        support = supporting_rows(ours, theirs, poses[row])
        support = support[support >= 0]
        if not len(support) or taken[support].mean() > _SAME_POINTS:
            continue
        near = [own for own in poses[kept] if np.linalg.norm((own - poses[row])[:3, 3]) < diameter_of(model)]
        if all((supporting_rows(ours, ours, inverse(own) @ poses[row]) >= 0).mean() < _SAME_SURFACE for own in near):
            taken[support] = True
            kept.append(row)
    return np.array(kept, np.int64)
