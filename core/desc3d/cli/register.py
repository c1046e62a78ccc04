"""`desc register`."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import desc3d
from desc3d.cli.common import (
    COLUMNS_HELP,
    DetectorOption,
    DeviceOption,
    ForceOption,
    JsonOption,
    PipelineOption,
    RadiusOption,
    SeedOption,
    check_distinct,
    is_rank_0,
    note,
    read_scan,
)
from desc3d.cli.summaries import show_assembly, show_registration
from desc3d.errors import InputError

if TYPE_CHECKING:
    from desc3d import Assembly, Cloud, Registration


def register(
    scans: Annotated[
        list[Path],
        typer.Argument(
            metavar="SOURCE TARGET | SCAN... | FOLDER | PROJECT",
            help="Files, folders, or one file of stations. The target may be a .map.",
        ),
    ],
    out: Annotated[Path | None, typer.Option(help="Write the moved source, or all aligned scans as one cloud.")] = None,
    pose: Annotated[
        list[Path] | None, typer.Option("--pose", "--poses", help="Write poses to a .txt, .json, .log, .g2o or folder.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an .html page that shows the result.")] = None,
    pipeline: PipelineOption = "default",
    radius: RadiusOption = None,
    keypoints: Annotated[
        int | None, typer.Option(min=1, help="In each scan. Default: as many as the pair needs.")
    ] = None,
    detector: DetectorOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help=f"{COLUMNS_HELP} For a pair, give it twice to name each one's, or 'auto'."),
    ] = None,
    correspondences: Annotated[
        Path | None,
        typer.Option(
            help="For a pair: your own matches, as text or .npy. Two columns of the source's and the target's rows,"
            " from 0 and not counting points that are dropped as not finite; or six of coordinates."
        ),
    ] = None,
    accept: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="For a pair whose result you have checked: take this pose though it is no success."
            " 0 is the best guess, and 1 the first alternative.",
        ),
    ] = None,
    initial: Annotated[
        str | None,
        typer.Option(
            metavar="POSE",
            help="A guess of the poses: a .txt, .json, .log or .npy; or 'stored' for the scans as they lie.",
        ),
    ] = None,
    within: Annotated[
        tuple[float, float] | None, typer.Option(metavar="DEGREES LENGTH", help="How far off the guess may be.")
    ] = None,
    up: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AXIS", help="The up axis of level scans: z, -y or 0,0,1. Give it twice to name each one's."
        ),
    ] = None,
    scale: Annotated[bool, typer.Option("--scale", help="Find a similarity, at any scale.")] = False,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop searching after this long, not counting start-up.")
    ] = None,
    deviations: Annotated[
        bool, typer.Option("--deviations", help="Add each point's signed distance from the target to --out.")
    ] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="LENGTH",
            help="For a pair, give the share of points within this; for many, of scans whose uncertainty is.",
        ),
    ] = None,
) -> None:
    """Align scans, and print their 4x4 transforms.

    Of two files the second stays. Of more, a georeferenced one does, or else the first.
    """
    from desc3d.files import check_writable
    from desc3d.registration.maps.map import is_map
    from desc3d.registration.multiway.guesses import AS_STORED
    from desc3d.registration.pose_files import G2O_IS_FOR_MANY

    is_pair, poses = len(scans) == 2 and not any(path.is_dir() for path in scans), pose or []
    for_pairs: dict[str, object] = {"correspondences": correspondences, "accept": accept, "budget": budget}
    for_pairs |= {"scale": scale or None, "deviations": deviations or None}
    if not is_pair and (given := [name for name, value in for_pairs.items() if value is not None]):
        raise InputError(f"--{given[0]} is for a pair of scans.")
    if any(map(is_map, scans[: 1 if is_pair else None])):
        raise InputError("A map is the target of one scan, as in `desc register SCAN MAP`.")
    area = desc3d.Map.load(scans[1]) if is_pair and is_map(scans[1]) else None
    if area is not None and (deviations or tolerance is not None):
        raise InputError("A map keeps too few points to measure deviations from. Use the cloud that it was made of.")
    if deviations and not out and tolerance is None:
        raise InputError("--deviations are written with the moved source, so name a file for it with --out.")
    if len(up or ()) > 1 + is_pair:
        raise InputError("Give --up once for all scans or, for a pair, once for each.")
    if is_pair and any(path.suffix.lower() == ".g2o" for path in poses):
        raise InputError(G2O_IS_FOR_MANY)
    if len(columns or ()) > 1 + is_pair:
        raise InputError("Give --columns once for all tables or, for a pair, once for each scan.")
    named = [None if each == "auto" else each for each in columns or ["auto"]]
    files = scans if is_pair else _inputs(scans, [path for path in (out, *poses) if path])
    names = [str(path) for path in files]
    others = [Path(each) for each in (pipeline, detector, correspondences, initial) if each]
    _check_outputs(out, poses, report, names[:1] if is_pair else names, force, [*files, *others])
    options = pipeline, radius, device, keypoints, seed, detector
    clouds = [read_scan(scans[0], named[0])] if is_pair else []
    if is_pair:  # of a map, only the coordinate system
        clouds.append(read_scan(scans[1], named[-1]) if area is None else area.cloud(within=-math.inf))
    result: Registration | Assembly
    distances = None
    if is_pair:
        if out:
            check_writable(out, clouds[0])
        matches = _correspondences(correspondences, clouds) if correspondences else None
        if budget is not None:
            _load_kernels(pipeline, device, scale)
        result = desc3d.register(
            clouds[0],
            clouds[1] if area is None else area,
            *options,
            correspondences=matches,
            initial=_identity(clouds) if initial in AS_STORED else initial,
            within=within,
            up=up and [up[0], up[-1]],
            scale=scale,
            budget=budget,
        )
        result = result if accept is None else result.accepted(accept)
        if (deviations or tolerance is not None) and result.success:
            distances = desc3d.deviations(clouds[0], clouds[1], result)
        show_registration(result, as_json, distances, tolerance)
    else:
        if out:
            _check_faces(out, files)
        result = desc3d.register_many(
            scans, *options, progress=True, columns=named[0], initial=initial, within=within, up=up and up[0]
        )
        if not is_rank_0():  # under torchrun, one process writes
            raise typer.Exit(0)
        show_assembly(result, as_json, tolerance)

    trusted = (
        result.success if isinstance(result, desc3d.Registration) else result.transforms[result.reference] is not None
    )
    if (out or poses) and not trusted:
        note(f"So {' and '.join(map(str, filter(None, [out, *poses])))} will not be written.")
        if isinstance(result, desc3d.Registration) and result.matched is not None:
            note("If --report shows that the pose is right, --accept 0 writes it.")
    for path in poses if trusted else ():
        desc3d.write_poses(path, result, names, force)
    if report:
        desc3d.report(report, result, clouds if area is None else [clouds[0], area], force, tolerance)
    if out and trusted:
        moved = result.merged() if isinstance(result, desc3d.Assembly) else clouds[0].moved(result.transform, clouds[1])
        if distances is not None:
            moved = replace(moved, fields={**moved.fields, _unused("deviation", moved.fields): distances.astype("f4")})
        desc3d.write(out, moved, force)
    raise typer.Exit(0 if result.success else 1)


def _load_kernels(pipeline: str, device: str | None, scale: bool) -> None:
    """A process loads each kernel when it is first used, which would spend a budget."""
    from desc3d.pipelines.samples import landscape

    sample = landscape(0, 6000).points
    with suppress(InputError):  # a pipeline may need colour, and any other fault is reported by the real call
        desc3d.register(sample[::2], sample[1::2], pipeline, device=device, scale=scale)


def _identity(clouds: Sequence["Cloud"]) -> Any:
    """The pose of scans that are already in one frame, though they may state different units."""
    import numpy as np

    from desc3d.files.units import between_units, common_unit

    headers = [cloud.header for cloud in clouds]
    return between_units(np.eye(4), headers[0], headers[1], common_unit(reversed(headers)))


def _unused(name: str, taken: Iterable[str]) -> str:
    from desc3d.files import distinct_names

    return distinct_names([*taken, name])[-1]


def _inputs(scans: Sequence[Path], outputs: Sequence[Path]) -> list[Path]:
    """The files, without those outputs that an earlier run left among them."""
    from desc3d.registration.listing import Found, listed

    again = {path.resolve() for path in outputs}
    files = (
        each
        for each in listed(scans)
        if not (isinstance(each, Found) and each.path.resolve() in again and each.read() is None)
    )
    return [each.path for each in files]


def _check_outputs(
    out: Path | None, poses: Sequence[Path], report: Path | None, names: Sequence[str], force: bool, inputs: list[Path]
) -> None:
    """Before any work is done."""
    from desc3d.files import check_output, format_to_write
    from desc3d.registration.pose_files import check_pose_files, pose_files

    if out:
        format_to_write(out)
        check_output(out, force, inputs)
    if report:
        check_output(report, force, inputs, suffixes=(".html", ".htm"))
    for path in poses:
        check_pose_files(path, names, force, inputs)
    written = [*filter(None, (out, report)), *(own for path in poses for own in {path, *pose_files(path, names)})]
    check_distinct(written)


def _check_faces(out: Path, files: Sequence[Path]) -> None:
    from desc3d.files import format_to_write

    if format_to_write(out).needs_faces:
        for path in files:
            with suppress(InputError):  # it is named when it is left out
                if desc3d.read(path).faces is not None:
                    return
        raise InputError(f"{out}: this format holds only triangles, and the scans have none.")


def _correspondences(path: Path, clouds: Sequence["Cloud"]) -> Any:
    from desc3d.registration.correspondence_files import read_correspondences

    table = read_correspondences(path)
    if table.ndim == 2 and any(cloud.dropped for cloud in clouds):
        note(f"The rows in {path} are taken not to count the dropped points. If they do, give coordinates.")
    return table
