"""Fitting a learned verifier, on whole pairs as `register` meets them."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress

from desc3d import registry
from desc3d.datasets import dataset_name
from desc3d.errors import InputError
from desc3d.geometry import Points, Refinement
from desc3d.interfaces import Dataset, LearnedVerifier, Problem, TrainingSample, Verification, Verifier
from desc3d.pipelines import Pipeline
from desc3d.pipelines.modelfile import read_tensors, write_tensors
from desc3d.registration.downsampling import downsample
from desc3d.registration.registrar import Registrar
from desc3d.threads import parallel_map
from desc3d.training.checkpoint import Run
from desc3d.training.verifier_cases import make_case

# The samples of this many pairs are stored together, so an interruption loses about a minute.
_PAIRS_A_FILE = 40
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
    kinds = [registry.get("dataset", name) for name in pipeline.spec.train.verifier_data]
    if not all(kind.generated for kind in kinds):
        raise InputError("train.verifier_data takes only the names of generated datasets.")
    # The poses of real scans are often off by more than a verifier must tell apart.
    return [kind(kind.Config()) for kind in kinds] or [each for each in training if each.generated] or list(training)


def fit_verifier(pipeline: Pipeline, datasets: Sequence[Dataset], count: int, run: Run, bar: Progress) -> None:
    """On `count` pairs. Their samples are kept in the run's folder, from which a repeated call takes them."""
    assert isinstance(pipeline.verifier, LearnedVerifier)
    identity, samples = run.identity | {"weights": pipeline.eval().fingerprint()}, []
    firsts = run.processes.share(range(0, count, _PAIRS_A_FILE))
    bar.console.print(f"Fitting the verifier on {count} pairs.")
    for first in bar.track(firsts, description="fitting the verifier"):
        path, indices = run.verifier_samples(first), range(first, min(first + _PAIRS_A_FILE, count))
        if (own := _stored(path, identity)) is None:
            own = [each for pair in parallel_map(partial(_samples_of, pipeline, datasets), indices) for each in pair]
            tensors = {f"{n}/{name}": torch.tensor(array) for n, each in enumerate(own) for name, array in each.items()}
            write_tensors(path, tensors, {"identity": identity, "count": len(own)}, replace=True)
        samples += own
    samples = run.processes.gathered(samples)
    if run.processes.is_rank_0:
        pipeline.verifier.fit(samples, pipeline.spec.train.seed)
        pipeline.provenance["verifier"] = {"data": [dataset_name(each) for each in datasets], "pairs": count}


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
