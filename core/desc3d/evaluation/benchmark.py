"""Running a pipeline over the pairs of a dataset."""

import os
import time
import zlib
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from desc3d import registry
from desc3d.compute import ProcessGroup
from desc3d.datasets import Data, dataset_name, first_scenes, open_dataset
from desc3d.errors import InputError
from desc3d.evaluation.metrics import Outcome, Report, inlier_ratio, pose_counts, pose_is_right, repeatability
from desc3d.evaluation.store import Store
from desc3d.features import Features, describe_scan, match
from desc3d.features.detection import DetectorSource, open_detector
from desc3d.files import usable
from desc3d.geometry import Indices, Scan, inverse, make_pose, move, pose_error, random_rotation
from desc3d.interfaces import Detector, FeaturePair, Level, Matches, Pair, ScanFeatures, Scene
from desc3d.pipelines import Device, Pipeline, Source, build, compose, ready
from desc3d.pipelines.arguments import KEYPOINTS, check_count, checked_rows, choose_radius, seeded
from desc3d.pipelines.devices import on_best_device
from desc3d.pipelines.digests import code_digest, digest
from desc3d.progress import progress_bar
from desc3d.registration import Registration, register
from desc3d.registration.extraction import feature_pair
from desc3d.registration.registrar import Registrar
from desc3d.registration.result import as_registration
from desc3d.threads import own_threads

_FRAGMENTS_HELD = 80
# How far a scan is moved, in its own widths.
_FAR = 100


@dataclass(frozen=True)
class _Setting:
    """What all fragments of a run share."""

    pipeline: Pipeline
    detector: Detector
    store: Store
    key: str
    keypoints: int | None
    rotated: bool
    moved: bool
    keep: float
    seed: int


@own_threads()
@on_best_device
def evaluate(
    pipeline: Source,
    data: Data,
    *,
    rotated: bool = False,
    moved: bool = False,
    as_register: bool = False,
    keep: float = 1.0,
    sample: int | None = None,
    overlap: tuple[float, float] = (0.0, 1.0),
    keypoints: int | None = None,
    detector: DetectorSource | None = None,
    radius: float | str | None = None,
    inlier_distance: float = 0.1,
    poses: bool = True,
    untrained: bool = False,
    cache: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: Device = None,
    progress: bool = False,
    distributed: bool = True,
) -> Report:
    """Measure matches and poses on a dataset's pairs. `docs/evaluation.md` defines the figures and layouts.

    Args:
        pipeline: A preset, shorthand, spec, model file or `Pipeline`.
        data: A scene or a folder of scenes in the 3DMatch layout, or the name of a generated dataset.
        rotated: Rotate each scan at random.
        moved: Move each scan far from its origin.
        as_register: Run `register` on each pair, with its own radius and keypoints.
        keep: The share of the points, keypoints aside, that each scan keeps.
        sample: A seeded sample of this many pairs of each scene.
        overlap: Only pairs whose overlap is in this range.
        keypoints: In each scan. By default 5000, or a scene's own lists.
        detector: As for `describe`, and so are `radius`, `seed` and `device`.
        inlier_distance: How close the true pose must bring a match, in the scans' unit.
        poses: Whether to solve for poses too.
        untrained: Use the same stages with random weights.
        cache: The folder that keeps descriptors and outcomes, so that a later run does only what is missing.
        progress: Whether to show progress on stderr.
        distributed: Under `torchrun`, the processes share the pairs, and each returns the whole report.

    Returns:
        A report with each pair's outcome in `scenes`, and the table in `summary()`.

    Example:
        report = desc3d.evaluate("default", "simulated", sample=1, keypoints=500)
        print(report.summary()["mean"])
    """
    if as_register and (keep != 1 or not poses):
        raise InputError(
            "Evaluating as `register` runs needs whole scans and poses, so neither keep nor poses may be set."
        )
    model = build(compose(pipeline).plan, device) if untrained else ready(pipeline, device)
    model.ready = True
    chooser = model.detector if detector is None else open_detector(detector, device)
    dataset = open_dataset(data)
    scenes = first_scenes(dataset, sample)
    work = [(scene, pairs) for scene in scenes if (pairs := _choose_pairs(scene, sample, overlap, seed, as_register))]
    if not any(scene.pairs for scene in scenes):
        raise InputError(
            f"{dataset_name(dataset)} has no pairs to evaluate. They need true poses, in a gt.log. For a detector on"
            " shapes, choose the task 'rotation'."
        )
    if not work:
        raise InputError(
            f"No pair is left to evaluate at overlaps of {overlap[0]:g} to {overlap[1]:g}. An overlap is from 0 to 1."
        )

    processes, outcomes = ProcessGroup.joined(distributed), []
    own = processes.share([(scene, pair) for scene, pairs in work for pair in pairs])
    with closing(Store(Path(cache) if cache else None)) as store, progress_bar(progress and processes.is_rank_0) as bar:
        key = digest(
            model.fingerprint(),
            chooser.fingerprint(),
            model.spec.precision,
            code_digest(model, chooser),
            model.device.type,
            keep,
        )
        setting = _Setting(model, chooser, store, key, keypoints, rotated, moved, keep, seed)
        solver = model.registration_fingerprint()
        bar.console.print(f"Keeping descriptors and results in {store.folder}")
        task = bar.add_task("", total=len(own))
        for scene, _ in work:
            if not (pairs := [pair for owner, pair in own if owner is scene]):
                continue
            clouds = (usable(scene.cloud(number)) for number in scene.scans)
            support = 0.0 if as_register else choose_radius(model.spec.radius if radius is None else radius, clouds)
            fragment = lru_cache(_FRAGMENTS_HELD)(partial(_Fragment, setting, scene, support))
            for pair in pairs:
                source, target = fragment(pair.source), fragment(pair.target)
                counted = poses and pose_counts(pair)
                about = pair.source, pair.target, pair.pose, pair.information, inlier_distance, counted
                score = partial(_score, source, target, pair, inlier_distance, counted)
                if as_register:
                    score = partial(_registered, source, target, pair, radius, None if detector is None else chooser)
                outcome = store.outcome(digest(source.key, target.key, solver, radius, detector is None, *about), score)
                outcomes.append((scene.name, outcome))
                bar.update(task, advance=1, description=scene.name)
    results: dict[str, list[Outcome]] = {}
    for name, outcome in processes.gathered(outcomes):
        results.setdefault(name, []).append(outcome)
    return Report(results)


