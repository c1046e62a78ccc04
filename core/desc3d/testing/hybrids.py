"""The pipelines that the installed components make up, found from their declarations alone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations as subsets
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from desc3d import registry
from desc3d.errors import MismatchError
from desc3d.features import describe
from desc3d.pipelines import Pipeline, build, compose
from desc3d.pipelines.composing import plan_of
from desc3d.pipelines.plan import Part, Plan, resolve
from desc3d.pipelines.samples import landscape
from desc3d.pipelines.spec import Training, Use
from desc3d.testing.assertions import require, require_gradients
from desc3d.testing.samples import Landscapes
from desc3d.training.optimiser import Optimiser
from desc3d.training.sampling import Sampler

_TRAINING = Training(steps=1, batch=4, sources=1, points=32)


def runnable(*kinds: str) -> list[registry.Entry]:
    return [entry for entry, component in registry.loadable(*kinds) if not component.absent()]


def allowed(shorthands: Iterable[Sequence[str]]) -> Iterator[tuple[Sequence[str], Plan]]:
    """Those lists of names that fit together, with their plans. Any error but a reasoned refusal is raised."""
    for names in shorthands:
        with suppress(MismatchError):
            yield names, plan_of(names)


def combinations() -> Iterator[Plan]:
    """Every allowed choice of one component of each kind, where pooler, head and decoder may be left out.

    Also every allowed choice of any two, with the rest filled in.
    """

    def choices(*kinds: str) -> Iterator[list[str]]:
        optional = ("pooler", "head", "decoder")
        columns = [[entry.name for entry in runnable(kind)] + [""] * (kind in optional) for kind in kinds]
        return ([name for name in row if name] for row in product(*columns))

    ends = list(choices("decoder", "loss"))
    # No decoder or loss mends stages that do not fit, so those are not tried with each.
    for start, _ in allowed(choices("representation", "encoder", "pooler", "head", "orienter")):
        yield from (plan for _, plan in allowed([*start, *end] for end in ends))
    names = [entry.name for entry in runnable(*registry.STAGE_KINDS, "loss")]
    yield from (plan for _, plan in allowed(subsets(names, 2)))


def covering(plans: Iterable[Plan]) -> list[Plan]:
    """A few of the plans, in which every two components meet that meet in any."""
    bits: dict[tuple[str, str], int] = {}
    candidates: dict[int, Plan] = {}
    for plan in plans:
        pairs = subsets(sorted({part.name for part in (*plan.stages, *plan.losses)}), 2)
        candidates.setdefault(sum(bits.setdefault(pair, 1 << len(bits)) for pair in pairs), plan)
    chosen, left = [], (1 << len(bits)) - 1
    while left:
        best = max(candidates, key=lambda pairs: (pairs & left).bit_count())
        chosen.append(candidates[best])
        left &= ~best
    return chosen


def tiny(plan: Plan) -> Pipeline:
    """The plan's pipeline, at the `tiny` size that each component declares and at a radius of 1."""

    def shrunk(part: Part) -> Use:
        return Use.of(part.name, part.use.parameters | dict(part.component.tiny))

    changes = {
        "stages": [shrunk(part) for part in plan.stages],
        "losses": {part.name: shrunk(part).parameters for part in plan.losses},
        "radius": 1.0,
        "train": _TRAINING,
    }
    return build(resolve(plan.spec.model_copy(update=changes), f"{plan.name}, at its tiny size", fill=False), None)


def reopened(pipeline: Pipeline) -> Pipeline:
    """The pipeline as it comes back from a model file."""
    pipeline.ready = True
    with TemporaryDirectory() as folder:
        pipeline.save(Path(folder) / "model.safetensors")
        return compose(Path(folder) / "model.safetensors")


def exercise(plan: Plan) -> None:
    """At its tiny size: take a training step that gives each parameter a gradient, save, load and describe."""
    pipeline = tiny(plan)
    batch = Sampler(pipeline.plan, [Landscapes(Landscapes.Config())], pipeline.device, held_out=False).batch(0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        loss = torch.stack(list(pipeline.objective(batch).values())).sum()
    require(loss.isfinite(), "the loss is not finite")
    if list(pipeline.parameters()):
        Optimiser(pipeline).step(loss, 0)
        require_gradients(pipeline.named_parameters())
    loaded = reopened(pipeline)
    before, after = (describe(landscape(2), np.arange(8), each) for each in (pipeline, loaded))
    require(after.valid.any() and np.ptp(after.descriptors, axis=0).any(), "its descriptors are all alike, or invalid")
    require(np.array_equal(before.descriptors, after.descriptors), "its descriptors change when it is saved and loaded")
