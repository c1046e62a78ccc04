"""Running the checks that apply to a component."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from desc3d import registry
from desc3d.errors import InputError
from desc3d.pipelines.plan import Plan
from desc3d.testing import components, formats, registration, stages
from desc3d.testing.assertions import NotCheckedError
from desc3d.testing.equivariance import rotation
from desc3d.testing.harness import Harness, plans_with
from desc3d.testing.hybrids import exercise, tiny

_OF_STAGES = (
    stages.shapes,
    stages.gradients,
    rotation,
    stages.batch_independence,
    stages.point_order,
    stages.device,
    stages.bfloat16,
    stages.saving,
)
_OF_OTHERS = {
    "detector": (components.keypoints, components.pose_and_order),
    "solver": (components.poses,),
    "refiner": (registration.refinement,),
    "verifier": (registration.verification,),
    "dataset": (components.scenes, components.recognition),
    "importer": (components.recognition, components.destination),
    "format": (formats.round_trip, formats.map_coordinates, formats.foreign_file),
    "preset": (components.weights,),
}


@dataclass(frozen=True)
class Finding:
    """One check. `pipeline` is the one that hosted a stage or loss. `error` is what made it fail or skip."""

    check: str
    outcome: Literal["passed", "failed", "skipped"]
    pipeline: str = ""
    error: BaseException | None = None

    @property
    def detail(self) -> str:
        plain = isinstance(self.error, AssertionError | InputError | NotCheckedError)
        return " ".join((str(self.error) if plain else repr(self.error)).split()) if self.error else ""


def findings(name: str) -> Iterator[Finding]:
    """The outcome of each check of a registered component or preset."""
    entry, plans = registry.find(name), list[tuple[Plan, int]]()

    def load() -> None:
        loaded = entry.load()
        if entry.kind == "preset":
            return
        if loaded.kind != entry.kind:
            raise AssertionError(f"its entry is of kind {entry.kind}, but its class is of kind {loaded.kind}")
        if absent := loaded.absent():
            raise NotCheckedError(f"it needs {' and '.join(absent)}")
        loaded.Config(**loaded.tiny)
        plans.extend(() if entry.kind in _OF_OTHERS else plans_with(entry))

    yield (loading := _attempt("loading", load))
    if loading.outcome != "passed":
        return
    for one in _OF_OTHERS.get(entry.kind, ()):
        yield _attempt(one.__name__, partial(one, entry))
    for plan, place in plans:
        for each in _OF_STAGES:
            yield _attempt(each.__name__, partial(_in_fresh_harness, each, plan, place), plan.name)
        yield _attempt("training", partial(exercise, plan), plan.name)


def check(name: str) -> None:
    """Raise an `AssertionError` that lists every check which a registered component or preset fails."""
    failed = [finding for finding in findings(name) if finding.outcome == "failed"]
    if failed:
        lines = (f"\n  {each.check}{each.pipeline and f' (in {each.pipeline})'}: {each.detail}" for each in failed)
        raise AssertionError(f"'{name}' fails:{''.join(lines)}") from failed[0].error


def _in_fresh_harness(work: Callable[[Harness], None], plan: Plan, place: int) -> None:
    work(Harness(tiny(plan), place))


def _attempt(name: str, work: Callable[[], Any], pipeline: str = "") -> Finding:
    name = name.replace("_", " ")
    try:
        work()
    except NotCheckedError as error:
        return Finding(name, "skipped", pipeline, error)
    except Exception as error:
        return Finding(name, "failed", pipeline, error)
    return Finding(name, "passed", pipeline)
