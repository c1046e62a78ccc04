"""What file formats must do. Each check takes a registry entry."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial import KDTree

from desc3d import registry
from desc3d.errors import InputError, LossWarning
from desc3d.files import COLOUR, colour_bytes, read, write
from desc3d.geometry import Cloud
from desc3d.testing.assertions import NotCheckedError, require

_COUNT = 300
_MAP_ORIGIN = np.array([612345.678, 5432109.876, 321.0])


def _sample(origin: np.ndarray) -> Cloud:
    rng = np.random.default_rng(0)
    normals = rng.normal(size=(_COUNT, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    fields = {name: rng.integers(256, size=_COUNT, dtype=np.uint8) for name in (*COLOUR, "intensity")}
    others = {"range": rng.random(_COUNT), "label": rng.choice(["wall", "007", 'kerb, "old"'], _COUNT)}
    faces = np.arange(_COUNT).reshape(-1, 3)
    return Cloud(origin + 10 * normals, "the sample", 0, normals, origin + 1, fields | others, faces)


def _written(entry: registry.Entry, cloud: Cloud) -> Iterator[tuple[Path, str]]:
    """For each suffix, the file and the losses that were announced."""
    if not entry.load().writes():
        raise NotCheckedError("it does not write")
    for suffix in entry.suffixes:
        with TemporaryDirectory() as folder:
            with warnings.catch_warnings(record=True, action="always", category=LossWarning) as caught:
                write(path := Path(folder) / f"sample{suffix}", cloud)
            yield path, " ".join(str(each.message).replace(str(path), "") for each in caught)


def round_trip(entry: registry.Entry) -> None:
    """The points come back, and so does everything whose loss was not announced."""
    cloud = _sample(np.zeros(3))
    for path, lost in _written(entry, cloud):
        back = read(path)
        require(len(back) == len(cloud), f"{len(back)} of {len(cloud)} points came back")
        gaps, rows = KDTree(back.points).query(cloud.points)
        require(gaps.max() < 1e-3, f"points came back up to {gaps.max():.2g} away")
        back = back.subset(rows)
        fields = dict(back.fields) | dict(zip(COLOUR, colour_bytes(back.fields), strict=False))
        ours, theirs = (
            {"normals": each.normals, "faces": each.faces, "sensor": each.viewpoint} for each in (cloud, back)
        )
        for name, expected in (ours | dict(cloud.fields)).items():
            require(name in lost or _same((theirs | fields).get(name), expected), f"it `holds` {name}, but loses that")


def _same(found: np.ndarray | None, expected: np.ndarray | None) -> bool:
    if found is None or expected is None or found.shape != expected.shape:
        return False
    return bool(np.allclose(found, expected, atol=1e-5) if expected.dtype.kind == "f" else np.all(found == expected))


def map_coordinates(entry: registry.Entry) -> None:
    """Millimetres survive far from the origin, where float32 has steps of half a metre."""
    cloud = _sample(_MAP_ORIGIN)
    for path, _ in _written(entry, cloud if entry.load().needs_faces else replace(cloud, faces=None)):
        gap = KDTree(read(path).points).query(cloud.points)[0].max()
        require(gap < 1e-3, f"points came back up to {gap:.2g} away")


def foreign_file(entry: registry.Entry) -> None:
    """A file of something else is refused."""
    for suffix in entry.suffixes:
        with TemporaryDirectory() as folder:
            (path := Path(folder) / f"notes{suffix}").write_text("This is no scan at all.\n" * 9 + "\n")
            try:
                cloud = read(path)
            except InputError:
                continue
            require(not len(cloud), f"it read {len(cloud)} points from a file of prose")
