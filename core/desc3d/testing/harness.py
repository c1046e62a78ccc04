"""A stage or loss inside a small pipeline that feeds it."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from desc3d import registry
from desc3d.interfaces import Batch, Loss, Stage
from desc3d.pipelines import Pipeline
from desc3d.pipelines.composing import plan_of
from desc3d.pipelines.plan import Plan
from desc3d.pipelines.samples import two_scans
from desc3d.testing.hybrids import allowed, runnable

_MOST_HELPERS = 2


@dataclass(frozen=True)
class Harness:
    """The component under test is the one at `place` among the pipeline's stages and losses."""

    pipeline: Pipeline
    place: int

    @property
    def stage(self) -> Stage:
        return list(self.pipeline.components())[self.place]

    @torch.no_grad()
    def fed(self, batch: Batch | None = None) -> Batch:
        """The batch, by default the sample, as it reaches the component."""
        batch = two_scans(self.pipeline.device) if batch is None else batch
        if isinstance(self.stage, Loss):
            return self.pipeline.eval().forward(batch, self.stage.reads)
        for stage in list(self.pipeline.eval().components())[: self.place]:
            stage.run(batch)
        return batch

    def run(self, fed: Batch) -> dict[str, Tensor]:
        """What the component gives. The batch stays as it was, and random draws are the same each time."""
        batch = copy(fed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            if isinstance(self.stage, Loss):
                return {"loss": self.stage(batch)}
            self.stage.run(batch)
        # A decoder's target comes from the representation.
        return {name: batch[name] for name in self.stage.wiring.writes if name != "target"}

    @torch.no_grad()
    def results(self, batch: Batch | None = None) -> dict[str, Tensor]:
        return self.run(self.fed(batch))


def plans_with(entry: registry.Entry) -> Iterator[tuple[Plan, int]]:
    """A short pipeline for each layout that the component can be given, and its place there."""
    # Another stranger's faults must not count against this one.
    trusted = entry.origin, registry.default("representation").origin
    helpers = [other.name for other in runnable(*registry.STAGE_KINDS) if other.origin in trusted and other != entry]
    shorthands = ([entry.name, *more] for count in range(_MOST_HELPERS + 1) for more in combinations(helpers, count))
    seen = set()
    for _, plan in allowed(shorthands):
        place, part = next(found for found in enumerate((*plan.stages, *plan.losses)) if found[1].entry == entry)
        assert part.wiring is not None
        layout = part.wiring.given and part.wiring.given.layout
        if layout not in seen:
            seen.add(layout)
            yield plan, place
    if not seen:
        plan_of([entry.name])  # raises, with the reason
