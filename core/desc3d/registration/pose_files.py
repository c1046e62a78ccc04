"""Poses as other programs take them: plain matrices, JSON, 3DMatch's log and g2o."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from desc3d.errors import InputError
from desc3d.files import check_output, write_atomically
from desc3d.geometry import Points
from desc3d.registration import Registration
from desc3d.registration.instances.bop import FindResult, as_bop
from desc3d.registration.multiway import Assembly
from desc3d.registration.multiway.g2o import as_g2o

Result = Registration | Assembly

_SUFFIXES = (".txt", ".json", ".log", ".g2o")
_INSTANCE_SUFFIXES = (".txt", ".json", ".csv")
G2O_IS_FOR_MANY = "A .g2o file holds the pose graph of many scans. For a pair, .json has the information matrix."


def as_text(result: Result) -> str:
    """A pair's matrix. Of many scans, each aligned one's, under its name as a comment."""
    if isinstance(result, Registration):
        return as_matrix(result.transform)
    aligned = [(scan.name, scan.transform) for scan in result.scans if scan.transform is not None]
    return "".join(f"# {' '.join(name.splitlines())}\n{as_matrix(pose)}" for name, pose in aligned)


def as_matrix(pose: Points) -> str:
    # At map coordinates, a rotation needs all these digits to keep millimetres.
    return "".join(" ".join(f"{value: .14f}" for value in row) + "\n" for row in pose)


def as_json(result: Result, more: dict[str, Any] | None = None) -> str:
    return json.dumps(_plain(result) | {"success": result.success} | (more or {}), default=_plain) + "\n"


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return {name: field for name, field in vars(value).items() if name not in ("given", "matched")}


def _as_log(result: Result, names: Sequence[str]) -> str:
    """Entries `i j n` that move scan j into the frame of scan i, numbered as their names end if that is unique."""
    poses, reference = (
        ([result.transform, None], 1) if isinstance(result, Registration) else (result.transforms, result.reference)
    )
    endings = {
        place: re.search(r"\d+$", Path(names[place]).stem)
        for place, pose in enumerate(poses)
        if pose is not None or place == reference
    }
    numbers = {place: int(found[0]) for place, found in endings.items() if found}
    if len(set(numbers.values())) < len(endings):
        numbers = {place: place for place in endings}
    count = max(numbers.values()) + 1
    return "".join(
        f"{numbers[reference]}\t{numbers[place]}\t{count}\n{as_matrix(pose)}"
        for place, pose in enumerate(poses)
        if pose is not None
    )


def _as(suffix: str, result: Result, names: Sequence[str]) -> str:
    if suffix != ".g2o":
        return _as_log(result, names) if suffix == ".log" else (as_json if suffix == ".json" else as_text)(result)
    if isinstance(result, Registration):
        raise InputError(G2O_IS_FOR_MANY)
    return as_g2o(result)


def instances_as(suffix: str, results: Sequence[FindResult]) -> str:
    """In JSON, one list of the instances, each with its files. In text, their matrices, each under a comment."""
    if suffix == ".csv":
        return as_bop(results)
    listed = [(own, each) for own in results for each in own.instances]
    if suffix == ".json":
        rows = [{"model": own.model, "scene": own.scene} | _plain(each) for own, each in listed]
        return json.dumps(rows, default=_plain) + "\n"
    comments = (f"{own.model} in {own.scene}, confidence {each.confidence:.3f}".splitlines() for own, each in listed)
    return "".join(
        f"# {' '.join(text)}\n{as_matrix(own[1].transform)}" for text, own in zip(comments, listed, strict=True)
    )


def check_instance_file(path: Path, replace: bool, inputs: Sequence[Path]) -> None:
    if path.suffix.lower() not in _INSTANCE_SUFFIXES:
        raise InputError(f"{path}: instances go into {', '.join(_INSTANCE_SUFFIXES)} files.")
    check_output(path, replace, inputs)


def pose_files(path: Path, names: Sequence[str]) -> list[Path]:
    """What `write_poses` may write: the file or, in a folder, one for each name."""
    if path.suffix.lower() in _SUFFIXES:
        return [path]
    if path.suffix and not path.is_dir():
        raise InputError(f"{path}: poses go into {', '.join(_SUFFIXES)} files, or into a folder.")
    files = [Path(name).name.lower() for name in names]
    return [
        path / f"{f'{place}-' * (len(set(files)) < len(files))}{Path(name).name}.txt"
        for place, name in enumerate(names)
    ]


def check_pose_files(path: Path, names: Sequence[str], replace: bool, inputs: Sequence[Path]) -> None:
    files = pose_files(path, names)
    if files != [path] and path.exists() and not path.is_dir():
        raise InputError(f"{path} already exists, and is not a folder to write poses into.")
    for file in files if files == [path] or path.is_dir() else [path]:
        check_output(file, replace, inputs)


def write_poses(
    path: str | os.PathLike[str],
    result: Result | Sequence[Registration],
    names: Sequence[str] = ("source", "target"),
    replace: bool = False,
) -> None:
    """Write a result's poses for other programs. They act on the coordinates as the scans' files have them.

    Args:
        path: A `.txt` for 4x4 matrices, a `.json` for the whole result, a `.log` in 3DMatch's format, or a `.g2o`
            for many scans' pose graph. A name with no suffix is a folder, which gets a `.txt` for each aligned scan.
        result: A `Registration` or an `Assembly`. A pair that is no success can be written only as `.json`. Or the
            list that `find` returns, for a `.txt`, a `.json`, or a `.csv` in BOP's format.
        names: The files of a pair's source and target, or of the model and the scene. An `Assembly` has its own.
        replace: Whether existing files may be replaced.

    Returns:
        Nothing.

    Example:
        desc3d.write_poses("pose.json", desc3d.register("source.ply", "target.ply"))
    """
    if isinstance(result, Sequence):
        check_instance_file(path := Path(path), replace, [Path(name) for name in names])
        text = instances_as(path.suffix.lower(), [FindResult(os.fspath(names[0]), os.fspath(names[-1]), result)])
        return write_atomically(path, text.encode(errors="replace"), replace)
    path, many = Path(path), isinstance(result, Assembly)
    names = [scan.name for scan in result.scans] if isinstance(result, Assembly) else names
    check_pose_files(path, names if many else names[:1], replace, [Path(name) for name in names])
    suffix = path.suffix.lower()
    if isinstance(result, Registration) and not result.success and suffix != ".json":
        raise InputError(
            f"{path} could not show that this pose is not trustworthy ({result.reason}). A .json can."
            " If you have checked the pose, write `result.accepted()`."
        )
    if suffix in _SUFFIXES:
        return write_atomically(path, _as(suffix, result, names).encode(errors="replace"), replace)
    path.mkdir(exist_ok=True)
    poses = result.transforms if isinstance(result, Assembly) else [result.transform]
    for file, pose in zip(pose_files(path, names[: len(poses)]), poses, strict=True):
        if pose is not None:
            write_atomically(file, as_matrix(pose).encode(), replace)
    return None
