"""UKPGAN's measures of a detector on whole shapes. `docs/evaluation.md` defines them."""

import os
import secrets
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from desc3d.compute import ProcessGroup
from desc3d.datasets import Data, first_scenes, open_dataset
from desc3d.errors import InputError, nearest_names
from desc3d.evaluation.store import Store
from desc3d.features.detection import DetectorSource, open_detector
from desc3d.files import usable
from desc3d.geometry import Cloud, Indices, Points, random_rotation, suppress
from desc3d.interfaces import Detector, Ranking, Scene
from desc3d.pipelines import Device
from desc3d.pipelines.arguments import checked_rows, choose_radius, seeded
from desc3d.pipelines.devices import on_best_device
from desc3d.pipelines.digests import code_digest, digest
from desc3d.progress import progress_bar
from desc3d.threads import own_threads

Table = dict[str, dict[str, float]]

# In the shapes' unit, in which their diagonal is 1: the keypoints' spacing, and the furthest that counts as a hit.
_NEAR = 0.1
_THRESHOLDS = np.linspace(0, _NEAR, 11)
_NEIGHBOURS = 20
_COUNTS = (4, 8, 16, 32, 64, 128, 256, 512)
_PRIOR_SHARE = 1 / 6


@dataclass(frozen=True)
class _Trial:
    detector: Detector
    radius: float | str | None
    rng: np.random.Generator

    def rank(self, cloud: Cloud, count: int) -> tuple[Ranking, float]:
        """The candidates and the support radius. The detector sees the rows shuffled, so that it cannot use them."""
        order, radius = self.rng.permutation(len(cloud)), choose_radius(self.radius, [cloud])
        ranking = self.detector.rank(cloud.points[order], count, radius, self.rng)
        return Ranking(order[ranking.rows], ranking.positions, ranking.scores), radius

    def selections(self, ranking: Ranking, equal: int) -> dict[str, Indices]:
        """The rows above the detector's threshold, if it has one, and the best `equal`."""
        threshold = self.detector.threshold
        own = {} if threshold is None else {"own count": ranking.rows[ranking.scores > threshold]}
        return own | {"equal count": ranking.rows[:equal]}


@own_threads()
@on_best_device
def evaluate_keypoints(
    detector: DetectorSource,
    data: Data,
    task: str = "labels",
    *,
    sample: int | None = None,
    radius: float | str | None = None,
    seed: int = 0,
    device: Device = None,
    progress: bool = False,
    cache: str | os.PathLike[str] | None = None,
    distributed: bool = True,
) -> Table:
    """Measure a detector on shapes. `docs/evaluation.md` defines the tasks and layouts.

    Args:
        detector: A detector or its name, or a pipeline that gives scores.
        data: KeypointNet's folder, an `.npz` of shapes, or the name of a generated dataset.
        task: "labels", "rotation" or "consistency".
        sample: As for `evaluate`, and so are `radius`, `seed`, `device`, `progress`, `cache` and `distributed`.

    Returns:
        A table of figures, as a dict of rows, each a dict of columns.

    Example:
        print(desc3d.evaluate_keypoints("iss", "shapes", "rotation", sample=2))
    """
    if task not in _TASKS:
        raise InputError(f"Unknown task '{task}'. {nearest_names(task, _TASKS)}")
    chosen, dataset = open_detector(detector, device), open_dataset(data)
    scenes, (measure, tabulate) = first_scenes(dataset, sample), _TASKS[task]
    if dataset.generated:
        scenes = [Scene("generated", dict(enumerate(scene.cloud(0) for scene in scenes)))]
    radius, processes = chosen.own_radius if radius is None else radius, ProcessGroup.joined(distributed)
    # A detector that is given as an object may have changed in ways that its fingerprint does not show.
    own = secrets.token_hex() if chosen is detector else code_digest(chosen.host, chosen)
    key, table = (
        digest(own, chosen.fingerprint(), chosen.host and chosen.host.spec.precision, chosen.place, task, radius),
        Table(),
    )
    with closing(Store(Path(cache) if cache else None)) as store, progress_bar(progress and processes.is_rank_0) as bar:
        for scene in scenes:
            numbers, results = list(scene.scans)[:sample], []
            for number in bar.track(processes.share(numbers), description=scene.name):
                cloud, labels = usable(scene.cloud(number)), scene.labels.get(number)
                work = partial(measure, _Trial(chosen, radius, seeded(seed, number)), cloud, labels)
                results.append(store.kept(digest(key, cloud.points, cloud.dropped, labels, seed, number), work))
            rows = tabulate(scene, dict(zip(numbers, processes.gathered(results), strict=True)))
            table |= {f"{scene.name}{row}": cells for row, cells in rows.items()}
    return table


