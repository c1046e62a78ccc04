"""One self-contained page about an alignment. Its script draws in a plain canvas, so it needs no GPU."""

import os
from base64 import b64encode
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from desc3d.errors import InputError
from desc3d.files import check_output, write_atomically
from desc3d.geometry import Points, move
from desc3d.interfaces import TOLERANCE
from desc3d.registration import Registration
from desc3d.registration.multiway import Assembly
from desc3d.registration.pose_files import Result, as_matrix
from desc3d.viz.layers import Layer, multiway_layers, pair_layers, principal_axes

_BINS, _LINES = 30, 150
# Scans that lie further apart than this many of their widths are drawn nearer.
_APART = 1.5


def report(path: str | os.PathLike[str], result: Result, clouds: Sequence[Any] = (), replace: bool = False) -> None:
    """Write a self-contained HTML page that shows a result in 3D, with its residuals and transforms.

    Args:
        path: The `.html` to write.
        result: From `register` or `register_many`.
        clouds: For a pair, the source and the target.
        replace: Whether an existing file may be replaced.

    Example:
        scans = "source.ply", "target.ply"
        desc3d.report("report.html", desc3d.register(*scans), scans)
    """
    path = Path(path)
    check_output(path, replace, suffixes=(".html", ".htm"))
    if isinstance(result, Assembly):
        scans, reference = multiway_layers(result), result.reference
    elif len(clouds) == 2:
        scans, reference = pair_layers(result, *clouds), 1
    else:
        raise InputError("The report of a pair needs its two clouds, as in report(path, result, [source, target]).")
    origin, width = scans[reference].centre, float(np.median([scan.width for scan in scans.values()]))
    gaps = np.concatenate([scan.gaps for scan in scans.values()])
    gaps = gaps[np.isfinite(gaps)]
    top = float(np.quantile(gaps, 0.98)) if gaps.any() else (result.radius or width) / 10
    counts = np.histogram(gaps, _BINS, (0, top or result.radius / 10))[0]
    offsets = {number: scan.centre - origin for number, scan in scans.items()}
    nearer = {number: min(1, _APART * width / (float(np.linalg.norm(own)) or 1)) for number, own in offsets.items()}
    drawn = [
        {
            "number": number,
            "points": _packed((scan.points - scan.centre) / width, "<f4"),
            "gaps": _packed(np.nan_to_num((scan.gaps / (top or 1) * 254).clip(0, 254), nan=255), "u1"),
            "before": np.c_[np.eye(3), offsets[number] * nearer[number] / width].ravel().tolist(),
            "after": None
            if scan.pose is None
            else np.c_[scan.pose[:3, :3], (scan.placed - origin) / width].ravel().tolist(),
        }
        for number, scan in scans.items()
    ]
    placed = [move(scan.points[::20], scan.pose) for scan in scans.values() if scan.pose is not None]
    axes = principal_axes(np.concatenate(placed or [scans[reference].points]))
    templates = Environment(
        loader=PackageLoader("desc3d.viz"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html").render(
        result=result,
        many=isinstance(result, Assembly),
        scans=scans,
        names=_short([scan.name for scan in (result.scans if isinstance(result, Assembly) else scans.values())]),
        matrix=as_matrix,
        median=float(np.median(gaps)) if len(gaps) else None,
        bars=(counts / max(int(counts.max()), 1)).tolist(),
        top=top,
        nearer=min(nearer.values()) < 1,
        nodes=_nodes(scans, axes),
        data={"scans": drawn, "axes": axes.ravel().tolist(), "lines": _lines(result, scans, width)},
    )
    write_atomically(path, page.encode(errors="replace"), replace)


def _packed(values: Any, kind: str) -> str:
    return b64encode(values.astype(kind).tobytes()).decode()


def _short(names: list[str]) -> list[str]:
    """Without the folders that all share. A page is passed on, and they may say whose computer it came from."""
    folders = zip(*(Path(name).parent.parts for name in names), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, folders)))
    return [str(Path(*Path(name).parts[shared:])) for name in names]


def _lines(result: Result, scans: dict[int, Layer], width: Any) -> list[list[float]]:
    """The best matches: a place in the source, one in the target, and whether they agree with the pose."""
    if not isinstance(result, Registration) or result.matched is None:
        return []
    source, target = (move(result.matched[:_LINES, side], scans[side].scaling) for side in (0, 1))
    agree = np.linalg.norm(move(source, np.asarray(scans[0].pose)) - target, axis=1) < TOLERANCE * result.radius
    return list(np.c_[(source - scans[0].centre) / width, (target - scans[1].centre) / width, agree].round(4).tolist())


def _nodes(scans: dict[int, Layer], axes: Points) -> dict[int, list[float]]:
    """Where the aligned scans' centres lie on the page, in a unit square."""
    centres = {number: axes[:2] @ scan.placed for number, scan in scans.items() if scan.pose is not None}
    if not centres:
        return {}
    places = np.array(list(centres.values()))
    places = 0.5 + (places - (places.min(0) + places.max(0)) / 2) / (np.ptp(places, axis=0).max() or 1)
    return dict(zip(centres, places.tolist(), strict=True))
