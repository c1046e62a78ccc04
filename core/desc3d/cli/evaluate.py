"""`desc evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import desc3d
from desc3d.cli.common import DeviceOption, JsonOption, RadiusOption, SeedOption, SpecArgument, print_table

_COLUMNS = {
    "feature_match_recall": "FMR 0.05",
    "feature_match_recall_0.2": "FMR 0.2",
    "inlier_ratio": "IR",
    "registration_recall": "RR",
    "claims_right": "claims right",
    "right_claimed": "right claimed",
}


def evaluate(
    spec: SpecArgument,
    data: Annotated[str, typer.Option(help="A scene, or a folder of scenes, in the 3DMatch layout.")],
    rotated: Annotated[bool, typer.Option("--rotated", help="Turn every scan at random.")] = False,
    keep: Annotated[
        float, typer.Option(min=0, max=1, help="Keep this share of the points beside the keypoints.")
    ] = 1.0,
    curve: Annotated[
        bool, typer.Option("--curve", help="Also print recall against the inlier-ratio threshold.")
    ] = False,
    sample: Annotated[int | None, typer.Option(min=1, help="Use only this many pairs of each scene.")] = None,
    overlap: Annotated[tuple[float, float], typer.Option(help="Use only pairs in this range.")] = (0.0, 1.0),
    keypoints: Annotated[int | None, typer.Option(min=1, help="Default: the official lists, or 5000.")] = None,
    radius: RadiusOption = None,
    inlier_distance: Annotated[float, typer.Option(min=0, help="A match within this is correct.")] = 0.1,
    poses: Annotated[bool, typer.Option(help="Also solve each pair, for registration recall.")] = True,
    untrained: Annotated[bool, typer.Option("--untrained", help="Use random weights, as a floor.")] = False,
    cache: Annotated[Path | None, typer.Option(help="Where descriptors and results are kept.")] = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print feature-match recall, inlier ratio and registration recall, in percent. Resumes if repeated."""
    summary = desc3d.evaluate(
        spec,
        data,
        rotated=rotated,
        keep=keep,
        sample=sample,
        overlap=overlap,
        keypoints=keypoints,
        radius=radius,
        inlier_distance=inlier_distance,
        poses=poses,
        untrained=untrained,
        cache=cache,
        seed=seed,
        device=device,
        progress=True,
    ).summary()
    if as_json:
        typer.echo(json.dumps(summary))
        return
    keys = [key for key in _COLUMNS if summary["pooled"][key] is not None]
    rows = [
        *summary["scenes"].items(),
        ("mean over scenes", summary["mean"]),
        ("all pairs", summary["pooled"]),
    ]
    lines = [
        [name, str(row["pairs"]), *("-" if row[key] is None else f"{row[key]:.1f}" for key in keys)]
        for name, row in rows
    ]
    print_table([["scene", "pairs", *(_COLUMNS[key] for key in keys)], *lines], numbers=True)
    if curve:
        typer.echo()
        print_table([("threshold", "FMR"), *((t, f"{fmr:.1f}") for t, fmr in summary["curve"].items())], numbers=True)
