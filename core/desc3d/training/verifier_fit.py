"""Fitting a learned verifier, on whole pairs as `register` meets them."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from rich.progress import Progress
from scipy.spatial import KDTree

from desc3d.compute import ProcessGroup
from desc3d.geometry import Cloud, Points, Refinement, inverse, make_pose, pick_radius, random_rotation
from desc3d.interfaces import Dataset, LearnedVerifier, Problem, Verification, Verifier
from desc3d.pipelines import Pipeline
from desc3d.progress import map_with_progress
from desc3d.registration.pairwise import downsample
from desc3d.registration.registrar import Registrar
from desc3d.training.examples import clouds_of, cropped, two_views

# The shares of cases that are cut down to a small overlap, and whose scans are unrelated.
_NARROWED, _UNRELATED = 0.65, 0.15
_OVERLAPS, _LEAST_KEPT, _CUTS = (0.08, 0.35), 0.4, 12
# The share of scans with a side cut off anywhere, after which their free space is no longer all free.
_CROPPED = 0.05
# The share of scans that drift, as fused ones do, and the most that they do so, in radii.
_WARPED, _DRIFT = 0.3, 0.06
# The share of cases with only a few hundred points.
_SPARSE, _FEWEST_POINTS = 0.08, 300
_STRANGERS = 3
_lock = threading.Lock()


class _Sampling(Registrar):
    """Runs the levels as `register` will, and keeps a training sample of each."""

    def __init__(self, pipeline: Pipeline, truth: Points | None, seed: int) -> None:
        super().__init__(pipeline, seed=seed)
        self.truth, self.samples = truth, list[Any]()

    def can_use(self, verifier: Verifier) -> bool:
        return True

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        assert isinstance(self.verifier, LearnedVerifier)
        sample, stand_in = self.verifier.sample(problem, candidates, self.truth)
        self.samples.append(sample)
        return stand_in


def fit_verifier(
    pipeline: Pipeline, datasets: Sequence[Dataset], count: int, bar: Progress, processes: ProcessGroup
) -> None:
    verifier, seed = pipeline.verifier, pipeline.spec.train.seed
    assert isinstance(verifier, LearnedVerifier)
    # The poses of real scans are often off by more than a verifier must tell apart.
    datasets = [dataset for dataset in datasets if dataset.generated] or datasets

    def samples_of(index: int) -> list[Any]:
        rng = np.random.default_rng([seed, 2, index])
        dataset = datasets[index % len(datasets)]
        with nullcontext() if dataset.thread_safe else _lock:
            one, other, truth = make_case(dataset, rng)
        source, target = downsample(pipeline, one, other)
        truth = None if truth is None else source.pose_between_scans(target, truth)
        registrar = _Sampling(pipeline, truth, int(rng.integers(2**62)))
        registrar.register(source, target)
        return registrar.samples

    pipeline.eval()
    pairs = processes.gathered(
        map_with_progress(samples_of, processes.share(range(count)), bar, "fitting the verifier")
    )
    if processes.is_rank_0:
        verifier.fit([sample for samples in pairs for sample in samples], seed)


def make_case(dataset: Dataset, rng: np.random.Generator) -> tuple[Cloud, Cloud, Points | None]:
    """A source, a target, and the pose between them, or None if they are of different scenes."""
    index, *others = rng.integers(len(dataset), size=1 + _STRANGERS)
    scene = dataset[int(index)]
    clouds, pose = clouds_of(scene, True, rng)
    if len(clouds) == 1:
        clouds = two_views(clouds[0], pick_radius(clouds), rng)
    others = [other for other in others if other != index]
    unrelated = bool(others) and rng.random() < _UNRELATED
    if unrelated:  # the one most alike in size, and then brought to that size, or telling them apart would be easy
        strangers = [clouds_of(dataset[int(other)], False, rng)[0][0] for other in others]
        factors = np.array([pick_radius(clouds[1:]) / pick_radius([stranger]) for stranger in strangers])
        likest = int(abs(np.log(factors)).argmin())
        clouds[1] = strangers[likest].moved(make_pose(np.eye(3) * factors[likest]))
    elif rng.random() < _NARROWED:
        wanted = rng.uniform(*_OVERLAPS)
        clouds[0] = _narrowed(clouds[0], clouds[1].moved(inverse(pose)), 1.5 * wanted, rng)
        clouds[1] = _narrowed(clouds[1], clouds[0].moved(pose), wanted, rng)
    rotations, sparse = [], rng.random() < _SPARSE
    for side, cloud in enumerate(clouds):
        if rng.random() < _CROPPED and len(part := cropped(cloud, rng)) >= _FEWEST_POINTS:
            cloud = part
        if sparse:
            cloud = cloud.subset(rng.permutation(len(cloud))[: rng.integers(_FEWEST_POINTS // 2, 4 * _FEWEST_POINTS)])
        if rng.random() < _WARPED:
            cloud = _warped(cloud, rng)
        rotations.append(make_pose(random_rotation(rng)))
        clouds[side] = replace(cloud, normals=None, viewpoint=None).moved(rotations[-1])
    return clouds[0], clouds[1], None if unrelated else rotations[1] @ pose @ inverse(rotations[0])


def _narrowed(cloud: Cloud, other: Cloud, overlap: float, rng: np.random.Generator) -> Cloud:
    """Of a few narrower fields of view, the one in which the share that lies on the other scan is nearest `overlap`."""
    rays = cloud.points - (0 if cloud.viewpoint is None else cloud.viewpoint)
    probes = rng.integers(len(cloud), size=1000)
    shared = KDTree(other.points[::3], balanced_tree=False).query(cloud.points[probes])[0] < 0.15 * pick_radius([cloud])
    sides = rays @ rng.normal(size=(3, _CUTS)) / (np.linalg.norm(rays, axis=1, keepdims=True) + 1e-30)
    kept = sides <= [np.quantile(side, rng.uniform(_LEAST_KEPT, 1)) for side in sides[probes].T]
    best = kept[:, np.abs(shared @ kept[probes].astype(float) / kept[probes].sum(0) - overlap).argmin()]
    return cloud.subset(best) if shared.mean() > overlap and best.sum() >= _FEWEST_POINTS else cloud


def _warped(cloud: Cloud, rng: np.random.Generator) -> Cloud:
    radius = pick_radius([cloud])
    waves = np.sin(cloud.points @ rng.normal(0, 0.6 / radius, (3, 6)) + rng.uniform(0, 2 * np.pi, 6))
    return replace(cloud, points=cloud.points + waves @ rng.normal(0, rng.uniform(0, _DRIFT) * radius / 2, (6, 3)))
