"""The `Map` that users prepare, extend, save and load."""

import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from desc3d.errors import InputError
from desc3d.files import Header, as_cloud, check_output, in_unit, unit_scaling, usable
from desc3d.files.reading import Columns
from desc3d.geometry import Cloud, Points, move
from desc3d.pipelines import Device, Pipeline, Source, ready
from desc3d.pipelines.arguments import choose_radius
from desc3d.pipelines.devices import on_best_device
from desc3d.progress import map_with_progress, progress_bar
from desc3d.registration.maps.contents import Contents, Tile
from desc3d.registration.maps.index import Index
from desc3d.registration.maps.mapfile import SUFFIX, read_map, write_map
from desc3d.registration.maps.packed import PackedFeatures
from desc3d.registration.maps.radius import checked_radius, cloud_radius, keyframe_radius
from desc3d.registration.maps.sources import loaded, merged, pose_list, poses_beside, rigid_pose, scan_list
from desc3d.registration.maps.tiling import Piece, cloud_pieces, cloud_tiles, keyframe_piece, keyframe_tile
from desc3d.registration.planar import is_planar
from desc3d.threads import own_threads

_MEASURED_KEYFRAMES = 9


class Map:
    """A large cloud, or keyframes with their poses, described and indexed once. `register` takes it as the target.

    Several threads may query it at once, also while one adds keyframes.

    Args:
        scans: A cloud, as `register` takes one; several, or a folder of them; or None to start with no keyframes.
        poses: If the scans are keyframes, the pose of each into the map: (N, 4, 4), a pose file or an `Assembly`.
            By default a folder's `poses.txt`. Without any, the scans are in one frame already, and are merged.
        pipeline: A preset, shorthand, spec, model file or `Pipeline`. Give `register` the same one, or the map is
            described again.
        radius: The support radius, in the map's unit. By default it suits the keyframes, or scans that see as high as
            the cloud is.
        device: "cpu", "cuda" or the like. By default a GPU is used where it is faster.
        progress: Whether to show a bar on stderr.
        columns: As for `read`.

    Example:
        area = desc3d.Map("target.ply")
        area.save("site.map")
        result = desc3d.register("source.ply", desc3d.Map.load("site.map"))
    """

    @own_threads()
    @on_best_device
    def __init__(
        self,
        scans: Any = None,
        poses: Any = None,
        pipeline: Source = "default",
        radius: float | str | None = None,
        device: Device = None,
        progress: bool = False,
        *,
        columns: Columns = None,
    ) -> None:
        self._lock, self._pipeline = threading.Lock(), ready(pipeline, device)
        self._radius = None if radius in (None, "auto") else choose_radius(radius, ())
        self._contents: Contents | None = None
        poses = poses_beside(scans) if poses is None else poses
        with progress_bar(progress) as bar:
            if scans is not None and poses is None:
                self._contents = self._of_cloud(*merged(scan_list(scans, columns)), bar)
            elif poses is not None:
                self._contents = self._of_keyframes(
                    scan_list([] if scans is None else scans, columns), pose_list(poses), bar
                )

    def __len__(self) -> int:
        """Its keyframes."""
        return len(self._contents.tiles) if self._contents and self._contents.has_keyframes else 0

    @property
    def radius(self) -> float | None:
        """The support radius, in the map's unit. None until there is a keyframe."""
        return self._contents.radius if self._contents else self._radius

    @property
    def header(self) -> Header:
        """Its coordinate system and unit, as a `Cloud`'s."""
        return self._contents.header if self._contents else Header()

    @property
    def poses(self) -> Points:
        """(N, 4, 4): the keyframes' poses, for their points in the map's unit. Assign to it after a loop closure."""
        if not (contents := self._contents) or not contents.has_keyframes:
            return np.empty((0, 4, 4))
        return np.asarray(np.linalg.inv(unit_scaling(contents.header)) @ contents.poses)

    @poses.setter
    def poses(self, poses: Any) -> None:
        with self._lock:
            _check_count(len(self), given := pose_list(poses))
            if self._contents and given:
                rigid = [rigid_pose(pose, Header(), self.header, number) for number, pose in enumerate(given)]
                self._contents = replace(self._contents, poses=np.array(rigid))

    @own_threads()
    def add(self, scan: Any, pose: Any) -> int:
        """Add a keyframe.

        Args:
            scan: A cloud, as `register` takes one.
            pose: (4, 4), from the scan to the map; or a `Registration` in this map.

        Returns:
            Its number, from 0.

        Example:
            area = desc3d.Map()
            area.add("target.ply", np.eye(4))
            print(desc3d.register("source.ply", area).keyframes)
        """
        cloud = as_cloud(scan, "the keyframe")
        if not getattr(pose, "success", True):
            raise InputError(f"The keyframe's pose is not trustworthy ({pose.reason}).")
        with self._lock:
            if self._contents is None:
                self._contents = self._of_keyframes([cloud], [pose], progress_bar(False))
                return 0
            if not self._contents.has_keyframes:
                raise InputError("This map is one cloud. To add keyframes, make it with poses, or start it empty.")
            contents = self._contents = self._described(self._contents, self._pipeline)
            number, header = len(contents.tiles), contents.header
            poses = np.concatenate([contents.poses, rigid_pose(pose, cloud.header, header, number)[None]])
            tile = keyframe_tile(self._pipeline, keyframe_piece(_in_map(cloud, header), contents.radius), number)
            index = contents.index.extended(tile.features)
            self._contents = replace(contents, tiles=(*contents.tiles, tile), poses=poses, stored_index=index)
            return number

    def save(self, path: str | os.PathLike[str], replace: bool = False) -> None:
        """Write it as a `.map` file, atomically. `replace` says whether an existing file may be replaced."""
        check_output(Path(path), replace, suffixes=(SUFFIX,))
        if self._contents is None:
            raise InputError("The map has no keyframes yet, so there is nothing to save.")
        write_map(Path(path), self._contents, replace)

    @classmethod
    def load(cls, path: str | os.PathLike[str], pipeline: Source = "default", device: Device = "cpu") -> "Map":
        """Open what `save` or `desc map` wrote, without reading it whole. The pipeline describes added keyframes."""
        opened = cls(pipeline=pipeline, device=device)
        opened._contents = read_map(Path(path))
        return opened

    def cloud(self, around: Points | None = None, within: float = np.inf) -> Cloud:
        """Its points as it keeps them, a twentieth of the radius apart: all, or those `within` a length of a place."""
        if (contents := self._contents) is None:
            return Cloud(np.empty((0, 3)), "the map")
        back, parts = np.linalg.inv(unit_scaling(contents.header)), [np.empty((0, 3))]
        place = np.zeros(3) if around is None else move(around, unit_scaling(contents.header)) - contents.origin
        for number in np.flatnonzero(contents.gaps_to(place / contents.radius) < within / contents.radius).tolist():
            points = contents.radius * contents.placed(number)
            parts.append(move(contents.origin + points[np.linalg.norm(points - place, axis=1) < within], back))
        return Cloud(np.concatenate(parts), "the map", header=contents.header)

    def contents_for(self, pipeline: Pipeline) -> Contents | None:
        """For `register`: with the features that this pipeline gives. It then describes added keyframes too."""
        self._pipeline = pipeline
        if (contents := self._contents) and contents.model != pipeline.fingerprint():
            with self._lock:
                contents = self._contents = self._described(self._contents or contents, pipeline)
        return contents

    def _of_cloud(self, cloud: Cloud, header: Header, bar: Progress) -> Contents:
        _check_solid(cloud)
        radius = checked_radius(self._radius, [cloud]) or cloud_radius(cloud)
        tiles = cloud_tiles(self._pipeline, cloud_pieces(cloud, radius), radius, bar)
        return _indexed(self._pipeline, header, radius, False, tiles, np.tile(np.eye(4), (len(tiles), 1, 1)))

    def _of_keyframes(self, scans: Sequence[Any], poses: Sequence[Any], bar: Progress) -> Contents | None:
        measured = [each for each in map(loaded, scans[:: len(scans) // _MEASURED_KEYFRAMES + 1]) if each is not None]
        if not measured:
            _check_count(0, poses)
            return None
        header = Header(unit=measured[0].header.unit)
        measured = [_in_map(each, header) for each in measured]
        radius = checked_radius(self._radius, measured) or keyframe_radius(measured)

        def read(scan: Any) -> tuple[Header, Piece] | None:
            cloud = loaded(scan)
            return None if cloud is None else (cloud.header, keyframe_piece(_in_map(cloud, header), radius))

        headers, pieces = zip(*filter(None, map_with_progress(read, scans, bar, "reading keyframes")), strict=True)
        _check_count(len(pieces), poses)
        # A keyframe that stays where it is gives the map its coordinate system.
        stays = (own for own, pose in zip(headers, poses, strict=True) if np.array_equal(pose, np.eye(4)))
        frame = next((own for own in stays if own.crs and own.unit == header.unit), header)
        rigid = [rigid_pose(pose, own, frame, n) for n, (own, pose) in enumerate(zip(headers, poses, strict=True))]
        return _indexed(
            self._pipeline, frame, radius, True, _keyframe_tiles(self._pipeline, pieces, bar), np.array(rigid)
        )

    @staticmethod
    def _described(contents: Contents, pipeline: Pipeline) -> Contents:
        if contents.model == pipeline.fingerprint():
            return contents
        logging.getLogger("desc3d").warning(
            "The map was described by another model, so it is described again. To keep that, save it again."
        )
        tiles, bar = map(contents.tile, range(len(contents.tiles))), progress_bar(False)
        pieces, radius = [(tile.centre, tile.points) for tile in tiles], contents.radius
        if contents.has_keyframes:
            described = _keyframe_tiles(pipeline, pieces, bar)
        else:
            described = cloud_tiles(pipeline, pieces, radius, bar)
        return _indexed(pipeline, contents.header, radius, contents.has_keyframes, described, contents.poses)


def is_map(given: Any) -> bool:
    """Whether it is a `Map`, or is named as a file of one."""
    return isinstance(given, Map) or (isinstance(given, str | os.PathLike) and Path(given).suffix.lower() == SUFFIX)


def _keyframe_tiles(pipeline: Pipeline, pieces: Sequence[Piece], bar: Progress) -> list[Tile]:
    numbers = range(len(pieces))
    return map_with_progress(lambda n: keyframe_tile(pipeline, pieces[n], n), numbers, bar, "describing keyframes")


def _indexed(
    pipeline: Pipeline, header: Header, radius: float, has_keyframes: bool, tiles: Sequence[Tile], poses: Points
) -> Contents:
    index = Index.of(PackedFeatures.joined([tile.features for tile in tiles]))
    frame = Header(header.paths, header.crs, unit=header.unit, height_scale=header.height_scale)
    return Contents(frame, radius, has_keyframes, pipeline.fingerprint(), tuple(tiles), poses, index)


def _in_map(cloud: Cloud, header: Header) -> Cloud:
    _check_solid(own := in_unit(usable(cloud), header.unit))
    return own


def _check_solid(cloud: Cloud) -> None:
    if is_planar(cloud):
        raise InputError(f"A map is of 3D scans, and {cloud.name} is flat. Give it to `register` as a cloud.")


def _check_count(keyframes: int, poses: Sequence[Any]) -> None:
    if keyframes != len(poses):
        raise InputError(f"There are {keyframes} keyframes and {len(poses)} poses. Give one for each, in their order.")
