"""Detecting keypoints."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from desc3d import registry
from desc3d.compute import pick_device
from desc3d.errors import InputError
from desc3d.files import as_cloud, in_unit, rows_in, unit_scaling, usable, write
from desc3d.files.fields import unnamed
from desc3d.geometry import Cloud, Indices, Points
from desc3d.interfaces import Detector
from desc3d.pipelines import Device, Source, composed
from desc3d.pipelines.arguments import check_count, choose_radius, seeded
from desc3d.pipelines.devices import on_best_device
from desc3d.threads import own_threads

DetectorSource = Source | Detector


@dataclass(frozen=True, eq=False)
class Keypoints:
    """What `detect` returns: one row for each keypoint, best first. `save(path)` writes them as a cloud.

    Attributes:
        indices: (K,), rows of the cloud.
        points: (K, 3), in the cloud's coordinates.
        scores: (K,), higher is better. They are comparable only within one detector.
        radius: The support radius that was used.
    """

    indices: Indices
    points: Points
    scores: Points
    radius: float

    def __len__(self) -> int:
        return len(self.indices)

    def save(self, path: str | os.PathLike[str], replace: bool = False) -> None:
        """Write a cloud file of x, y, z and score, in the format that its name ends with."""
        bare = Path(path).suffix.lower() in (".npy", ".xyz")  # a plain table of four columns
        write(path, Cloud(self.points, fields={unnamed(3) if bare else "score": self.scores}), replace)


@own_threads()
@on_best_device
def detect(
    cloud: Any,
    count: int | None = 250,
    pipeline: DetectorSource = "ukpgan",
    radius: float | str | None = None,
    device: Device = None,
    seed: int = 0,
) -> Keypoints:
    """Find a cloud's best keypoints.

    Args:
        cloud: A path, an (N, 3) array or tensor, an Open3D or trimesh object, or a `Cloud`.
        count: How many. For None, as many as a learned detector finds salient.
        pipeline: A detector or its name, or a pipeline whose detector is used.
        radius: The support radius, in the cloud's unit. By default a learned detector's own, or else picked.
        device: "cpu", "cuda" or the like. By default a GPU is used where it is faster.
        seed: For detectors that draw at random.

    Returns:
        `Keypoints`, with (K,) `indices`, (K, 3) `points` and (K,) `scores`.

    Example:
        found = desc3d.detect("source.ply", 100, "iss")
        features = desc3d.describe("source.ply", keypoints=found.indices)
    """
    detector, whole = open_detector(pipeline, device), as_cloud(cloud)
    finite = in_unit(usable(whole))
    if count is None and detector.threshold is None:
        raise InputError("This detector cannot tell how many keypoints there are. Give a count.")
    wanted = len(finite) if count is None else check_count(count)
    support = choose_radius(detector.own_radius if radius is None else radius, [finite])
    found = detector.choose(detector.rank(finite.points, wanted, support, seeded(seed)), count)
    positions = finite.points[found.rows] / unit_scaling(whole.header).diagonal()[:3]
    return Keypoints(rows_in(whole, finite, found.rows), positions, found.scores, support)


def open_detector(source: DetectorSource, device: Device = None) -> Detector:
    if isinstance(source, Detector):
        return source
    if isinstance(source, str) and any(source == entry.name for entry in registry.entries("detector")):
        component = registry.get("detector", source)
        detector: Detector = component(component.Config())
        detector.device = pick_device(device)
        return detector
    model = composed(source, device)
    # Its keypoints would be the default detector's, and pass for its own.
    if not model.gives_scores and model.plan.detector.entry.default:
        names = ", ".join(entry.name for entry in registry.entries("detector"))
        raise InputError(f"{model.name} gives no scores to detect by. Name a pipeline that does, or one of: {names}.")
    return model.detector