def _against_labels(trial: _Trial, cloud: Cloud, labels: Indices | None) -> dict[str, list[Any]]:
    """For each selection: its size, its hits and its union."""
    if labels is None:
        raise InputError(f"{cloud.name} has no labelled keypoints. Such shapes can be tried with the task 'rotation'.")
    if cloud.dropped:
        raise InputError(f"{cloud.name} has points that are not finite, so its labels' rows would be wrong.")
    ranking, radius = trial.rank(cloud, len(cloud))
    distances = geodesics(cloud.points, checked_rows(labels, cloud))
    selections = trial.selections(ranking[suppress(ranking.positions, _NEAR / radius)], len(labels))
    return {name: [len(rows), *hits_and_union(distances[:, rows])] for name, rows in selections.items()}


def _iou(scene: Scene, results: dict[int, Any]) -> Table:
    table: Table = {}
    for name in next(iter(results.values())):
        counts, hits, unions = (
            np.sum(column, 0) for column in zip(*(own[name] for own in results.values()), strict=True)
        )
        curve = zip(_THRESHOLDS, 100 * hits / np.maximum(unions, 1), strict=True)
        table[f", {name}"] = {"keypoints": counts / len(results)} | {f"{t:.2f}": float(iou) for t, iou in curve}
    return table


def geodesics(points: Points, sources: Indices) -> Points:
    """(S, N) shortest paths in the undirected graph of nearest neighbours."""
    size = min(_NEIGHBOURS + 1, len(points))
    lengths, nearest = KDTree(points).query(points, size)
    graph = csr_array((lengths.ravel(), nearest.ravel(), size * np.arange(len(points) + 1)), (len(points),) * 2)
    return np.asarray(dijkstra(graph, directed=False, indices=sources, limit=2 * _NEAR))


def hits_and_union(distances: Points) -> tuple[Indices, Indices]:
    """At each threshold: the labels found, and all labels plus the false detections. From (labels, detections)."""
    near = distances <= _THRESHOLDS[:, None, None]
    return near.any(2).sum(1), len(distances) + (~near.any(1)).sum(1)


def _under_rotation(trial: _Trial, cloud: Cloud, labels: Indices | None) -> list[float]:
    """For each count, the share that repeats."""
    rotated = Cloud(cloud.points @ random_rotation(trial.rng).T, cloud.name)
    rankings, shares = [trial.rank(own, max(_COUNTS))[0] for own in (cloud, rotated)], []
    for count in _COUNTS:
        before, after = (cloud.points[trial.detector.choose(ranking, count).rows] for ranking in rankings)
        shares.append(float(np.mean(KDTree(after).query(before)[0] <= _NEAR)))
    return shares


def _repeated(scene: Scene, results: dict[int, Any]) -> Table:
    means = 100 * np.mean(list(results.values()), 0)
    return {"": {str(count): float(share) for count, share in zip(_COUNTS, means, strict=True)}}


def _selected(trial: _Trial, cloud: Cloud, labels: Indices | None) -> dict[str, Indices]:
    ranking, _ = trial.rank(cloud, len(cloud))
    return trial.selections(ranking, max(round(_PRIOR_SHARE * len(ranking)), 1))


def _across_poses(scene: Scene, results: dict[int, Any]) -> Table:
    clouds, selections = [usable(scene.cloud(number)) for number in results], list(results.values())
    if len(clouds) < 2 or len(set(map(len, clouds))) > 1:
        raise InputError(f"{scene.name} must hold two or more shapes in which row i is the same place.")
    table: Table = {}
    for name in selections[0]:
        rows = [np.array(selection[name], np.int64) for selection in selections]
        shared = sum(len(np.intersect1d(*two)) for two in pairwise(rows))
        either = sum(len(np.union1d(*two)) for two in pairwise(rows))
        pairs = zip(clouds[1:], pairwise(rows), strict=True)
        gaps = np.concatenate([KDTree(own.points[new]).query(own.points[old])[0] for own, (old, new) in pairs])
        gaps = gaps[np.isfinite(gaps)]
        table[f", {name}"] = {
            "selected": 100 * sum(map(len, rows)) / sum(map(len, clouds)),
            "IoU": 100 * shared / max(either, 1),
            "distance x 1000": 1000 * float(gaps.sum()) / max(len(gaps), 1),
        }
    return table


# What is measured on each shape, and how a scene's results become rows.
_TASKS: dict[str, tuple[Callable[[_Trial, Cloud, Indices | None], Any], Callable[[Scene, dict[int, Any]], Table]]] = {
    "labels": (_against_labels, _iou),
    "rotation": (_under_rotation, _repeated),
    "consistency": (_selected, _across_poses),
}
