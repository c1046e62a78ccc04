"""From a list of scans to their poses."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from rich.progress import Progress

from desc3d.compute import ProcessGroup
from desc3d.errors import InputError
from desc3d.features.detection import DetectorSource
from desc3d.files import as_cloud, in_unit, station_rows, unit_scaling, usable
from desc3d.files.reading import Columns
from desc3d.files.stations import station_of
from desc3d.files.units import common_unit
from desc3d.geometry import Cloud, Scan, pick_radius
from desc3d.geometry.voxels import capped, typical_radius
from desc3d.pipelines import Device, Source, ready
from desc3d.pipelines.arguments import choose_radius
from desc3d.pipelines.devices import on_best_device
from desc3d.pipelines.digests import code_digest, digest
from desc3d.progress import map_with_progress, progress_bar
from desc3d.registration.listing import MOST_SCANS, Found, Station, listed
from desc3d.registration.multiway.assembly import Assembly, Placement
from desc3d.registration.multiway.guesses import Guesses, initial_poses
from desc3d.registration.multiway.journal import Journal
from desc3d.registration.multiway.pairs import Pairs
from desc3d.registration.multiway.refinement import refine_graph
from desc3d.registration.multiway.search import Search
from desc3d.registration.multiway.summary import Summary, reference_among
from desc3d.registration.priors import Known
from desc3d.registration.registrar import Registrar
from desc3d.threads import own_threads, parallel_map

Opened = tuple[Cloud, float] | Placement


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
    initial: Any = None,
    within: tuple[float, float] | None = None,
    up: Any = None,
    distributed: bool = True,
) -> Assembly:
    """Align a folder of scans, a list of clouds, files and folders, or the stations of one file, in one frame.

    A run that was interrupted resumes when it is repeated.

    Args:
        scans: Up to 5000. One that cannot be read, or that does not connect, is left out with the reason.
        pipeline: As for `register`, and so are `radius`, `device`, `keypoints`, `seed` and `detector`.
        progress: Whether to show progress on stderr.
        columns: As for `read`.
        initial: A guess of each scan's pose into any common frame: (4, 4) matrices in the scans' order, a file of them,
            or an earlier result. With "stored", the scans as they lie, which for stations is under their stored poses.
        within: How far off the guess may be between any two scans, as for `register`.
        up: The up axis of all scans, as for `register`.
        distributed: Whether the processes of `torchrun` share the pairs. Each returns the whole result.

    Returns:
        An `Assembly`, with each scan's (4, 4) transform into the reference's frame, and the pose graph.

    Example:
        result = desc3d.register_many("scans/")
        print(result.success, result.transforms)
    """
    if isinstance(up, list | tuple) and len(up) == 2:
        raise InputError("Many scans take one up axis for them all.")
    known = Known.checked(None if initial is None else np.eye(4), within, up, False, (np.eye(4), np.eye(4)))
    given, processes = listed(scans, columns), ProcessGroup.joined(distributed)
    return _register(given, pipeline, radius, device, keypoints, seed, detector, progress, initial, known, processes)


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
    initial: Any,
    known: Known,
    processes: ProcessGroup,
) -> Assembly:
    model = ready(pipeline, device)
    registrar = Registrar(model, keypoints, detector, seed)
    asked = None if radius in (None, "auto") else choose_radius(radius, ())
    with progress_bar(progress and processes.is_rank_0) as bar:
        given, opened = _stations(given[0]) if len(given) == 1 else _open_all(given, bar)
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
        units = {number: unit_scaling(header, unit) for number, header in zip(readable, headers, strict=True)}
        # The guesses end in the unit of the scan that would be the reference.
        first = list(units.values())[reference_among(range(len(prepared)), prepared, headers)]
        guesses = Guesses(known, None if initial is None else initial_poses(initial, len(opened), units, first))
        journal = Journal(_run_name(registrar, prepared, guesses), processes.rank)
        if journal.known:
            bar.console.print(f"Resuming, with {len(journal.known)} pairs done.")
        pairs = Pairs(prepared, registrar, bar, guesses, journal, processes)
        groups = Search(pairs).run()
        edges = refine_graph(groups, pairs.confidences, model.refiner, bar)
        summary = Summary(groups, edges, pairs.confidences, list(readable), headers, unit)
        result = summary.assembly(
            [own if isinstance(own, Placement) else None for own in opened], given, initial is None
        )
    processes.wait()
    journal.delete()
    return result


def _run_name(registrar: Registrar, scans: list[Scan], guesses: Guesses) -> str:
    """A digest of all that a pair's estimate depends on."""
    model, known = registrar.pipeline, guesses.known
    settings = model.fingerprint(), model.registration_fingerprint(), registrar.detector.fingerprint(), registrar.seed
    choices = registrar.count, registrar.solver_chooses_keypoints, known.within, known.up, np.array(guesses.poses or [])
    contents = [
        digest(scan.points, scan.centre, scan.radius, scan.origin, *scan.cloud.fields.values()) for scan in scans
    ]
    return digest(code_digest(model, registrar.detector), *settings, *choices, *contents)


def _open_all(given: list[Any], bar: Progress) -> tuple[list[Any], list[Opened]]:
    """Without what is no scan."""
    read = map_with_progress(_open, list(enumerate(given)), bar, "reading")
    return [scan for scan, own in zip(given, read, strict=True) if own], [own for own in read if own]


def _stations(project: Any) -> tuple[list[Any], list[Opened]]:
    cloud = as_cloud(project)
    if not (rows := station_rows(cloud)):
        raise InputError(
            f"Aligning takes two scans or more, and {cloud.name} is one. Name a second scan to align it with, or a"
            " folder of scans."
        )
    if len(rows) > MOST_SCANS:
        raise InputError(f"At most {MOST_SCANS} scans can be aligned at once.")
    opened = parallel_map(lambda number: _open((number, station_of(cloud, number, rows[number]))), list(rows))
    return [Station(project, number) for number in rows], [own for own in opened if own]


def _open(numbered: tuple[int, Any]) -> Opened | None:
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
