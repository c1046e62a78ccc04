"""Poses for unlabelled scans, from the model that is about to be tuned on them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from rich.progress import Progress

from desc3d.interfaces import Dataset, Pair, Scene
from desc3d.pipelines import Pipeline
from desc3d.registration import register

_SURE = 0.95
# Scans that are this far apart in their order are tried, up to this many pairs in all.
_GAPS, _MOST_TRIES = (1, 2, 4, 8), 150


class Paired(Dataset):
    """Another dataset's scenes. Those with no poses get the ones that the model is sure of, if most scans have one."""

    def __init__(self, dataset: Dataset, model: Pipeline, bar: Progress) -> None:
        super().__init__(dataset.config, dataset.path)
        self.thread_safe = dataset.thread_safe
        self.scenes = [dataset[index] for index in range(len(dataset))]
        for index, scene in enumerate(self.scenes):
            if not scene.pairs and len(scene.scans) > 1:
                self.scenes[index] = _with_pairs(scene, model, bar)

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, index: int) -> Scene:
        return self.scenes[index]


def _with_pairs(scene: Scene, model: Pipeline, bar: Progress) -> Scene:
    tries, pairs = list(_tries(sorted(scene.scans))), []
    for target, source in bar.track(tries, description="aligning the scans"):
        result = register(scene.cloud(source), scene.cloud(target), model)
        if result.confidence >= _SURE:
            pairs.append(Pair(target, source, result.transform))
    aligned = {number for pair in pairs for number in (pair.target, pair.source)}
    if 2 * len(aligned) < len({number for both in tries for number in both}):
        bar.console.print("Few of the scans overlap, so each is paired with itself.")
        return scene
    bar.console.print(f"Aligned {len(pairs)} pairs of the scans, to learn from.")
    return replace(scene, pairs=pairs)


def _tries(numbers: list[int]) -> Iterator[tuple[int, int]]:
    """Spread over all the scans."""
    every = [both for gap in _GAPS for both in zip(numbers, numbers[gap:], strict=False)]
    return islice(every, 0, None, len(every) // _MOST_TRIES + 1)
