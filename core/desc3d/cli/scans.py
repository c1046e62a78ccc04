"""`desc register`, `desc describe` and `desc keypoints`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import desc3d
from desc3d.cli.common import (
    DetectorOption,
    DeviceOption,
    ForceOption,
    JsonOption,
    PipelineOption,
    RadiusOption,
    SeedOption,
    note,
)
from desc3d.errors import InputError

if TYPE_CHECKING:
    from desc3d import Cloud, Registration

KeypointsOption = Annotated[int, typer.Option(min=1, help="How many keypoints to describe in each scan.")]


def register(
    source: Annotated[Path, typer.Argument(help="The scan to move.")],
    target: Annotated[Path, typer.Argument(help="The scan that stays.")],
    pipeline: PipelineOption = "default",
    radius: RadiusOption = None,
    keypoints: Annotated[
        int | None, typer.Option(min=1, help="In each scan. Default: as many as the pair needs.")
    ] = None,
    detector: DetectorOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Align two scans. Prints the 4x4 transform that moves SOURCE onto TARGET."""
    result = desc3d.register(_read(source), _read(target), pipeline, radius, device, keypoints, seed, detector)
    show_registration(result, as_json)
    raise typer.Exit(0 if result.success else 1)


def show_registration(result: "Registration", as_json: bool = False) -> None:
    transform = result.transform.tolist()
    if as_json:
        typer.echo(json.dumps(vars(result) | {"transform": transform}))
    else:
        # At map coordinates, a rotation needs all these digits to keep millimetres.
        typer.echo("\n".join(" ".join(f"{value: .14f}" for value in row) for row in transform))
    verdict = "Aligned" if result.success else f"Not trustworthy ({result.reason})"
    note(
        f"{verdict}: confidence {result.confidence:.2f}, {result.inliers} of {result.matches} matches agree,"
        f" overlap {result.overlap:.0%}, radius {result.radius:g}."
    )


def describe(
    scan: Annotated[Path, typer.Argument(help="The scan to describe.")],
    out: Annotated[Path | None, typer.Option(help="The .npz to write. Default: the scan's name, here.")] = None,
    pipeline: PipelineOption = "default",
    radius: RadiusOption = None,
    keypoints: KeypointsOption = 5000,
    detector: DetectorOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
) -> None:
    """Write a scan's keypoints, descriptors and frames to an .npz file."""
    from desc3d.files import check_output

    out = out or Path(f"{scan.stem}.npz")
    check_output(out, force, inputs=[scan, Path(pipeline), Path(detector or pipeline)])
    features = desc3d.describe(_read(scan), keypoints, pipeline, radius, device, seed, detector)
    if not features.valid.any():
        note(f"No keypoint is valid: radius {features.radius:g} does not suit this scan's size. Try --radius auto.")
        raise typer.Exit(1)
    features.save(out, force)
    note(f"{len(features)} keypoints, {features.valid.sum()} with enough support, radius {features.radius:g}.")
    typer.echo(out)


def keypoints(
    scan: Annotated[Path, typer.Argument(help="The scan or shape.")],
    out: Annotated[Path | None, typer.Option(help="A .ply, .npy or .xyz. Default: SCAN-keypoints.ply, here.")] = None,
    count: Annotated[str, typer.Option(help="How many keypoints, or 'auto' for all that are salient.")] = "250",
    pipeline: Annotated[str, typer.Option(help="A pipeline that gives scores, or a detector such as iss.")] = "ukpgan",
    radius: RadiusOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
) -> None:
    """Write a scan's keypoints and their scores to a cloud file, best first."""
    from desc3d.files import check_output, check_points_name

    if count != "auto" and not count.isdecimal():
        raise InputError(f"--count must be a whole number or 'auto', not '{count}'.")
    out = out or Path(f"{scan.stem}-keypoints.ply")
    check_points_name(out)
    check_output(out, force, inputs=[scan])
    found = desc3d.detect(_read(scan), None if count == "auto" else int(count), pipeline, radius, device, seed)
    if not len(found):
        note(f"No point is salient at radius {found.radius:g}. Give --count for the best ones.")
        raise typer.Exit(1)
    found.save(out, force)
    note(f"{len(found)} keypoints, radius {found.radius:g}.")
    typer.echo(out)


def _read(path: Path) -> "Cloud":
    cloud = desc3d.read(path)
    if cloud.dropped:
        note(f"{path}: dropped {cloud.dropped} points that are not finite.")
    return cloud
