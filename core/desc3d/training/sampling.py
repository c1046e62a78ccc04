"""Batches for training. Each depends on the seed and its step alone, so a resumed run sees the same ones."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from desc3d.datasets import Data, open_datasets
from desc3d.errors import InputError
from desc3d.geometry import Patches
from desc3d.interfaces import Batch, Dataset, Needs, Scene
from desc3d.pipelines import Pipeline
from desc3d.pipelines.plan import Plan
from desc3d.threads import parallel_map, thread_count
from desc3d.training.examples import Example, make_example

# Preparing scans is slow and holding all of them is big, so batches draw on a window that slides along
# an endless list of examples. It moves on by one for every `train.draws` keypoints.
_WINDOW, _AHEAD = 48, 4
# Every tenth scene is held out for validation; of a few scenes, every tenth scan.
_HELD_OUT = 10
# Places closer than this, in support radii, count as the same and never as negatives.
_APART = 0.25
_MIN_PLACES = 32
_MIN_NEIGHBOURS = 8
_ATTEMPTS = 20


def batches(pipeline: Pipeline, data: Data | Sequence[Data] | None = None, first: int = 0) -> Iterator[Batch]:
    """The endless stream of batches that `train` would draw, on the pipeline's device, for a loop of your own.

    Args:
        pipeline: Its losses decide whether a batch holds patches, pairs or shapes, and its spec's `train` the sizes.
        data: As for `train`. By default, simulated rooms.
        first: The step to start at. A batch depends only on the spec's seed and its step.

    Returns:
        Batches for `pipeline.objective`, which gives each weighted loss by name.

    Example:
        pipeline = desc3d.compose("points+pointnet")
        losses = pipeline.objective(next(desc3d.batches(pipeline)))
    """
    return map(
        Sampler(pipeline.plan, open_datasets(data), pipeline.device, held_out=False).batch, itertools.count(first)
    )


class Sampler:
    """The batches of training or, if `held_out`, of validation. Each dataset gets an equal share."""

    def __init__(
        self, plan: Plan, datasets: Sequence[Dataset], device: torch.device, held_out: bool, rank: int = 0
    ) -> None:
        self.plan = plan
        self.datasets = datasets
        self.device = device
        self.held_out = held_out
        self.rank = 0 if held_out else rank
        self._cached = lru_cache(maxsize=2 * _WINDOW)(self._make_example)
        self._prepared = 0

    def batch(self, step: int) -> Batch:
        rng = self._rng(0, step)
        size = self.plan.spec.train.batch or 1
        if self.plan.needs == Needs.SHAPES:
            shapes = [self._example(step * size + offset) for offset in range(size)]
            return Batch([Patches(shape.scans[0], shape.positions[0]) for shape in shapes], self.device)

        count = min(self.plan.spec.train.sources, size)
        if self.held_out:
            indices = step * count + np.arange(count)
        else:
            newest = count + step * size // self.plan.spec.train.draws + min(step, _WINDOW - count)
            indices = rng.choice(np.arange(max(newest - _WINDOW, 0), newest), count, replace=False)
        examples = [self._example(int(index)) for index in indices]
        shares = [len(share) for share in np.array_split(np.arange(size), count)]
        rows = [
            rng.choice(len(example.positions[0]), share, replace=len(example.positions[0]) < share)
            for example, share in zip(examples, shares, strict=True)
        ]
        patches = [
            Patches(example.scans[side], example.positions[side][chosen])
            for side in range(len(examples[0].scans))
            for example, chosen in zip(examples, rows, strict=True)
        ]
        if self.plan.needs == Needs.PATCHES:
            return Batch(patches, self.device)
        anchors = [torch.from_numpy(own.centres) for own in patches[:count]]
        near = torch.block_diag(*(torch.cdist(own, own) < _APART for own in anchors))
        return Batch(patches, self.device, apart=~near)

    def _rng(self, stream: int, index: int) -> np.random.Generator:
        return np.random.default_rng([self.plan.spec.train.seed, int(self.held_out) + 2 * self.rank, stream, index])

    def _example(self, index: int) -> Example:
        """Examples are wanted roughly in order, so the next few are made beside a new one."""
        if index >= self._prepared and all(dataset.thread_safe for dataset in self.datasets):
            self._prepared = index + min(thread_count(), _AHEAD)
            with suppress(InputError):  # it is raised again if that example is ever wanted
                parallel_map(self._cached, range(index, self._prepared))
        return self._cached(index)

    def _make_example(self, index: int) -> Example:
        rng = self._rng(1, index)
        dataset = self.datasets[index % len(self.datasets)]
        for _ in range(_ATTEMPTS):
            scene = self._scene(dataset, rng)
            example = make_example(scene, self.plan.spec, self.plan.needs, rng)
            probes = example.positions[0][:_MIN_PLACES]
            neighbours = example.scans[0].grid.within(probes, 1.0).counts
            if len(probes) == _MIN_PLACES and np.median(neighbours) >= _MIN_NEIGHBOURS:
                return example
        raise InputError(
            f"Cannot train on {scene.name}: at radius {self.plan.spec.radius} its patches are nearly empty, or"
            " its pairs do not overlap. Give --radius in the scans' unit, or --radius auto."
        )

    def _scene(self, dataset: Dataset, rng: np.random.Generator) -> Scene:
        if len(dataset) >= _HELD_OUT:
            while _is_held_out(index := int(rng.integers(len(dataset)))) != self.held_out:
                pass
            return dataset[index]
        scene = dataset[int(rng.integers(len(dataset)))]
        held = {number for place, number in enumerate(sorted(scene.scans)) if _is_held_out(place)}
        scans = {number: scan for number, scan in scene.scans.items() if (number in held) == self.held_out}
        pairs = [pair for pair in scene.pairs if bool(held & {pair.source, pair.target}) == self.held_out]
        if self.plan.needs == Needs.PAIRS and pairs:
            return replace(scene, pairs=pairs)
        # Too few scans to hold any out: validation sees the same ones, at other places and in other poses.
        return replace(scene, scans=scans, pairs=()) if held else scene


def _is_held_out(place: int) -> bool:
    return place % _HELD_OUT == _HELD_OUT - 1
