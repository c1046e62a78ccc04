"""`desc describe`, `desc keypoints` and `desc draw`."""

from pathlib import Path
from typing import Annotated

import typer

import desc3d
from desc3d.cli.common import (
    ColumnsOption,
    DetectorOption,
    DeviceOption,
    ForceOption,
    PipelineOption,
    RadiusOption,
    SeedOption,
    note,
    read_scan,
)
from desc3d.errors import InputError

KeypointsOption = Annotated[int, typer.Option(min=1, help="How many keypoints to describe in each scan.")]


def describe(
    scan: Annotated[Path, typer.Argument(help="The scan to describe, or a folder of scans.")],
    out: Annotated[
        Path | None, typer.Option(help="The .npz, or the folder, to write. Default: named after SCAN, here.")
    ] = None,
    pipeline: PipelineOption = "default",
    radius: RadiusOption = None,
    keypoints: KeypointsOption = 5000,
    detector: DetectorOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    columns: ColumnsOption = None,
) -> None:
    """Write a scan's keypoints, descriptors and frames to an .npz file. A folder resumes if repeated."""
    from desc3d.files import check_output

    if scan.is_dir():
        out = out or Path(f"{scan.resolve().name}-features")
        done = desc3d.describe_folder(
            scan, out, keypoints, pipeline, radius, device, seed, detector, force, True, columns=columns
        )
        for reason in done.failures.values():
            note(f"Left out: {reason}")
        note(f"{len(done.files)} scans described, radius {done.radius:g}.")
        typer.echo(out)
        raise typer.Exit(1 if done.failures else 0)
    out = out or Path(f"{scan.stem}.npz")
    check_output(out, force, inputs=[scan, Path(pipeline), Path(detector or pipeline)])
    features = desc3d.describe(read_scan(scan, columns), keypoints, pipeline, radius, device, seed, detector)
    if not features.valid.any():
        note(f"No keypoint is valid: radius {features.radius:g} does not suit this scan's size. Try --radius auto.")
        raise typer.Exit(1)
    features.save(out, force)
    note(f"{len(features)} keypoints, {features.valid.sum()} with enough support, radius {features.radius:g}.")
    typer.echo(out)


def keypoints(
    scan: Annotated[Path, typer.Argument(help="The scan or shape.")],
    out: Annotated[Path | None, typer.Option(help="A cloud file. Default: SCAN-keypoints.ply, here.")] = None,
    count: Annotated[str, typer.Option(help="How many keypoints, or 'auto' for all that are salient.")] = "250",
    pipeline: Annotated[str, typer.Option(help="A pipeline that gives scores, or a detector such as iss.")] = "ukpgan",
    radius: RadiusOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    columns: ColumnsOption = None,
) -> None:
    """Write a scan's keypoints and their scores to a cloud file, best first."""
    from desc3d.files import check_output, format_to_write
    from desc3d.files.reading import KEYPOINTS_ENDING

    if count != "auto" and not count.isdecimal():
        raise InputError(f"--count must be a whole number or 'auto', not '{count}'.")
    out = out or Path(f"{scan.stem}{KEYPOINTS_ENDING}.ply")
    if format_to_write(out).needs_faces:
        raise InputError(f"{out}: this format holds only triangles, and keypoints have none.")
    check_output(out, force, inputs=[scan, Path(pipeline)])
    found = desc3d.detect(
        read_scan(scan, columns), None if count == "auto" else int(count), pipeline, radius, device, seed
    )
    if not len(found):
        note(f"No point is salient at radius {found.radius:g}. Give --count for the best ones.")
        raise typer.Exit(1)
    found.save(out, force)
    note(f"{len(found)} keypoints, radius {found.radius:g}.")
    typer.echo(out)


def draw(
    kind: Annotated[str, typer.Argument(help="keypoints, descriptors, views or reconstruction.")],
    scan: Annotated[Path, typer.Argument(help="The scan or shape.")],
    out: Annotated[Path | None, typer.Option(help="The .png to write. Default: SCAN-KIND.png, here.")] = None,
    pipeline: Annotated[str | None, typer.Option(help="Default: a preset that has what is drawn.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="How many keypoints.")] = None,
    radius: RadiusOption = None,
    device: DeviceOption = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    columns: ColumnsOption = None,
) -> None:
    """Draw a scan's keypoints, its descriptors as colour, the views rendered of it, or its reconstruction."""
    from desc3d.files import check_output

    out = out or Path(f"{scan.stem}-{kind}.png")
    check_output(out, force, inputs=[scan, Path(pipeline or scan)])
    desc3d.draw(kind, read_scan(scan, columns), out, pipeline, count, radius, device, seed, force)
    typer.echo(out)
