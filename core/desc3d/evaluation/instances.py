"""Measuring `find`: each model is looked for in each scene, whether it is there or not."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from desc3d.datasets import Data, dataset_name, first_scenes, open_dataset
from desc3d.errors import InputError
from desc3d.files import usable
from desc3d.geometry import Cloud, Points, move, surface_errors
from desc3d.geometry.oriented import diameter
from desc3d.interfaces import Pair
from desc3d.pipelines import Device, Source, composed
from desc3d.progress import progress_bar
from desc3d.registration.instances import find

Figures = dict[str, float | None]

# In diameters, the mean error of a right pose: from each point's true place, and from the nearest true point.
_ADD, _ADD_S = 0.1, 0.05
_MOST_POINTS = 20_000


@dataclass(frozen=True)
class Search:
    """One model in one scene: its true `instances`, its `claims`, and how many of those are each a different one."""

    scene: str
    model: str
    instances: int
    claims: int
    right: int
    seconds: float


def evaluate_find(
    pipeline: Source, data: Data, *, sample: int | None = None, device: Device = None, progress: bool = False
) -> dict[str, Figures]:
    """Measure `find` on scenes whose instances are known. `docs/evaluation.md` defines the figures and the layout.

    Args:
        pipeline: A preset, shorthand, spec, model file or `Pipeline`.
        data: A folder of `models/`, `scenes/` and `truth.tsv`, or the generated dataset "clutter".
        sample: Use only this many scenes.
        device: As for `find`.
        progress: Whether to show progress on stderr.

    Returns:
        A row of figures for each scene, and one for "all".

    Example:
        print(desc3d.evaluate_find("default", "clutter", sample=1)["all"])
    """
    done = searches(pipeline, data, sample, device, progress)
    scenes = {each.scene: [own for own in done if own.scene == each.scene] for each in done}
    return {name: _figures(own) for name, own in (scenes | {"all": done}).items()}


def searches(pipeline: Source, data: Data, sample: int | None, device: Device, progress: bool) -> list[Search]:
    dataset, model, done = open_dataset(data), composed(pipeline, device), []
    if not dataset[0].models:
        raise InputError(f"{dataset_name(dataset)} has no models to find. They need models/, scenes/ and truth.tsv.")
    with progress_bar(progress) as bar:
        for scene in bar.track(first_scenes(dataset, sample)[:sample], description="finding"):
            place = min(scene.scans.keys() - scene.models)
            frame = scene.cloud(place)
            for number in scene.models:
                wanted, started = scene.cloud(number), time.perf_counter()
                poses = [each.transform for each in find(wanted, frame, model)]
                seconds = time.perf_counter() - started
                truths = [pair for pair in scene.pairs if (pair.source, pair.target) == (number, place)]
                right = count_right(wanted, poses, truths)
                done.append(Search(scene.name, wanted.name, len(truths), len(poses), right, seconds))
    return done


def count_right(model: Cloud, poses: Sequence[Points], truths: Sequence[Pair]) -> int:
    """Each pose in turn takes a true instance that it is right for, and that is not taken."""
    points = usable(model).points
    points, left = points[:: len(points) // _MOST_POINTS + 1], list(truths)
    width = diameter(points)

    def is_right(pose: Points, truth: Pair) -> bool:
        if np.linalg.norm(move(points, pose) - move(points, truth.pose), axis=1).mean() < _ADD * width:
            return True
        return truth.symmetric and bool(surface_errors(points, pose[None], truth.pose[None])[0, 0] < _ADD_S * width)

    for pose in poses:
        if found := next((truth for truth in left if is_right(pose, truth)), None):
            left.remove(found)
    return len(truths) - len(left)


def percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None


def _figures(done: Sequence[Search]) -> Figures:
    instances, claims, right = (sum(getattr(own, name) for own in done) for name in ("instances", "claims", "right"))
    return {
        "instances": instances,
        "found": percent(right, instances),
        "claims": claims,
        "claims right": percent(right, claims),
        "s a search": median(own.seconds for own in done),
    }
