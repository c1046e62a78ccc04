"""What `desc register` prints of a result."""

from typing import TYPE_CHECKING, Any

import typer

from desc3d.cli.common import note, note_dropped

if TYPE_CHECKING:
    from desc3d import Assembly, Registration
    from desc3d.geometry import Points

_MOST_LISTED = 12


def show_registration(
    result: "Registration", as_json: bool = False, distances: "Points | None" = None, tolerance: float | None = None
) -> None:
    """`distances` are the source's deviations, if they were asked for."""
    figures = None if distances is None else _deviation_figures(distances, tolerance)
    _print(result, as_json, {"deviations": figures} if figures else {})
    outcome = result.status.capitalize() if result.success else f"Not trustworthy ({result.reason})"
    note(
        f"{outcome}: confidence {result.confidence:.2f}, {result.inliers} of {result.matches} matches agree,"
        f" overlap {result.overlap:.0%}, radius {result.radius:g}.{_unit_note(result)}"
    )
    if result.keyframes:
        note(f"It overlaps the keyframes {', '.join(map(str, result.keyframes))}.")
    if result.success and result.reason:
        note(f"But {result.reason}.")
    if result.success and result.rmse is not None:
        scale = f"Scale {result.scale:.6g}. " * (result.scale != 1)
        note(f"{scale}RMSE {result.rmse:.3g}, 95th percentile {result.p95:.3g}, uncertainty {result.uncertainty:.2g}.")
    if figures:
        inside = "" if tolerance is None else f" {figures['inside']:.2%} of the points are within {tolerance:g}."
        note(f"Deviations: from {figures['min']:.3g} to {figures['max']:.3g}, RMS {figures['rms']:.3g}.{inside}")
    for number, other in enumerate(result.alternatives[:_MOST_LISTED], 1):
        note(f"Alternative {number} (--accept {number}): overlap {other.overlap:.0%}, {_apart(other, result)}.")
    if len(result.alternatives) > _MOST_LISTED:
        note(f"--json lists all {len(result.alternatives)} alternatives.")
    if not result.success and result.radius and not result.inliers and result.status not in ("mirrored", "scale"):
        note("Check that both scans, and any --radius, are in one unit.")


def _deviation_figures(distances: "Points", tolerance: float | None) -> dict[str, float]:
    figures: dict[str, Any] = {"min": distances.min(), "max": distances.max(), "rms": (distances**2).mean() ** 0.5}
    if tolerance is not None:
        figures |= {"tolerance": tolerance, "inside": (abs(distances) <= tolerance).mean()}
    return {name: float(value) for name, value in figures.items()}


def _apart(other: "Registration", best: "Registration") -> str:
    import numpy as np

    from desc3d.geometry import pose_error

    assert best.matched is not None
    distance = pose_error(other.transform, best.transform, best.matched[:, 0].mean(0) if best.matches else np.zeros(3))[
        1
    ]
    change = other.transform @ np.linalg.inv(best.transform)  # rigid, also where the transforms convert units
    return f"{pose_error(change, np.eye(4), np.zeros(3))[0]:.0f} degrees and {distance:.3g} from the best guess"


def show_assembly(result: "Assembly", as_json: bool, tolerance: float | None) -> None:
    _print(result, as_json, {})
    for scan in result.scans:
        note_dropped(scan.name, scan.dropped)
        if scan.transform is None:
            note(f"Left out: {scan.reason}")
    aligned = [scan for scan in result.scans if scan.transform is not None]
    false = sum(not connection.used for connection in result.connections)
    note(
        f"Aligned {len(aligned)} of {len(result.scans)} scans in the frame of {result.scans[result.reference].name}:"
        f" least confidence {min(scan.confidence for scan in aligned):.2f}, {len(result.connections) - false} overlaps"
        f" used, {false} false ones rejected, radius {result.radius:g}.{_unit_note(result)}"
        if aligned
        else "No two of the scans connect."
    )
    if aligned:
        worst = max(aligned, key=lambda scan: scan.uncertainty or 0)
        errors = [edge.rmse or 0 for edge in result.connections if edge.used and result.scans[edge.source].group == 0]
        rmse, passed = max(errors), ""
        if tolerance is not None:
            stations = sum((scan.uncertainty or 0) <= tolerance for scan in aligned)
            passed = (
                f" {stations} of {len(aligned)} uncertainties are within {tolerance:g}, and"
                f" {sum(error <= tolerance for error in errors)} of {len(errors)} overlaps' RMSE."
            )
        note(f"Worst overlap: RMSE {rmse:.3g}. Largest uncertainty: {worst.uncertainty:.2g}, of {worst.name}.{passed}")
    if result.note:
        note(result.note)


def _unit_note(result: "Registration | Assembly") -> str:
    return f" Unit: {result.unit}." if result.unit else ""


def _print(result: "Registration | Assembly", as_json: bool, more: dict[str, Any]) -> None:
    from desc3d.registration import pose_files

    text = pose_files.as_json(result, more) if as_json else pose_files.as_text(result)
    typer.echo(text.encode(errors="replace"), nl=False)
