"""From what a caller hands to `Map`, to clouds and poses in one unit."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.errors import InputError
from desc3d.files import POSES_OF_FOLDER, Header, as_cloud, in_unit, unit_scaling, usable
from desc3d.files.crs import same_system
from desc3d.files.poses import read_poses
from desc3d.files.reading import Columns
from desc3d.files.units import common_unit
from desc3d.geometry import Cloud, Points, make_pose
from desc3d.registration.listing import Found, listed
from desc3d.registration.priors import checked_pose

_MOST_KEYFRAMES = 1_000_000


def scan_list(scans: Any, columns: Columns) -> list[Any]:
    """One cloud, or several, or those in folders."""
    if isinstance(scans, Iterator):
        scans = list(scans)
    is_stack = getattr(scans, "ndim", 0) == 3
    is_several = is_stack or (isinstance(scans, list | tuple) and not (scans and np.shape(scans[0]) in ((3,), (4,))))
    return listed(scans if is_several else [scans], columns, most=_MOST_KEYFRAMES)


def loaded(scan: Any) -> Cloud | None:
    """None for a file in a folder that is no scan."""
    return scan.read() if isinstance(scan, Found) else as_cloud(scan)


def merged(scans: Sequence[Any]) -> tuple[Cloud, Header]:
    """Clouds that are in one frame, in the unit of the first that states one, and that one's header."""
    clouds = [_bare(usable(cloud)) for cloud in map(loaded, scans) if cloud is not None]
    if not clouds:
        raise InputError("There are no scans to make a map of.")
    header = next((each.header for each in clouds if each.header.crs), clouds[0].header)
    if other := next(
        (each for each in clouds if each.header.crs and not same_system(each.header.crs, header.crs)), None
    ):
        raise InputError(f"{other.name} is in another coordinate system than the others. Reproject it, or give poses.")
    header = replace(header, unit=header.unit or common_unit(each.header for each in clouds))
    parts = [in_unit(each, header.unit).points for each in clouds]
    return Cloud(parts[0] if len(parts) == 1 else np.concatenate(parts), clouds[0].name), header


def poses_beside(scans: Any) -> Path | None:
    """The pose file in a lone folder of keyframes."""
    folder = scans[0] if isinstance(scans, list | tuple) and len(scans) == 1 else scans
    is_there = isinstance(folder, str | os.PathLike) and Path(folder, POSES_OF_FOLDER).is_file()
    return Path(folder, POSES_OF_FOLDER) if is_there else None


def pose_list(poses: Any) -> Sequence[Any]:
    if isinstance(poses, str | os.PathLike):
        return list(read_poses(Path(poses)))
    poses = getattr(poses, "transforms", poses)
    if not hasattr(poses, "__len__"):
        raise InputError("The poses are a (4, 4) matrix for each keyframe, a pose file or an `Assembly`.")
    return list(poses)


def rigid_pose(pose: Any, own: Header, target: Header, number: int) -> Points:
    """A keyframe's pose between the coordinates as they were given, for both in the map's unit."""
    units = unit_scaling(own, target.unit), unit_scaling(target, target.unit)
    pose = checked_pose(pose, units, None, f"The pose of keyframe {number}")
    left, _, right = np.linalg.svd(pose[:3, :3])  # a text file rounds it
    return make_pose(left @ right, pose[:3, 3])


def _bare(cloud: Cloud) -> Cloud:
    return Cloud(cloud.points, cloud.name, header=cloud.header)
