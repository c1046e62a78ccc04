"""Telling when the views of a symmetric scene have been folded onto each other.

Geometry cannot: the folded scans fit perfectly. The order of capture can, since a fold is a discontinuity in it.
"""

from collections.abc import Mapping

import numpy as np

from desc3d.geometry import inverse, pose_error
from desc3d.geometry.free_space import count_violations
from desc3d.registration.multiway.evidence import Evidence
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.pose_graph import Edge

# An edge between consecutive scans counts from this confidence, which a degenerate one can have, and this overlap.
_LEAST_CONFIDENCE, _LEAST_OVERLAP = 0.35, 0.6
# It is contradicted if the joint poses differ by so many degrees, and leave only this share of its overlap.
_DEGREES, _OVERLAP_LEFT = 25, 0.7
# It is wrong itself if, of so many scans on each side, it puts this share into each other's free space.
_AROUND, _MOST_VIOLATION = 3, 0.06


def discontinuities(groups: Groups, confidences: Mapping[Edge, float]) -> set[int]:
    """The scans that are put elsewhere than their edge to the scan before says, though that edge fits as well."""
    evidence = Evidence(confidences, groups.threshold)
    return {
        edge.source
        for edge, confidence in confidences.items()
        if evidence.follows(edge)
        and groups.labels[edge.source] == groups.labels[edge.target]
        and confidence >= _LEAST_CONFIDENCE
        and edge.overlap >= _LEAST_OVERLAP
        and _is_contradicted(groups, edge)
        and not _is_refuted(groups, edge)
    }


def _is_contradicted(groups: Groups, edge: Edge) -> bool:
    joint = groups.between(edge.source, edge.target)
    if pose_error(joint, edge.pose, np.zeros(3))[0] < _DEGREES:
        return False
    return Edge.measured(groups.scans, edge.source, edge.target, joint).overlap < _OVERLAP_LEFT * edge.overlap


def _is_refuted(groups: Groups, edge: Edge) -> bool:
    rows = groups.members(groups.labels[edge.source])
    violating, in_view = 0.0, 1.0
    for later in rows[rows >= edge.source][:_AROUND]:
        for earlier in rows[rows <= edge.target][-_AROUND:]:
            pose = groups.between(edge.target, earlier) @ edge.pose @ groups.between(later, edge.source)
            for own, other, moving in (later, earlier, pose), (earlier, later, inverse(pose)):
                before, behind, seen = count_violations(groups.scans[own], groups.scans[other], moving[None])[0]
                violating, in_view = violating + min(before, behind), in_view + seen
    return violating > _MOST_VIOLATION * in_view
