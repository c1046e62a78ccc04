"""Fitting a learned verifier, on whole pairs as `register` meets them."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from rich.progress import Progress

from desc3d import registry
from desc3d.datasets import dataset_name
from desc3d.errors import InputError
from desc3d.files import usable
from desc3d.geometry import Points, Refinement
from desc3d.interfaces import Dataset, LearnedVerifier, Problem, TrainingSample, Verification, Verifier
from desc3d.pipelines import Pipeline
from desc3d.pipelines.modelfile import read_tensors, write_tensors
from desc3d.registration.downsampling import downsample
from desc3d.registration.instances.preparation import Prepared, shared_radius
from desc3d.registration.instances.voting import voted_poses
from desc3d.registration.registrar import Registrar
from desc3d.threads import parallel_map
from desc3d.training.checkpoint import Run
from desc3d.training.verifier_cases import make_case

# The samples of this many cases are stored together, so an interruption loses about a minute.
_CASES_A_FILE = 40
# For each pair, so many scenes of objects, which give many more samples.
_SCENES_A_PAIR = 0.2
_lock = threading.Lock()


class _Sampling(Registrar):
    """Runs the levels as `register` will, and keeps a training sample of each."""

    def __init__(self, pipeline: Pipeline, truths: Points, seed: int) -> None:
        super().__init__(pipeline, seed=seed)
        self.truths, self.samples = truths, list[TrainingSample]()

    def can_use(self, verifier: Verifier) -> bool:
        return True

    def verify(self, problem: Problem, candidates: Refinement) -> Verification:
        assert isinstance(self.verifier, LearnedVerifier)
        sample, stand_in = self.verifier.sample(problem, candidates, self.truths)
        self.samples.append(sample)
        return stand_in


def verifier_datasets(pipeline: Pipeline, training: Sequence[Dataset]) -> list[Dataset]:
    """Those that the spec names, or else the training's own."""
    if pipeline.spec.train.instance_data:
        _generated(pipeline.spec.train.instance_data)
    named = [_generated(name) for name in pipeline.spec.train.verifier_data]
    # The poses of real scans are often off by more than a verifier must tell apart.
    return named or [each for each in training if each.generated] or list(training)


def _generated(name: str) -> Dataset:
    kind = registry.get("dataset", name)
    if not kind.generated:
        raise InputError("train.verifier_data and train.instance_data take only the names of generated datasets.")
    return cast(Dataset, kind(kind.Config()))


def fit_verifier(pipeline: Pipeline, datasets: Sequence[Dataset], count: int, run: Run, bar: Progress) -> None:
    """On `count` pairs. Their samples are kept in the run's folder, from which a repeated call takes them."""
    assert isinstance(pipeline.verifier, LearnedVerifier)
    samples = _collected(pipeline, partial(_samples_of, pipeline, datasets), "pairs", count, run, bar)
    if run.processes.is_rank_0:
        pipeline.verifier.fit(samples, pipeline.spec.train.seed)
        pipeline.provenance["verifier"] = {"data": [dataset_name(each) for each in datasets], "pairs": count}
    # Its network for instances reads no descriptors, so one that is fitted stays.
    if (name := pipeline.spec.train.instance_data) and not pipeline.verifier.verifies_instances:
        fit_for_instances(pipeline, name, round(_SCENES_A_PAIR * count), run, bar)


def fit_for_instances(pipeline: Pipeline, name: str, count: int, run: Run, bar: Progress) -> None:
    """On `count` scenes of a generated dataset."""
    assert isinstance(pipeline.verifier, LearnedVerifier)
    samples = _collected(pipeline, partial(_instance_samples, pipeline, _generated(name)), "scenes", count, run, bar)
    if run.processes.is_rank_0:
        pipeline.verifier.fit_instances(samples, pipeline.spec.train.seed)
        pipeline.provenance["instances"] = {"data": [name], "scenes": count}


def _collected(
    pipeline: Pipeline, make: Callable[[int], list[TrainingSample]], kind: str, count: int, run: Run, bar: Progress
) -> list[TrainingSample]:
    identity, samples = run.identity | {"weights": pipeline.eval().fingerprint()}, []
    bar.console.print(f"Fitting the verifier on {count} {kind}.")
    for first in bar.track(run.processes.share(range(0, count, _CASES_A_FILE)), description="fitting the verifier"):
        path, indices = run.verifier_samples(kind, first), range(first, min(first + _CASES_A_FILE, count))
        if (own := _stored(path, identity)) is None:
            own = [each for case in parallel_map(make, indices) for each in case]
            tensors = {f"{n}/{name}": torch.tensor(array) for n, each in enumerate(own) for name, array in each.items()}
            write_tensors(path, tensors, {"identity": identity, "count": len(own)}, replace=True)
        samples += own
    return run.processes.gathered(samples)


def _instance_samples(pipeline: Pipeline, dataset: Dataset, index: int) -> list[TrainingSample]:
    """One for each model of a scene, as `find` will meet them."""
    assert isinstance(pipeline.verifier, LearnedVerifier)
    with nullcontext() if dataset.thread_safe else _lock:
        case = dataset[index % len(dataset)]
    samples, number = [], min(case.scans.keys() - case.models)
    scene = Prepared(usable(case.cloud(number)))
    for own in case.models:
        model = Prepared(usable(case.cloud(own)))
        with suppress(InputError):  # a scene may show too little
            radius = shared_radius(model, scene)
            scans = model.scan(pipeline, radius), scene.scan(pipeline, radius, scene.viewpoints[0])
            poses = [pair.pose for pair in case.pairs if (pair.source, pair.target) == (own, number)]
            truths = np.array([scans[0].pose_between_scans(scans[1], pose) for pose in poses]).reshape(-1, 4, 4)
            samples.append(pipeline.verifier.sample_instances(*scans, voted_poses(*scans), truths))
    return samples


def _samples_of(pipeline: Pipeline, datasets: Sequence[Dataset], index: int) -> list[TrainingSample]:
    rng, dataset = np.random.default_rng([pipeline.spec.train.seed, 2, index]), datasets[index % len(datasets)]
    with nullcontext() if dataset.thread_safe else _lock:
        one, other, truths = make_case(dataset, rng)
    source, target = downsample(pipeline, one, other)
    truths = np.array([source.pose_between_scans(target, truth) for truth in truths]).reshape(-1, 4, 4)
    registrar = _Sampling(pipeline, truths, int(rng.integers(2**62)))
    list(registrar.search(source, target))
    return registrar.samples


def _stored(path: Path, identity: object) -> list[TrainingSample] | None:
    with suppress(InputError, OSError):
        tensors, header = read_tensors(path)
        if header["identity"] == identity:
            samples: list[TrainingSample] = [{} for _ in range(header["count"])]
            for key, tensor in tensors.items():
                number, _, name = key.partition("/")
                samples[int(number)][name] = tensor.numpy()
            return samples
    return None
