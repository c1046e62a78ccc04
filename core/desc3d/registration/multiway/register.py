"""From a list of scans to their poses."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from desc3d.errors import InputError
from desc3d.features.detection import DetectorSource
from desc3d.files import Header, as_cloud, in_unit, unit_scaling, usable
from desc3d.files.reading import Columns
from desc3d.files.units import between_units, common_unit, unit_name
from desc3d.geometry import Cloud, pick_radius
from desc3d.geometry.voxels import capped, typical_radius
from desc3d.interfaces import SUCCESS
from desc3d.pipelines import Device, Source, ready
from desc3d.pipelines.arguments import choose_radius
from desc3d.pipelines.devices import on_best_device
from desc3d.progress import map_with_progress, progress_bar
from desc3d.registration.multiway.assembly import Assembly, Connection, Placement
from desc3d.registration.multiway.groups import Groups
from desc3d.registration.multiway.listing import Found, listed
from desc3d.registration.multiway.pose_graph import Edge, residuals
from desc3d.registration.multiway.refinement import KEPT, refine_graph
from desc3d.registration.multiway.search import Search
from desc3d.registration.registrar import Registrar
from desc3d.threads import own_threads

_SYMMETRIC = " The scene is symmetric, so its views fit in several places; add views of something that does not repeat."


def register_many(
    scans: str | os.PathLike[str] | Iterable[Any],
    pipeline: Source = "default",
    radius: float | str | None = None,
    device: Device = None,
    keypoints: int | None = None,
    seed: int = 0,
    detector: DetectorSource | None = None,
    progress: bool = False,
    *,
    columns: Columns = None,
) -> Assembly:
    """Align a folder of scans, or a list of clouds, files and folders, in one frame.

    Args:
        scans: Up to 5000. One that cannot be read, or that does not connect, is left out with the reason.
        pipeline: As for `register`, and so are `radius`, `device`, `keypoints`, `seed` and `detector`.
        progress: Whether to show progress on stderr.
        columns: As for `read`.

    Returns:
        An `Assembly`, with each scan's (4, 4) transform into the reference's frame, and the pose graph.

    Example:
        result = desc3d.register_many("scans/")
        print(result.success, result.transforms)
    """
    return _register(listed(scans, columns), pipeline, radius, device, keypoints, seed, detector, progress)


@own_threads()
@on_best_device
def _register(
    given: list[Any],
    pipeline: Source,
    radius: float | str | None,
    device: Device,
    keypoints: int | None,
    seed: int,
    detector: DetectorSource | None,
    progress: bool,
) -> Assembly:
    model = ready(pipeline, device)
    registrar = Registrar(model, keypoints, detector, seed)
    asked = None if radius in (None, "auto") else choose_radius(radius, ())
    with progress_bar(progress) as bar:
        read = map_with_progress(_open, list(enumerate(given)), bar, "reading")
        given = [scan for scan, own in zip(given, read, strict=True) if own]
        opened = [own for own in read if own]
        readable = {number: own for number, own in enumerate(opened) if not isinstance(own, Placement)}
        if len(readable) < 2:
            reasons = "".join(f" {own.reason}" for own in opened if isinstance(own, Placement))
            raise InputError(f"Aligning takes two scans or more, and {len(readable)} can be used.{reasons}")
        clouds, radii = zip(*readable.values(), strict=True)
        headers = [cloud.header for cloud in clouds]
        unit = common_unit(headers)
        factors = [unit_scaling(header, unit)[0, 0] for header in headers]
        support = asked or typical_radius([own * factor for own, factor in zip(radii, factors, strict=True)])
        prepared = map_with_progress(
            lambda cloud: model.scan(in_unit(cloud, unit), support), clouds, bar, "downsampling"
        )
        search = Search(prepared, registrar, bar)
        groups = search.run()
        edges = refine_graph(groups, search.confidences, model.refiner, bar)
    numbers = list(readable)
    placed = dict(zip(numbers, _placements(groups, headers, unit), strict=True))
    placements = [own if isinstance(own, Placement) else placed[number] for number, own in enumerate(opened)]
    reference = groups.by_size()[0][0]
    support = float(support / factors[reference])
    connections = _connections(groups, edges, search.confidences, numbers, support)
    name = unit_name(headers[reference].unit or unit)
    return Assembly(placements, connections, numbers[reference], support, given, name)


def _open(numbered: tuple[int, Any]) -> tuple[Cloud, float] | Placement | None:
    """The points to work on and the radius that suits them; or why there are none; or None if it is no scan."""
    number, given = numbered
    name = os.fspath(given) if isinstance(given, os.PathLike) else getattr(given, "name", Cloud.name)
    name = f"scan {number}" if name == Cloud.name else name
    try:
        if (cloud := given.read() if isinstance(given, Found) else as_cloud(given, name)) is None:
            logging.getLogger("desc3d").warning("Passed over %s, which is not a scan.", name)
            return None
        cloud = capped(usable(replace(cloud, name=name)))
        return cloud, pick_radius([in_unit(cloud)])
    except InputError as error:
        return Placement(name, reason=str(error))


def _placements(groups: Groups, headers: list[Header], unit: float | None) -> list[Placement]:
    placed, everyone = {}, groups.by_size()
    for group, rows in enumerate(everyone):
        first, alone = rows[0], len(rows) == 1
        for row in rows:
            scan = groups.scans[row]
            pose = (
                np.eye(4) if row == first else scan.pose_between_clouds(groups.scans[first], groups.between(row, first))
            )
            pose = between_units(pose, headers[row], headers[first], unit)
            name, dropped = scan.cloud.name, scan.cloud.dropped
            if group == 0 and not alone:
                placed[row] = Placement(name, pose, float(groups.path_confidence[row, first]), "", group, pose, dropped)
            else:
                company = "any other scan" if alone else f"the largest group, only to {len(rows) - 1} more of its own"
                reason = f"{name} does not connect to {company}.{_SYMMETRIC * groups.is_symmetric}"
                placed[row] = Placement(name, None, 0.0, reason, group, pose, dropped)
    return [placed[row] for row in sorted(placed)]


def _connections(
    groups: Groups, edges: list[Edge], tried: dict[Edge, float], numbers: list[int], radius: float
) -> list[Connection]:
    matched = [edge for edge, confidence in tried.items() if confidence >= SUCCESS]
    same = {edge: groups.labels[edge.source] == groups.labels[edge.target] for edge in [*matched, *edges]}
    off = dict(zip(same, residuals(list(same), groups.poses).tolist(), strict=True))
    false = [edge for edge in matched if not same[edge] or off[edge] >= KEPT]
    sure = {(edge.source, edge.target): float(tried[edge]) for edge in set(matched) - set(false)}

    def connection(edge: Edge, used: bool, confidence: float | None) -> Connection:
        misfit = off[edge] * radius if same[edge] else None
        return Connection(numbers[edge.source], numbers[edge.target], used, confidence, edge.overlap, misfit)

    kept = [connection(edge, True, sure.get((edge.source, edge.target))) for edge in edges if off[edge] < KEPT]
    return kept + [connection(edge, False, float(tried[edge])) for edge in false]
