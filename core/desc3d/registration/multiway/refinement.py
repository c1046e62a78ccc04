"""Closing a group's loops, and refining its poses on all the surfaces that its scans share."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from rich.progress import Progress
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from desc3d.geometry import Fit, Motions, Points, Scan
from desc3d.geometry.covisibility import covisible, opposed_share
from desc3d.geometry.overlap import count_overlapping, split_motions
from desc3d.interfaces import SUCCESS, Refiner
from desc3d.progress import map_with_progress
from desc3d.registration.accuracy import conditioned
from desc3d.registration.multiway.groups import AGREE, Groups
from desc3d.registration.multiway.pose_graph import Edge, optimised, residuals

# In support radii: the drift that each edge on the way round a loop may add, and the residual of an edge that is kept.
_DRIFT, KEPT = 0.15, 0.5
# Each scan is refined against this many others, which it overlaps most, in at least this many points.
_PARTNERS, _CONTACT = 10, 80
# The shares of an overlap that may be seen from opposite sides, in coarse ICP and at all.
_FEW_OPPOSED, _MOST_OPPOSED = 0.15, 0.5
# No edge is known better than this, in support radii, which keeps the graph's equations well conditioned.
_LEAST_DEVIATION = 3e-5


def refine_graph(groups: Groups, confidences: Mapping[Edge, float], refiner: Refiner, bar: Progress) -> list[Edge]:
    """Improve the groups' poses, and return the edges that they rest on."""
    matched = _closing_loops(groups, confidences)
    groups.poses = optimised(matched, groups.poses, [4, 2, 1, 0.5, 0.25])
    edges = matched = [edge for edge, off in zip(matched, residuals(matched, groups.poses), strict=True) if off < KEPT]
    for refine, tolerances in (_refined_coarsely, [0.4, 0.2, 0.1]), (_refined, [0.1, 0.05]):
        pairs = sorted(_overlapping(groups) | {(edge.source, edge.target) for edge in matched})
        refined = list(filter(None, map_with_progress(partial(refine, refiner, groups), pairs, bar, "refining")))
        near = residuals(refined, groups.poses) < KEPT
        # Where ICP found nothing better, the edge that matches gave stays.
        latest = [*matched, *(edge for edge, kept in zip(refined, near, strict=True) if kept and edge.contact)]
        edges = list({(edge.source, edge.target): edge for edge in latest}.values())
        if refine is _refined:
            edges = [_as_it_is(groups, edge) if edge.covariance is None else edge for edge in edges]
        groups.poses = optimised(edges, groups.poses, tolerances)
    return edges


def _closing_loops(groups: Groups, confidences: Mapping[Edge, float]) -> list[Edge]:
    """The merge edges, and the confident edges inside a group that are off by no more than drift explains."""
    merge_edges, count = set(groups.merge_edges), len(groups.labels)
    ends = np.array([[edge.source, edge.target] for edge in groups.merge_edges], np.int32).reshape(-1, 2).T
    hops = shortest_path(sparse.csr_array((np.ones(len(merge_edges)), tuple(ends)), (count, count)), directed=False)
    loops = [edge for edge, confidence in confidences.items() if confidence >= SUCCESS and edge not in merge_edges]
    allowed = np.array([AGREE + _DRIFT * hops[edge.source, edge.target] for edge in loops])
    closing = np.isfinite(allowed) & (residuals(loops, groups.poses) < allowed)
    return groups.merge_edges + [edge for edge, kept in zip(loops, closing, strict=True) if kept]


def _overlapping(groups: Groups) -> set[tuple[int, int]]:
    contacts: list[dict[tuple[int, int], int]] = [{} for _ in groups.scans]
    for rows in groups.by_size():
        for pair in {(max(both), min(both)) for both in groups.near(rows, rows, groups.poses) if len(set(both)) > 1}:
            count = count_overlapping(groups.scans[pair[0]], groups.scans[pair[1]], groups.between(*pair))
            if count >= _CONTACT:
                contacts[pair[0]][pair] = contacts[pair[1]][pair] = count
    return {pair for own in contacts for pair in sorted(own, key=lambda pair: (-own[pair], pair))[:_PARTNERS]}


def _facing(groups: Groups, pair: tuple[int, int]) -> tuple[Scan, Scan, Points] | None:
    """Both scans without their back faces, and the joint pose. None if they mostly meet back to back."""
    source, target, pose = groups.scans[pair[0]], groups.scans[pair[1]], groups.between(*pair)
    return None if opposed_share(source, target, pose) > _MOST_OPPOSED else (*covisible(source, target, pose), pose)


def _refined_coarsely(refiner: Refiner, groups: Groups, pair: tuple[int, int]) -> Edge | None:
    source, target, pose = groups.scans[pair[0]], groups.scans[pair[1]], groups.between(*pair)
    if opposed_share(source, target, pose) > _FEW_OPPOSED:  # at this resolution, thin parts have one face
        return None
    return Edge.measured(groups.scans, *pair, refiner.refine_coarsely(source, target, pose[None], 600, 10).poses[0])


def _refined(refiner: Refiner, groups: Groups, pair: tuple[int, int]) -> Edge | None:
    if (facing := _facing(groups, pair)) is None:
        return None
    source, target, pose = facing
    pose = refiner.refine(source, target, pose[None]).poses[0]
    constrained, free = split_motions(source, target, pose)
    fit = refiner.conclude(source, target, pose, constrained, thorough=True)
    return replace(Edge.measured(groups.scans, *pair, fit.pose), covariance=_covariance(fit, constrained, free))


def _as_it_is(groups: Groups, edge: Edge) -> Edge:
    pair = groups.scans[edge.source], groups.scans[edge.target], edge.pose
    return replace(edge, covariance=_covariance(Fit.evaluated(*pair), *split_motions(*pair)))


def _covariance(fit: Fit, constrained: Motions, free: Motions) -> Points:
    """(6, 6). Along free motions, an edge only keeps its scans from drifting apart."""
    floor = constrained.joined(free).at_origin(_LEAST_DEVIATION**2 * np.eye(6))
    covariance = constrained.at_origin(fit.covariance(constrained)) + free.at_origin(KEPT**2 * np.eye(len(free)))
    return conditioned((covariance + floor)[:6, :6])
