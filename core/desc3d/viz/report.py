"""One self-contained page about an alignment. Its script draws in a plain canvas, so it needs no GPU."""

import math
import os
from collections.abc import Sequence
from itertools import takewhile
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from desc3d.errors import InputError
from desc3d.files import as_cloud, check_output, write_atomically
from desc3d.registration import Registration
from desc3d.registration.multiway import Assembly
from desc3d.registration.pose_files import Result, as_matrix
from desc3d.viz.findings import Lengths, ProjectFindings, explained, pair_figures
from desc3d.viz.graph_layout import graph_layout
from desc3d.viz.layers import instance_layers, multiway_layers, pair_layers
from desc3d.viz.scene import Scene


def report(
    path: str | os.PathLike[str],
    result: Result | Sequence[Registration],
    clouds: Sequence[Any] = (),
    replace: bool = False,
    tolerance: float | None = None,
) -> None:
    """Write a self-contained HTML page that shows a result in 3D, with its accuracy and transforms.

    Args:
        path: The `.html` to write.
        result: From `register`, `register_many` or `find`.
        clouds: For a pair, the source and the target, which may be a `Map`. For instances, the model and the scene;
            or the model of each, and then the scene.
        replace: Whether an existing file may be replaced.
        tolerance: A length in the result's unit, against which the page's opening figures pass or fail.

    Example:
        scans = "source.ply", "target.ply"
        desc3d.report("report.html", desc3d.register(*scans), scans)
    """
    path = Path(path)
    check_output(path, replace, suffixes=(".html", ".htm"))
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise InputError(f"The tolerance must be a length of 0 or more, not {tolerance!r}.")
    if isinstance(result, Assembly):
        template, contents = "many.html", _of_many(result, tolerance)
    elif isinstance(result, Sequence):
        if len(clouds) not in (2, max(len(result) + 1, 2)):
            raise InputError(
                "The report of instances needs their clouds, as in report(path, instances, [model, scene])."
            )
        template, contents = "instances.html", _of_instances(result, clouds[:-1], clouds[-1])
        result = result[0] if result else Registration(np.eye(4), 0.0, contents["scene"].radius)
    elif len(clouds) == 2:
        template, contents = "pair.html", _of_pair(result, *clouds)
    else:
        raise InputError("The report of a pair needs its two clouds, as in report(path, result, [source, target]).")
    templates = Environment(
        loader=PackageLoader("desc3d.viz"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    lengths = Lengths(result.unit, result.radius, tolerance)
    page = templates.get_template(template).render(contents, result=result, lengths=lengths, matrix=as_matrix)
    write_atomically(path, page.encode(errors="replace"), replace)


def _of_many(result: Assembly, tolerance: float | None) -> dict[str, Any]:
    scene = Scene(multiway_layers(result), result.reference, result.radius)
    findings = ProjectFindings(result, tolerance)
    return {
        "scene": scene,
        "findings": findings,
        "figures": findings.figures,
        "names": _short([scan.name for scan in result.scans]),
        "graph": graph_layout(scene.plan()),
        "data": scene.data() | {"neighbours": findings.neighbours},
    }


def _of_pair(result: Registration, source: Any, target: Any) -> dict[str, Any]:
    scene = Scene(pair_layers(result, source, target), 1, result.radius)
    return {
        "scene": scene,
        "figures": pair_figures(result),
        "failure": None if result.success else explained(result),
        "names": _short([layer.name for layer in scene.layers.values()]),
        "data": scene.data() | {"lines": scene.lines(result.matched)},
    }


def _of_instances(instances: Sequence[Registration], models: Sequence[Any], cloud: Any) -> dict[str, Any]:
    layers = instance_layers(instances, models, cloud)
    scene = Scene(layers, 0, min((each.radius for each in instances), default=layers[0].width / 20))
    names = [layer.name for layer in layers.values()] if instances else [layers[0].name, as_cloud(models[0]).name]
    data: dict[str, Any] = scene.data()
    data |= {"neighbours": {number: [0] for number in layers if number}, "close": True}
    # The sensor was on the side where the instances meet the scene.
    facing = sum(
        own.pose[:3, :3] @ (own.points[np.isfinite(own.gaps)] - own.centre).sum(0) @ scene.axes[2]
        for number, own in layers.items()
        if number and own.pose is not None
    )
    data["axes"] = (scene.axes * ([[-1], [1], [-1]] if facing < 0 else 1)).ravel().tolist()
    for drawn in data["scans"]:
        drawn["framed"] = bool(drawn["number"]) or not instances
    return {"scene": scene, "instances": instances, "names": [Path(name).name for name in names], "data": data}


def _short(names: list[str]) -> list[str]:
    """Without the folders that all share. A page is passed on, and they may say whose computer it came from."""
    folders = zip(*(Path(name).parent.parts for name in names), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, folders)))
    return [str(Path(*Path(name).parts[shared:])) for name in names]
