"""`desc evaluate`."""

import json
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import desc3d
from desc3d.cli.common import (
    SPEC_HELP,
    DetectorOption,
    DeviceOption,
    ForceOption,
    JsonOption,
    RadiusOption,
    SeedOption,
    is_rank_0,
    print_table,
)
from desc3d.errors import InputError

if TYPE_CHECKING:
    from desc3d.interfaces import Dataset, Scene


class Task(StrEnum):
    pairs = "pairs"
    register = "register"
    labels = "labels"
    rotation = "rotation"
    consistency = "consistency"
    instances = "find"
    loops = "map"


_HEADINGS = {Task.labels: "IoU within", Task.rotation: "repeated, of the best", Task.consistency: "shapes"}
_COLUMNS = {
    "pairs": "pairs",
    "feature_match_recall": "FMR 0.05",
    "feature_match_recall_0.2": "FMR 0.2",
    "inlier_ratio": "IR",
    "registration_recall": "RR",
    "claims_right": "claims right",
    "right_claimed": "right claimed",
    "repeatability": "repeatability",
    "degrees": "degrees off",
    "distance": "distance off",
    "seconds": "s a pair",
    "mean_seconds": "mean s",
}
# Only the task `register` prints these.
_OF_REGISTER = ("degrees", "distance", "mean_seconds")
_DIGITS = {
    "degrees off": 2,
    "distance off": 4,
    "s a pair": 2,
    "mean s": 2,
    "s a search": 2,
    "s a claim": 2,
    "s a refusal": 2,
}


def evaluate(
    context: typer.Context,
    specs: Annotated[list[str], typer.Argument(metavar="SPEC...", help=f"{SPEC_HELP} Several share one table.")],
    data: Annotated[
        str,
        typer.Option(
            help="A folder of 3DMatch, KeypointNet, objects or keyframes; an .npz of shapes; or a generated dataset,"
            " such as worlds, shapes, clutter or towns."
        ),
    ],
    task: Annotated[
        Task | None, typer.Option(help="Default: labels, find or map if the data is for that, else pairs.")
    ] = None,
    rotated: Annotated[bool, typer.Option("--rotated", help="Rotate every scan at random.")] = False,
    moved: Annotated[bool, typer.Option("--moved", help="Move every scan far from its origin.")] = False,
    keep: Annotated[
        float, typer.Option(min=0, max=1, help="Keep this share of the points beside the keypoints.")
    ] = 1.0,
    curve: Annotated[
        bool, typer.Option("--curve", help="Also print recall against the inlier-ratio threshold.")
    ] = False,
    sample: Annotated[
        int | None, typer.Option(min=1, help="Use only this many pairs, or shapes, of each scene.")
    ] = None,
    overlap: Annotated[
        tuple[float, float],
        typer.Option(metavar="LOW HIGH", help="Use only pairs whose overlap, from 0 to 1, is in this range."),
    ] = (0.0, 1.0),
    keypoints: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Default: the official lists, or 5000. Repeat it to compare several."),
    ] = None,
    detector: DetectorOption = None,
    radius: RadiusOption = None,
    inlier_distance: Annotated[float, typer.Option(min=0, help="A match within this is correct.")] = 0.1,
    poses: Annotated[bool, typer.Option(help="Also solve each pair, for registration recall.")] = True,
    untrained: Annotated[bool, typer.Option("--untrained", help="Use random weights, as a floor.")] = False,
    cache: Annotated[Path | None, typer.Option(help="Where descriptors and results are kept.")] = None,
    pooled: Annotated[
        bool, typer.Option("--pooled", help="Compare several runs over all pairs, not by means over scenes.")
    ] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw recall against time, and any --curve, in this .png.")] = None,
    force: ForceOption = False,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the standard table: of matches and poses on pairs, keypoints on shapes, objects found, or loops closed.

    On pairs and shapes, it resumes if repeated.
    """
    from desc3d.datasets import open_dataset
    from desc3d.files import check_output, write_atomically
    from desc3d.pipelines import ready

    dataset = open_dataset(data)
    shared: dict[str, Any] = {
        "sample": sample,
        "radius": radius,
        "seed": seed,
        "device": device,
        "cache": cache,
        "progress": True,
    }
    on_pairs: dict[str, Any] = {
        "rotated": rotated,
        "moved": moved,
        "keep": keep,
        "overlap": overlap,
        "detector": detector,
        "inlier_distance": inlier_distance,
        "poses": poses,
        "untrained": untrained,
    }
    task = task or _usual_task(dataset[0])
    specs = list(dict.fromkeys(specs))
    if task not in (Task.pairs, Task.register):
        for name in (*on_pairs, "keypoints", "curve", "pooled", "plot"):
            if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE":
                raise InputError(f"--{name.replace('_', '-')} is for pairs of scans, not for the task '{task}'.")
        rows_of = _measure(task, specs, dataset, shared)
        table = {
            _label(spec if len(specs) > 1 else None, row): cells
            for spec in specs
            for row, cells in rows_of(spec).items()
        }
        return typer.echo(json.dumps(table)) if as_json else _print_figures(_HEADINGS.get(task, "scene"), table)

    if curve and task == Task.register:
        raise InputError("--curve is for matches, not for the task 'register'.")
    if plot:
        check_output(plot, force, suffixes=(".png",))
    # All are opened first, so that a mistyped name does not wait for the others' hours.
    for spec in specs:
        desc3d.compose(spec, device) if untrained else ready(spec, device)
    counts: Sequence[int | None] = keypoints or [None]
    summaries = {
        _label(spec if len(specs) > 1 else None, count if len(counts) > 1 else None) or spec: desc3d.evaluate(
            spec, dataset, keypoints=count, as_register=task == Task.register, **on_pairs, **shared
        ).summary()
        for spec in specs
        for count in counts
    }
    rows = {name: summary["pooled" if pooled else "mean"] for name, summary in summaries.items()}
    if as_json:
        typer.echo(json.dumps(summaries if len(summaries) > 1 else summaries[next(iter(rows))]))
    else:
        _print_pairs("pipeline" if len(specs) > 1 else "keypoints", summaries, rows, curve)
    if plot and is_rank_0():
        write_atomically(plot, _recall_plot(rows, summaries if curve else {}), force)
    return None


def _usual_task(scene: "Scene") -> Task:
    return (
        Task.labels if scene.labels else Task.instances if scene.models else Task.loops if scene.poses else Task.pairs
    )


def _measure(task: Task, specs: Sequence[str], dataset: "Dataset", shared: dict[str, Any]) -> Callable[[str], Any]:
    """What gives a spec's rows, once all the specs are known to open."""
    from desc3d.features.detection import open_detector

    for spec in specs:
        (desc3d.compose if task in (Task.instances, Task.loops) else open_detector)(spec, shared["device"])
    own = {name: shared[name] for name in ("sample", "device", "progress")}
    if task == Task.instances:
        return lambda spec: desc3d.evaluate_find(spec, dataset, **own)
    if task == Task.loops:
        return lambda spec: desc3d.evaluate_map(spec, dataset, radius=shared["radius"], **own)
    return lambda spec: desc3d.evaluate_keypoints(spec, dataset, task, **shared)


