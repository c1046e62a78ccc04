"""Measuring a `Map` as a loop detector: each keyframe is located among those that lie well behind it on the path."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from desc3d.datasets import Data, dataset_name, first_scenes, open_dataset
from desc3d.errors import InputError
from desc3d.evaluation.instances import Figures, percent
from desc3d.files import usable
from desc3d.geometry import Indices, Mask, Points, move
from desc3d.interfaces import Scene
from desc3d.pipelines import Device, Pipeline, Source, ready
from desc3d.progress import progress_bar
from desc3d.registration import register
from desc3d.registration.maps import Map

# In typical ranges of a scan's points: how far back along the path a keyframe must be, how near one must then be for
# a revisit, and the mean error of a right pose.
_BEHIND, _REVISIT, _RIGHT = 6.0, 0.75, 0.1
_GENERATED_SCENES = 3


@dataclass(frozen=True)
class Query:
    is_revisit: bool
    is_claimed: bool
    is_right: bool
    seconds: float


def evaluate_map(
    pipeline: Source,
    data: Data,
    *,
    sample: int | None = None,
    radius: float | str | None = None,
    device: Device = None,
    progress: bool = False,
) -> dict[str, Figures]:
    """Measure how keyframes are located in a `Map` of the earlier ones. `docs/evaluation.md` defines the figures.

    Args:
        pipeline: A preset, shorthand, spec, model file or `Pipeline`.
        data: A folder of keyframes and their `poses.txt`, or the generated dataset "towns".
        sample: Locate only this many keyframes of each scene. All are still added.
        radius: As for `Map`, and so is `device`.
        progress: Whether to show progress on stderr.

    Returns:
        A row of figures for each scene, and one for "all".

    Example:
        print(desc3d.evaluate_map("default", "keyframes", sample=2)["all"])
    """
    dataset, model, done = open_dataset(data), ready(pipeline, device), {}
    with progress_bar(progress) as bar:
        for scene in first_scenes(dataset, _GENERATED_SCENES if sample is None else 1):
            if not scene.poses:
                raise InputError(
                    f"{dataset_name(dataset)} is no sequence of keyframes. It needs a poses.txt with a row each."
                )
            own = queries(model, scene, sample, radius)
            done[scene.name] = list(bar.track(own, sample or len(scene.poses), description=scene.name))
    return {name: _figures(own) for name, own in (done | {"all": sum(done.values(), [])}).items()}  # noqa: RUF017


def protocol(scene: Scene) -> tuple[Indices, Mask, float]:
    """For each keyframe, how many lie far enough behind it, and whether it revisits one; and the error allowed."""
    numbers = list(scene.poses)
    measured = (usable(scene.cloud(number)).points for number in numbers[:: len(numbers) // 20 + 1])
    typical = median(float(np.median(np.linalg.norm(points, axis=1))) for points in measured)
    positions = np.array([pose[:3, 3] for pose in scene.poses.values()])
    path = np.append(0, np.linalg.norm(np.diff(positions, axis=0), axis=1).cumsum())
    behind = np.searchsorted(path, path - _BEHIND * typical)
    gaps = [
        np.linalg.norm(positions[:n] - own, axis=1).min(initial=np.inf)
        for n, own in zip(behind, positions, strict=True)
    ]
    return behind, np.array(gaps) < _REVISIT * typical, _RIGHT * typical


def mean_error(points: Points, pose: Points, truth: Points) -> float:
    return float(np.linalg.norm(move(points, pose) - move(points, truth), axis=1).mean())


def queries(pipeline: Pipeline, scene: Scene, sample: int | None, radius: float | str | None) -> Iterator[Query]:
    numbers, (behind, revisits, allowed) = list(scene.poses), protocol(scene)
    area = Map(pipeline=pipeline, radius=radius)
    for row in np.unique(np.linspace(len(numbers) - 1, 0, sample or len(numbers)).round().astype(int)):
        for number in numbers[len(area) : behind[row]]:
            area.add(scene.cloud(number), scene.poses[number])
        cloud, started = scene.cloud(numbers[row]), time.perf_counter()
        result = register(cloud, area, pipeline)
        seconds = time.perf_counter() - started
        is_right = mean_error(usable(cloud).points, result.transform, scene.poses[numbers[row]]) < allowed
        yield Query(bool(revisits[row]), result.success, is_right, seconds)


def _figures(done: Sequence[Query]) -> Figures:
    revisits, claims = [own for own in done if own.is_revisit], [own for own in done if own.is_claimed]
    refusals = [own.seconds for own in done if not own.is_claimed]
    return {
        "queries": len(done),
        "revisits": len(revisits),
        "recall": percent(sum(own.is_claimed and own.is_right for own in revisits), len(revisits)),
        "claims": len(claims),
        "false claims": sum(not own.is_right for own in claims),
        "s a claim": median(own.seconds for own in claims) if claims else None,
        "s a refusal": median(refusals) if refusals else None,
    }
