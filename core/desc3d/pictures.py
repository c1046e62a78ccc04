"""Pictures of results."""

import io
from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from desc3d.geometry import Points, move

_SOURCE, _TARGET = np.array([0.95, 0.55, 0.1]), np.array([0.15, 0.45, 0.85])


def before_and_after(source: Points, target: Points, transform: Points) -> bytes:
    """A PNG of two clouds as given and as aligned, seen along z with y down, as a depth camera sees."""
    figure = Figure(figsize=(11, 5), layout="constrained")
    stages = {"before": source, "after": move(source, transform)}
    for axes, (title, moved) in zip(figure.subplots(1, 2), stages.items(), strict=True):
        points = np.concatenate([moved, target])
        colours = np.repeat([_SOURCE, _TARGET], [len(moved), len(target)], axis=0)
        order = np.argsort(-points[:, 2])
        nearness = np.linspace(0.35, 1, len(points))[:, None]  # far points are darker
        axes.scatter(points[order, 0], -points[order, 1], c=colours[order] * nearness, s=2, linewidths=0)
        axes.set(title=title, aspect="equal")
        axes.set_axis_off()
    return _png(figure)


def recall_against_time(runs: Mapping[str, tuple[float, float]], measure: str) -> bytes:
    """A PNG with one mark for each named run's seconds a pair and recall in percent."""
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    ranked = sorted(runs, key=lambda name: -runs[name][1])
    marks = [axes.scatter(*runs[name], s=70, marker=shape) for name, shape in zip(ranked, cycle("osD^vP*"))]
    for text in figure.legend(marks, ranked, loc="outside right upper").get_texts():
        text.set_parse_math(False)  # a file's name may hold dollar signs
    axes.set(xlabel="seconds a pair", ylabel=f"{measure}, %", xlim=(0, None))
    axes.grid(alpha=0.3)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