def _choose_pairs(
    scene: Scene, sample: int | None, overlap: tuple[float, float], seed: int, for_poses: bool
) -> list[Pair]:
    low, high = overlap
    pairs = [pair for pair in scene.pairs if pose_counts(pair) or not for_poses]
    if low > 0 or high < 1:
        if any(pair.overlap is None for pair in pairs):
            raise InputError(f"{scene.name} has no overlap.tsv that covers its pairs, so none can be chosen by it.")
        pairs = [pair for pair in pairs if low <= (pair.overlap or 0) <= high]
    return [pairs[index] for index in sorted(seeded(seed).permutation(len(pairs))[:sample])]


class _Fragment:
    """One scan as the benchmark shows it to the pipeline: moved by `placement`, and described when first needed."""

    def __init__(self, setting: _Setting, scene: Scene, radius: float, number: int) -> None:
        self.setting, self.radius = setting, radius
        self.cloud = usable(scene.cloud(number))
        self._seed = [setting.seed, zlib.crc32(scene.name.encode(errors="replace")), number]
        self.placement = make_pose(random_rotation(seeded(*self._seed, 1)) if setting.rotated else None)
        if setting.moved:
            self.placement[:3, 3] = seeded(*self._seed, 3).normal(0, _FAR * np.ptp(self.cloud.points, axis=0).max(), 3)
        as_published = setting.keypoints is None and type(setting.detector) is registry.default("detector").load()
        listed = scene.keypoints.get(number) if as_published else None
        self._listed = None if listed is None else self._read_rows(listed)
        self.key = digest(
            setting.key,
            self.cloud.points,
            self.cloud.normals,
            self.cloud.viewpoint,
            radius,
            self.placement,
            self._listed,
            setting.keypoints,
            self._seed,
        )

    def _read_rows(self, path: Path) -> Indices:
        try:
            return checked_rows(np.loadtxt(path, np.int64, ndmin=1, encoding="utf-8-sig"), self.cloud)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error

    @cached_property
    def rows(self) -> Indices:
        if self._listed is not None:
            return self._listed
        count = check_count(KEYPOINTS if self.setting.keypoints is None else self.setting.keypoints)
        points = move(self.cloud.points, self.placement)
        return self.setting.detector.select(points, count, self.radius, seeded(*self._seed))

    @cached_property
    def scan(self) -> Scan:
        kept = seeded(*self._seed, 2).random(len(self.cloud)) < self.setting.keep
        kept[self.rows] = True
        return self.setting.pipeline.scan(self.cloud.subset(kept).moved(self.placement), self.radius)

    @cached_property
    def tree(self) -> Any:
        return KDTree(self.cloud.points, balanced_tree=False)

    @cached_property
    def described(self) -> tuple[Features, float]:
        return self.setting.store.features(self.key, self._describe)

    def _describe(self) -> Features:
        keypoints = move(self.cloud.points[self.rows], self.placement)
        return describe_scan(self.setting.pipeline, self.scan, keypoints, self.rows)


