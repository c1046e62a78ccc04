"""`desc map`."""

from pathlib import Path
from typing import Annotated

import typer

import desc3d
from desc3d.cli.common import ColumnsOption, DeviceOption, ForceOption, PipelineOption, RadiusOption, note
from desc3d.errors import InputError


def make_map(
    scans: Annotated[
        list[Path],
        typer.Argument(metavar="SCAN... | FOLDER | MAP", help="One cloud, its tiles, keyframes, or an earlier map."),
    ],
    out: Annotated[Path, typer.Option(help="The .map file to write.")],
    poses: Annotated[
        Path | None,
        typer.Option(
            "--poses",
            "--pose",
            help="Each keyframe's pose into the map, in their order: KITTI's or TUM's rows, matrices, .json or .npy."
            " Default: a folder's poses.txt, or else the scans are in one frame.",
        ),
    ] = None,
    pipeline: PipelineOption = "default",
    radius: RadiusOption = None,
    device: DeviceOption = None,
    force: ForceOption = False,
    columns: ColumnsOption = None,
) -> None:
    """Prepare a large cloud, or keyframes, once. `desc register SCAN MAP` then locates scans in it.

    An earlier map is described again, by this pipeline.
    """
    from desc3d.files import check_output
    from desc3d.pipelines import ready
    from desc3d.registration.maps.map import is_map
    from desc3d.registration.maps.mapfile import SUFFIX

    is_earlier = any(map(is_map, scans))
    if is_earlier and (len(scans) > 1 or poses or radius):
        raise InputError("An earlier map is taken by itself, with its own poses and radius.")
    check_output(out, force, [*scans, *filter(None, [poses])], suffixes=(SUFFIX,))
    if is_earlier:
        area = desc3d.Map.load(scans[0])
        area.contents_for(ready(pipeline, device))
    else:
        area = desc3d.Map(scans, poses, pipeline, radius, device, progress=True, columns=columns)
    area.save(out, force)
    note(f"Wrote {out}: {f'{len(area)} keyframes' if len(area) else 'one cloud'}, radius {area.radius:g}.")
