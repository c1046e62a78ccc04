"""The map file: a safetensors file whose large arrays are memory-mapped, and checked as they are first used."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from desc3d.errors import InputError, OutputError
from desc3d.files import Header
from desc3d.files.atomic import atomically
from desc3d.registration.maps.contents import Contents, Tile
from desc3d.registration.maps.index import Index, Segment
from desc3d.registration.maps.packed import PackedFeatures

FORMAT, SUFFIX = 1, ".map"
_KEY = "desc3d map"
_FEATURES = [each.name for each in fields(PackedFeatures)]
# Read at once, and covered by one checksum with the header.
_SMALL = "poses", "centres", "extents", "point_firsts", "feature_firsts", "checksums", "centroids", "list_firsts"


def write_map(path: Path, contents: Contents, replace: bool) -> None:
    tiles, index = [contents.tile(number) for number in range(len(contents.tiles))], contents.index
    segment = index.segments[0] if len(index.segments) == 1 else Segment.joined(*index.segments)
    checksums = [*(_checksum(_of_tile(tile)) for tile in tiles), _checksum(_of_segment(segment))]
    arrays: dict[str, Any] = {
        "poses": contents.poses,
        "centres": np.array([tile.centre for tile in tiles]),
        "extents": np.array([tile.extent for tile in tiles]),
        "point_firsts": np.cumsum([0, *(len(tile.points) for tile in tiles)]),
        "feature_firsts": np.cumsum([0, *(len(tile.features) for tile in tiles)]),
        "checksums": np.array(checksums, np.int64),
        "centroids": index.centroids,
        "list_firsts": segment.firsts,
        "points": np.concatenate([tile.points for tile in tiles]),
        "index.squares": segment.squares,
    }
    for prefix, features in ("tile", PackedFeatures.joined([x.features for x in tiles])), ("index", segment.features):
        arrays |= {f"{prefix}.{name}": array for name, array in vars(features).items()}
    header = contents.header
    stated = {"radius": contents.radius, "keyframes": contents.has_keyframes, "model": contents.model}
    stated |= {"unit": header.unit, "height_scale": header.height_scale}
    stated |= {"crs": {str(number): record.hex() for number, record in header.crs.items()}}
    metadata = {_KEY: json.dumps({"format": FORMAT, "map": stated, "checksum": _overall(stated, arrays)})}
    with atomically(path, replace) as draft:
        try:
            safetensors.numpy.save_file({name: np.ascontiguousarray(x) for name, x in arrays.items()}, draft, metadata)
        except SafetensorError as error:
            raise OutputError(f"Cannot write {path}: {error}.") from error


def read_map(path: Path) -> Contents:
    stated, arrays = _opened(path)
    own, listed = (PackedFeatures(*(arrays[f"{prefix}.{name}"] for name in _FEATURES)) for prefix in ("tile", "index"))
    points, features = (arrays[name].tolist() for name in ("point_firsts", "feature_firsts"))
    tiles = tuple(
        Tile(arrays["points"][points[n] : points[n + 1]], own[features[n] : features[n + 1]], centre, extent)
        for n, (centre, extent) in enumerate(zip(arrays["centres"], arrays["extents"].tolist(), strict=True))
    )
    segment = Segment(listed, arrays["index.squares"], arrays["list_firsts"])

    @cache
    def check(tile: int | None) -> None:
        if tile is not None and tile >= len(tiles):  # added since
            return
        parts = _of_segment(segment) if tile is None else _of_tile(tiles[tile])
        if _checksum(parts) != arrays["checksums"][-1 if tile is None else tile]:
            raise _damaged(path, "a checksum fails")

    crs = {int(number): bytes.fromhex(record) for number, record in stated["crs"].items()}
    header = Header((path,), crs, unit=stated["unit"], height_scale=stated["height_scale"])
    index = Index(arrays["centroids"], (segment,))
    return Contents(
        header, stated["radius"], stated["keyframes"], stated["model"], tiles, arrays["poses"], index, check
    )


def _opened(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder, not a map' if path.is_dir() else 'no such file'}.")
    with path.open("rb") as raw:
        is_ours = _KEY.encode() in raw.read(200)
    try:
        # torch maps the file, where NumPy would read it.
        with safe_open(path, "pt") as file:
            header, names = json.loads((file.metadata() or {})[_KEY]), file.keys()
            if header["format"] > FORMAT:
                raise InputError(f"{path} has format {header['format']}, from a newer desc3d; upgrade to open it.")
            arrays = {name: file.get_tensor(name).numpy() for name in names}
        arrays |= {name: arrays[name].copy() for name in _SMALL}
        if _overall(header["map"], arrays) != header["checksum"]:
            raise _damaged(path, "a checksum fails")
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        if is_ours:
            raise _damaged(path, str(error)) from error
        raise InputError(f"{path} is not a desc3d map. `desc map` makes one from a cloud or from keyframes.") from error
    return header["map"], arrays


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is truncated or damaged ({cause}). Copy it again, or make it anew with `desc map`.")


def _overall(stated: dict[str, Any], arrays: dict[str, Any]) -> int:
    layout = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
    text = json.dumps([stated, layout], sort_keys=True).encode()
    return _checksum([np.frombuffer(text, np.uint8), *(arrays[name] for name in _SMALL)])


def _of_tile(tile: Tile) -> list[Any]:
    return [tile.points, *vars(tile.features).values()]


def _of_segment(segment: Segment) -> list[Any]:
    return [segment.squares, *vars(segment.features).values()]


def _checksum(arrays: Iterable[Any]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).ravel().view(np.uint8).data, total)
    return total
