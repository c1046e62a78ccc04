"""`desc find`."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import desc3d
from desc3d.cli.common import (
    ColumnsOption,
    DeviceOption,
    ForceOption,
    JsonOption,
    PipelineOption,
    check_distinct,
    note,
    read_scan,
)
from desc3d.errors import InputError

if TYPE_CHECKING:
    from desc3d import Cloud
    from desc3d.registration.instances.bop import FindResult


def find(
    model: Annotated[Path, typer.Argument(help="The object's mesh or cloud, or a folder of several objects.")],
    scene: Annotated[Path, typer.Argument(help="A whole, unsegmented scan, or a folder of them.")],
    pose: Annotated[
        list[Path] | None, typer.Option("--pose", "--poses", help="Write the poses to a .txt, .json or BOP's .csv.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the model at every instance, as one cloud.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an .html page that shows what was found.")] = None,
    pipeline: PipelineOption = "default",
    device: DeviceOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
    columns: ColumnsOption = None,
) -> None:
    """Find every instance of an object in a scene, and print their 4x4 poses, from model to scene.

    The exit status is 1 if there is none.
    """
    from desc3d.files import check_output, check_writable, scans_in, write_atomically
    from desc3d.files.merging import merge
    from desc3d.registration.instances.bop import bop_ids
    from desc3d.registration.pose_files import check_instance_file, instances_as

    models, scenes = ([*scans_in(path)] if path.is_dir() else [path] for path in (model, scene))
    inputs, poses = [*models, *scenes, Path(pipeline)], pose or []
    if (out or report) and len(scenes) > 1:
        raise InputError("--out and --report show one scene, and there are several.")
    for path in poses:
        check_instance_file(path, force, inputs)
        if path.suffix.lower() == ".csv":
            bop_ids(list(map(str, models)), list(map(str, scenes)))
    if report:
        check_output(report, force, inputs, suffixes=(".html", ".htm"))
    check_distinct([*filter(None, (out, report)), *poses])
    wanted = {str(path): read_scan(path, columns) for path in models}
    if out:
        check_output(out, force, inputs)
        for cloud in wanted.values():
            check_writable(out, cloud)

    results = list["FindResult"]()
    for path in scenes:
        frame = read_scan(path, columns)
        results += _search(wanted, frame, str(path), pipeline, device, is_one=len(models) == len(scenes) == 1)
    typer.echo(instances_as(".json" if as_json else ".txt", results).encode(errors="replace"), nl=False)
    for path in poses:
        write_atomically(path, instances_as(path.suffix.lower(), results).encode(errors="replace"), force)
    found = [(wanted[own.model], each) for own in results for each in own.instances]
    if report:
        shown = [cloud for cloud, _ in found] or [next(iter(wanted.values()))]
        desc3d.report(report, [each for _, each in found], [*shown, frame], force)
    if out and found:
        desc3d.write(
            out, merge({n: cloud.moved(each.transform, frame) for n, (cloud, each) in enumerate(found)}), force
        )
    elif out:
        note(f"So {out} will not be written.")
    raise typer.Exit(0 if found else 1)


def _search(
    models: dict[str, "Cloud"], scene: "Cloud", name: str, pipeline: str, device: str | None, is_one: bool
) -> Iterator["FindResult"]:
    from desc3d.pipelines import composed
    from desc3d.registration.instances.bop import FindResult

    chosen = composed(pipeline, device if device != "auto" else None)
    for model, cloud in models.items():
        started = time.perf_counter()
        instances = desc3d.find(cloud, scene, chosen)
        yield FindResult(model, name, instances, time.perf_counter() - started)
        if instances or is_one:
            _summarise(model, name, instances)


def _summarise(model: str, scene: str, instances: Sequence["desc3d.Registration"]) -> None:
    count = len(instances)
    note(f"Found {count or 'no'} instance{'s' * (count > 1)} of {model} in {scene}.")
    for number, own in enumerate(instances, 1):
        rmse = "" if own.rmse is None else f", RMSE {own.rmse:.3g}"
        note(f"  {number}: confidence {own.confidence:.2f}, {own.visible:.0%} visible{rmse}")