def _label(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part is not None)


def _print_pairs(corner: str, summaries: Mapping[str, Any], rows: Mapping[str, Any], curve: bool) -> None:
    """One run gets a row for each scene; several get one row each."""
    summary, *others = summaries.values()
    if not others:
        rows = summary["scenes"] | {"mean over scenes": summary["mean"], "all pairs": summary["pooled"]}
    hidden = () if summary["pooled"]["inlier_ratio"] is None else _OF_REGISTER
    columns = {key: name for key, name in _COLUMNS.items() if summary["pooled"][key] is not None and key not in hidden}
    table = {name: {heading: row[key] for key, heading in columns.items()} for name, row in rows.items()}
    _print_figures(corner if others else "scene", table)
    if curve:
        typer.echo()
        curves = {f"FMR at {name}" if others else "FMR": own["curve"] for name, own in summaries.items()}
        _print_figures("threshold", {t: {name: own[t] for name, own in curves.items()} for t in summary["curve"]})


def _recall_plot(rows: Mapping[str, Any], summaries: Mapping[str, Any]) -> bytes:
    from desc3d.viz.charts import recall_against_time

    has_poses = all(row["registration_recall"] is not None for row in rows.values())
    key = "registration_recall" if has_poses else "feature_match_recall"
    points = {name.replace(".safetensors", ""): (row["seconds"], row[key]) for name, row in rows.items()}
    curves = {name.replace(".safetensors", ""): summary["curve"] for name, summary in summaries.items()}
    return recall_against_time(points, key.replace("_", " "), curves)


def _print_figures(corner: str, table: Mapping[str, Mapping[str, float | None]]) -> None:
    def cell(heading: str, value: float | None) -> str:
        digits = 0 if isinstance(value, int) else _DIGITS.get(heading, 1)
        return "-" if value is None else f"{value:.{digits}f}"

    lines = [[name, *starmap(cell, row.items())] for name, row in table.items()]
    print_table([[corner, *next(iter(table.values()))], *lines], numbers=True)
