"""Plots of points and of benchmarks' results."""

import io
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from desc3d.geometry import Points, move
from desc3d.geometry.normals import estimate_normals

GREY = np.array([0.72, 0.74, 0.78])
_SOURCE, _TARGET = np.array([0.95, 0.55, 0.1]), np.array([0.15, 0.45, 0.85])
# A depth camera looks along z, with y down. This stands a little beside it.
_AS_A_CAMERA = Rotation.from_euler("yx", (-20, 15), degrees=True).as_matrix() @ np.diag([1.0, -1.0, -1.0])
_LIGHT = np.array([-0.36, 0.48, 0.8])


def scatter(
    panel: Any,
    points: Points,
    view: Points,
    colours: Points,
    centre: Points | None = None,
    extent: float | None = None,
    shaded: bool = True,
) -> None:
    """(N, 3) points, seen with the rows of `view` as right, up and towards the viewer."""
    seen = (points - (np.median(points, axis=0) if centre is None else centre)) @ view.T
    order, light = np.argsort(seen[:, 2]), np.ones((len(seen), 1))
    if shaded and len(seen):
        light = 0.3 + 0.7 * abs(estimate_normals(seen, KDTree(seen))[order] @ _LIGHT)[:, None]
    size = np.clip(panel.get_position().width * panel.figure.get_figwidth() * 50_000 / max(len(seen), 1), 3, 16)
    panel.scatter(*seen[order, :2].T, c=np.broadcast_to(colours, seen.shape)[order] * light, s=size, linewidths=0)
    limits = [(-extent, extent)] * 2 if extent else np.quantile(seen[:, :2], [0.002, 0.998], axis=0).T
    for low_and_high, setter in zip(limits, (panel.set_xlim, panel.set_ylim), strict=True):
        setter(*(low_and_high + np.array([-0.04, 0.04]) * (np.ptp(limits) or 1)))
    panel.set_aspect("equal")
    panel.set_axis_off()


def before_and_after(source: Points, target: Points, transform: Points) -> bytes:
    """A PNG of two clouds as given and as aligned."""
    figure = Figure(figsize=(11, 5), layout="constrained")
    stages = {"before": source, "after": move(source, transform)}
    for panel, (title, moved) in zip(figure.subplots(1, 2), stages.items(), strict=True):
        colours = np.repeat([_SOURCE, _TARGET], [len(moved), len(target)], axis=0)
        scatter(panel, np.concatenate([moved, target]), _AS_A_CAMERA, colours)
        panel.set_title(title)
        panel.set_anchor("N")
    return png(figure)


def recall_against_time(
    runs: Mapping[str, tuple[float, float]], measure: str, curves: Mapping[str, Mapping[str, float]] | None = None
) -> bytes:
    """A PNG with a mark for each run's seconds a pair and recall in percent, and any recall `curves` beside it."""
    figure = Figure(figsize=(13 if curves else 9, 4.5), layout="constrained")
    panel, *beside = figure.subplots(1, 2 if curves else 1, squeeze=False)[0]
    ranked = sorted(runs, key=lambda name: -runs[name][1])
    marks = [panel.scatter(*runs[name], s=70, marker=shape) for name, shape in zip(ranked, cycle("osD^vP*"))]
    for text in figure.legend(marks, ranked, loc="outside right upper").get_texts():
        text.set_parse_math(False)  # a file's name may hold dollar signs
    panel.set(xlabel="seconds a pair", ylabel=f"{measure}, %", xlim=(0, None))
    if curves:
        for name in ranked:
            beside[0].plot(list(map(float, curves[name])), list(curves[name].values()))
        beside[0].set(xlabel="inlier-ratio threshold", ylabel="feature match recall, %", xticks=np.arange(5) / 20)
    for own in figure.axes:
        own.grid(alpha=0.3)
    return png(figure)


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