class _WithStoredFeatures(Registrar):
    """One level, at the benchmark's keypoints."""

    def __init__(self, pipeline: Pipeline, features: FeaturePair, seed: int) -> None:
        super().__init__(pipeline, seed=seed)
        self.features, self.solver_chooses_keypoints = features, False

    def detect(self, source: Scan, target: Scan, given: Matches | None = None) -> list[None]:
        return [None]

    def describe(self, source: Scan, target: Scan, level: Level | None) -> FeaturePair:
        return self.features


def _valid(features: Features, scan: Scan) -> ScanFeatures:
    kept = features.valid
    return ScanFeatures(scan.to_local(features.keypoints[kept]), features.descriptors[kept], features.frames[kept])


def _score(source: _Fragment, target: _Fragment, pair: Pair, distance: float, counted: bool) -> Outcome:
    pipeline, (ours, our_time), (theirs, their_time) = source.setting.pipeline, source.described, target.described
    start = time.perf_counter()
    rows = match(ours, theirs, pipeline.device)
    if counted:
        start = time.perf_counter()  # the solver makes its own matches
        features = feature_pair(pipeline, _valid(ours, source.scan), _valid(theirs, target.scan))
        estimate = _WithStoredFeatures(pipeline, features, source.setting.seed).register(source.scan, target.scan)
        result = as_registration(source.scan, target.scan, estimate)
    seconds = our_time + their_time + time.perf_counter() - start
    truth = target.placement @ pair.pose @ inverse(source.placement)
    ratio = inlier_ratio(ours.keypoints[rows[:, 0]], theirs.keypoints[rows[:, 1]], truth, distance)
    moved = move(source.cloud.points[ours.indices], pair.pose)
    repeated = repeatability(moved, target.cloud.points[theirs.indices], target.tree, distance / 2)
    outcome = Outcome(pair.target, pair.source, ratio, repeatability=repeated, seconds=seconds)
    return _with_pose(outcome, result, source, target, pair) if counted else outcome


def _registered(
    source: _Fragment, target: _Fragment, pair: Pair, radius: float | str | None, detector: Detector | None
) -> Outcome:
    setting, clouds = source.setting, [each.cloud.moved(each.placement) for each in (source, target)]
    start = time.perf_counter()
    result = register(clouds[0], clouds[1], setting.pipeline, radius, None, setting.keypoints, setting.seed, detector)
    return _with_pose(
        Outcome(pair.target, pair.source, seconds=time.perf_counter() - start), result, source, target, pair
    )


def _with_pose(outcome: Outcome, result: Registration, source: _Fragment, target: _Fragment, pair: Pair) -> Outcome:
    pose, points = inverse(target.placement) @ result.transform @ source.placement, source.cloud.points
    degrees, distance = pose_error(pose, pair.pose, points.mean(0))
    right = pose_is_right(pose, pair, points)
    return replace(
        outcome, right=right, claimed=result.success, confidence=result.confidence, degrees=degrees, distance=distance
    )
