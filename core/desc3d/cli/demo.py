"""`desc demo`."""

import os
import shlex
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

import desc3d
from desc3d.cli.common import DeviceOption, ForceOption, PipelineOption, note
from desc3d.cli.summaries import show_registration

# Training holds out every scene whose number ends in 9.
_SCENE = 79


def demo(
    out: Annotated[Path | None, typer.Option(help="The picture to write. Default: demo.png, if free.")] = None,
    pipeline: PipelineOption = "default",
    device: DeviceOption = None,
    force: ForceOption = False,
) -> None:
    """Align two simulated scans of a room, compare with the true pose, and draw the result.

    The scans are left beside the picture, as source.ply and target.ply, unless either name is taken.
    """
    import numpy as np

    from desc3d.datasets import open_dataset
    from desc3d.files import check_output, write_atomically
    from desc3d.geometry import make_pose, move, pose_error, random_rotation
    from desc3d.viz.charts import before_and_after

    names = (Path(f"demo-{number}.png" if number > 1 else "demo.png") for number in count(1))
    out = out or next(name for name in names if force or not name.exists())
    check_output(out, force)
    note("Simulating two scans and aligning them.")
    scene = open_dataset(None)[_SCENE]
    pair = scene.pairs[0]
    scatter = make_pose(random_rotation(np.random.default_rng(0)), np.array([2.0, 0.0, 2.0]))
    source, target = move(scene.cloud(pair.source).points, scatter), scene.cloud(pair.target).points
    result = desc3d.register(source, target, pipeline, device=device)
    show_registration(result)
    angle, distance = pose_error(result.transform, pair.pose @ np.linalg.inv(scatter), source.mean(0))
    write_atomically(out, before_and_after(source, target, result.transform), force)
    note(f"Off the true pose by {angle:.2f} degrees and {1000 * distance:.0f} mm. Picture: {out}")
    files = out.with_name("source.ply"), out.with_name("target.ply")
    if any(map(os.path.lexists, files)):  # they may be the user's own, which not even --force is meant to replace
        note(f"{files[0]} or {files[1]} exists already, so the scans were not written.")
    else:
        for file, points in zip(files, (source, target), strict=True):
            desc3d.write(file, points)
        note(f"Try them with: desc register {shlex.join(map(str, files))}")
    raise typer.Exit(0 if result.success else 1)
