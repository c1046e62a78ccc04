"""`desc evaluate`."""

import json
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import desc3d
from desc3d.cli.common import (
    DetectorOption,
    DeviceOption,
    JsonOption,
    RadiusOption,
    SeedOption,
    SpecArgument,
    print_table,
)
from desc3d.errors import InputError


class Task(StrEnum):
    pairs = "pairs"
    labels = "labels"
    rotation = "rotation"
    consistency = "consistency"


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
}


def evaluate(
    context: typer.Context,
    spec: SpecArgument,
    data: Annotated[str, typer.Option(help="A 3DMatch or KeypointNet folder, or an .npz of shapes.")],
    task: Annotated[Task | None, typer.Option(help="Default: labels if the data has them, else pairs.")] = None,
    rotated: Annotated[bool, typer.Option("--rotated", help="Turn every scan at random.")] = False,
    keep: Annotated[
        float, typer.Option(min=0, max=1, help="Keep this share of the points beside the keypoints.")
    ] = 1.0,
    curve: Annotated[
        bool, typer.Option("--curve", help="Also print recall against the inlier-ratio threshold.")
    ] = False,
    sample: Annotated[
        int | None, typer.Option(min=1, help="Use only this many pairs, or shapes, of each scene.")
    ] = None,
    overlap: Annotated[tuple[float, float], typer.Option(help="Use only pairs in this range.")] = (0.0, 1.0),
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
    seed: SeedOption = 0,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the standard table: of matches and poses on pairs, or of keypoints on shapes. Pairs resume if repeated."""
    from desc3d.datasets import open_dataset

    dataset = open_dataset(data)
    shared: dict[str, Any] = {"sample": sample, "radius": radius, "seed": seed, "device": device, "progress": True}
    on_pairs: dict[str, Any] = {
        "rotated": rotated,
        "keep": keep,
        "overlap": overlap,
        "detector": detector,
        "inlier_distance": inlier_distance,
        "poses": poses,
        "untrained": untrained,
        "cache": cache,
    }
    task = task or (Task.labels if dataset[0].labels else Task.pairs)
    if task != Task.pairs:
        for name in (*on_pairs, "keypoints", "curve"):
            if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE":
                raise InputError(f"--{name.replace('_', '-')} is for pairs of scans, not for the task '{task}'.")
        table = desc3d.evaluate_keypoints(spec, dataset, task, **shared)
        return typer.echo(json.dumps(table)) if as_json else _print_figures(_HEADINGS[task], table)

    counts: Sequence[int | None] = keypoints or [None]
    summaries = {str(n): desc3d.evaluate(spec, dataset, keypoints=n, **on_pairs, **shared).summary() for n in counts}
    summary, *others = summaries.values()
    if as_json:
        return typer.echo(json.dumps(summaries if others else summary))
    rows = summary["scenes"] | {"mean over scenes": summary["mean"], "all pairs": summary["pooled"]}
    if others:
        rows = {count: own["mean"] for count, own in summaries.items()}
    columns = {key: heading for key, heading in _COLUMNS.items() if summary["pooled"][key] is not None}
    table = {name: {heading: row[key] for key, heading in columns.items()} for name, row in rows.items()}
    _print_figures("keypoints" if others else "scene", table)
    if curve:
        typer.echo()
        curves = {f"FMR at {count}" if others else "FMR": own["curve"] for count, own in summaries.items()}
        _print_figures("threshold", {t: {name: own[t] for name, own in curves.items()} for t in summary["curve"]})
    return None


def _print_figures(corner: str, table: Mapping[str, Mapping[str, float | None]]) -> None:
    def cell(value: float | None) -> str:
        return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.1f}"

    lines = [[name, *map(cell, row.values())] for name, row in table.items()]
    print_table([[corner, *next(iter(table.values()))], *lines], numbers=True)
