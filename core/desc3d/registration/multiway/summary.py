"""From groups and edges in the scans' own units to an `Assembly` in their clouds' coordinates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from desc3d.files import Header, unit_scaling
from desc3d.files.units import between_units, unit_name
from desc3d.geometry import Points, Scan, coarse_surface, move
from desc3d.interfaces import SUCCESS
from desc3d.registration.accuracy import expected_error, residual_figures, uncertainty_of
from desc3d.registration.multiway.assembly import Assembly, Connection, Placement
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.pose_graph import Edge, marginal_covariances, residuals
from desc3d.registration.multiway.refinement import KEPT
from desc3d.threads import parallel_map

# A scan that lies this many support radii from its origin is in map coordinates, even if it names no system.
_MAP_COORDINATES = 2000
# A scan has not moved if its points did so by less than this, in support radii.
_STILL = 0.1
_SYMMETRIC = " The scene is symmetric, so its views fit in several places; add views of something that does not repeat."
_NOTHING_MOVED = (
    "No scan moved. Either they were already aligned, or what was aligned is a background that stood still, as behind a"
    " turntable; if so, crop it away."
)


def reference_among(rows: Iterable[int], scans: Sequence[Scan], headers: Sequence[Header]) -> int:
    """The first that has a coordinate system; or else the first in map coordinates; or else the first."""

    def rank(row: int) -> tuple[bool, bool]:
        return not headers[row].crs, bool(np.linalg.norm(scans[row].centre) < _MAP_COORDINATES * scans[row].radius)

    return int(min(rows, key=rank))


@dataclass(frozen=True)
class Summary:
    """`numbers` are the scans' places among those given, and `headers` their clouds' own. All are in one `unit`."""

    groups: Groups
    edges: list[Edge]
    tried: Mapping[Edge, float]
    numbers: list[int]
    headers: list[Header]
    unit: float | None

    def assembly(self, unread: list[Placement | None], given: list[Any], should_move: bool) -> Assembly:
        """`unread` has a placement for each scan that could not be used, and None for the others."""
        reference, placed = self._references[0], dict(zip(self.numbers, self._placements(), strict=True))
        placements = [own or placed[number] for number, own in enumerate(unread)]
        radius, unit = self._length * self.groups.scans[0].radius, unit_name(self.headers[reference].unit or self.unit)
        note = _NOTHING_MOVED if should_move and self._is_still() else ""
        return Assembly(placements, self._connections(), self.numbers[reference], radius, given, unit, note)

    @cached_property
    def _references(self) -> list[int]:
        return [reference_among(rows, self.groups.scans, self.headers) for rows in self.groups.by_size()]

    @cached_property
    def _length(self) -> float:
        """The common unit in the reference's."""
        return float(1 / unit_scaling(self.headers[self._references[0]], self.unit)[0, 0])

    def _pose(self, row: int, reference: int) -> Points:
        scans, between = self.groups.scans, self.groups.between(row, reference)
        return np.eye(4) if row == reference else scans[row].pose_between_clouds(scans[reference], between)

    def _is_still(self) -> bool:
        rows, reference = self.groups.by_size()[0], self._references[0]
        for row in rows:
            scan = self.groups.scans[row]
            points = scan.to_cloud(coarse_surface(scan).points[::16])
            if np.linalg.norm(move(points, self._pose(row, reference)) - points, axis=1).mean() > _STILL * scan.radius:
                return False
        return len(rows) > 1

    def _placements(self) -> list[Placement]:
        groups, placed = self.groups, {}
        covariances = marginal_covariances(self.edges, groups.poses, self._references)
        for group, (rows, first) in enumerate(zip(groups.by_size(), self._references, strict=True)):
            for row in rows:
                scan = groups.scans[row]
                pose = between_units(self._pose(row, first), self.headers[row], self.headers[first], self.unit)
                own = Placement(scan.cloud.name, group=group, in_group=pose, dropped=scan.cloud.dropped)
                if group == 0 and len(rows) > 1:
                    error = self._length * scan.radius * expected_error(coarse_surface(scan).points, covariances[row])
                    confidence = float(groups.path_confidence[row, first])
                    placed[row] = replace(own, transform=pose, confidence=confidence, uncertainty=error)
                else:
                    others = f"the largest group, only to {len(rows) - 1} more of its own"
                    reason = f"{own.name} does not connect to {others if len(rows) > 1 else 'any other scan'}."
                    placed[row] = replace(own, reason=reason + _SYMMETRIC * groups.is_symmetric)
        return [placed[row] for row in sorted(placed)]

    def _connections(self) -> list[Connection]:
        groups, matched = self.groups, [edge for edge, confidence in self.tried.items() if confidence >= SUCCESS]
        same = {edge: groups.labels[edge.source] == groups.labels[edge.target] for edge in [*matched, *self.edges]}
        off = dict(zip(same, residuals(list(same), groups.poses).tolist(), strict=True))
        false = [edge for edge in matched if not same[edge] or off[edge] >= KEPT]
        sure = {(edge.source, edge.target): float(self.tried[edge]) for edge in set(matched) - set(false)}

        def connection(edge: Edge, used: bool, confidence: float | None) -> Connection:
            misfit = off[edge] * self._length * groups.scans[0].radius if same[edge] else None
            return Connection(
                self.numbers[edge.source], self.numbers[edge.target], used, confidence, edge.overlap, misfit
            )

        def used(edge: Edge) -> Connection:
            return self._measured(edge, connection(edge, True, sure.get((edge.source, edge.target))))

        kept = parallel_map(used, [edge for edge in self.edges if off[edge] < KEPT])
        return kept + [connection(edge, False, float(self.tried[edge])) for edge in false]

    def _measured(self, edge: Edge, connection: Connection) -> Connection:
        assert edge.covariance is not None
        source, target = self.groups.scans[edge.source], self.groups.scans[edge.target]
        rmse, transform = residual_figures(source, target, edge.pose)[0], source.pose_between_clouds(target, edge.pose)
        transform[:3, 3] *= self._length
        lengths = np.repeat([1, self._length], 3)
        information = uncertainty_of(source, target, edge.pose, edge.covariance, 1.0).information / np.outer(
            lengths, lengths
        )
        return replace(connection, rmse=rmse and self._length * rmse, transform=transform, information=information)
