"""From a spec to a plan: filled in, ordered and wired from the components' declarations alone."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

from desc3d import registry
from desc3d.errors import InputError, MismatchError
from desc3d.interfaces import Flow, Needs, Port, Wiring
from desc3d.pipelines.spec import Spec, Use, validated
from desc3d.registry import STAGE_KINDS

_DEFAULT_BATCH = {Needs.PATCHES: 32, Needs.PAIRS: 64, Needs.SHAPES: 1}
_MAX_PERMUTED = 5


@dataclass(frozen=True)
class Part:
    """A component with its checked config. A stage or loss has its wiring once it is placed."""

    entry: registry.Entry
    component: Any
    config: Any
    wiring: Wiring | None = None

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def kind(self) -> str:
        return self.entry.kind

    @property
    def use(self) -> Use:
        return Use.of(self.name, self.config.model_dump(mode="json"))


@dataclass(frozen=True)
class Plan:
    """Everything about a pipeline but its weights. `spec` has nothing left out."""

    spec: Spec
    stages: tuple[Part, ...]
    losses: tuple[Part, ...]
    detector: Part
    solver: Part
    flow: Flow
    needs: Needs

    @property
    def name(self) -> str:
        return "+".join(part.name for part in (*self.stages, *self.losses))

    @property
    def descriptor(self) -> Port:
        return self.flow.port(self.flow.latest)


def part_for(use: Use, kinds: Sequence[str], source: str, *place: str | int) -> Part:
    try:
        entry = registry.find(use.name, *kinds)
    except InputError as error:
        raise InputError(f"{source}: {'.'.join(map(str, place))}: {error}" if place else error) from error
    component = entry.load()
    return Part(entry, component, validated(component.Config, use.parameters, source, *place, use.name))


def resolve(spec: Spec, source: str, ordered: bool = True, fill: bool = True, optional: Collection[str] = ()) -> Plan:
    """Check and wire a spec. `source` names it in errors.

    Unless `ordered`, the stages may run in any order that fits. Unless `fill`, no stage or loss is added.
    The losses named in `optional` are left out if they do not fit.
    """
    written = [part_for(use, STAGE_KINDS, source, "stages", index) for index, use in enumerate(spec.stages)]
    losses = [part_for(Use.of(*loss), ["loss"], source, "losses") for loss in spec.losses.items()]
    added = _missing(written + losses, source) if fill else []
    # A head on whole shapes may sit on an encoder that would otherwise bring its loss on pairs.
    on_shapes = any(part.kind == "loss" and part.component.needs == Needs.SHAPES for part in losses + added)
    losses += [p for p in added if p.kind == "loss" and not (on_shapes and p.component.needs == Needs.PAIRS)]
    brought = {part.kind: part.use for part in added}
    added = [part for part in added if part.kind in STAGE_KINDS]
    orders = _orders(written, added) if ordered else _orders([], written + added)
    stages, losses, flow = _first_that_fits(list(orders), losses, source, optional)

    if flow.port(flow.latest).size < 2 and "scores" not in flow.ports:
        raise InputError(f"{source}: its descriptor is a single number. Give the stages more channels, in a YAML spec.")
    wanted = {part.component.needs for part in losses} - {Needs.PATCHES}
    if len(wanted) > 1:
        raise InputError(f"{source}: its losses need batches of both {' and '.join(sorted(wanted))}.")
    needs = wanted.pop() if wanted else Needs.PATCHES
    if "summary" in flow.ports and needs == Needs.PATCHES:
        needs = Needs.SHAPES
    detector, solver = (
        part_for(use or brought.get(kind) or Use.of(registry.default(kind).name), [kind], source, kind)
        for kind, use in (("detector", spec.detector), ("solver", spec.solver))
    )
    representation = next(part for part in stages if part.kind == "representation")
    resolved = spec.model_copy(
        update={
            "stages": [part.use for part in stages],
            "losses": {part.name: part.use.parameters for part in losses},
            "radius": spec.radius or representation.component.radius or "auto",
            "detector": detector.use,
            "solver": solver.use,
            "train": spec.train.model_copy(update={"batch": spec.train.batch or _DEFAULT_BATCH[needs]}),
        }
    )
    return Plan(resolved, tuple(stages), tuple(losses), detector, solver, flow, needs)


def _missing(named: list[Part], source: str) -> list[Part]:
    """What the named components bring, then the default representation and loss if there are still none."""
    parts = list(named)

    def offer(name: str) -> None:
        part = part_for(Use.of(name), (*STAGE_KINDS, "loss", "detector", "solver"), source)
        if not any(same_role(part, other) for other in parts):
            parts.append(part)

    visited = 0
    for kind in ("representation", "loss", None):
        while visited < len(parts):
            for name in parts[visited].component.brings:
                offer(name)
            visited += 1
        if kind and all(part.kind != kind for part in parts):
            offer(registry.default(kind).name)
    return parts[len(named) :]


def same_role(one: Part, other: Part) -> bool:
    """Whether one would stand in for the other: the same kind, reading the same fields or removing the same axis."""
    declared = {"loss": "reads", "pooler": "removes"}.get(one.kind, "kind")
    return one.kind == other.kind and getattr(one.component, declared) == getattr(other.component, declared)


def _orders(fixed: list[Part], free: list[Part]) -> Iterator[list[Part]]:
    """The ways to put the free stages among the fixed ones, the preferred first."""

    def rank(part: Part) -> int:
        return STAGE_KINDS.index(part.kind)

    free = sorted(free, key=lambda part: (rank(part), part.name))
    order = list(fixed)
    for part in free:
        later = (i for i, other in enumerate(order) if rank(other) > rank(part))
        order.insert(next(later, len(order)), part)
    slots = [i for i, part in enumerate(order) if part in free and part.kind in ("encoder", "pooler", "head")]
    slots = slots[:_MAX_PERMUTED]
    for shuffled in permutations(slots):
        moved = dict(zip(slots, shuffled, strict=True))
        candidate = [order[moved.get(i, i)] for i in range(len(order))]
        yield candidate
        # An orienter turns the code where it can, and otherwise the patch.
        yield sorted(candidate, key=lambda part: not (part.kind == "orienter" and part in free))


def _first_that_fits(
    orders: list[list[Part]], losses: list[Part], source: str, optional: Collection[str]
) -> tuple[list[Part], list[Part], Flow]:
    refusals = []
    for order in orders:
        flow, placed = Flow(), list[Part]()
        for part in order + losses:
            try:
                wiring = part.component.wire(part.config, flow)
            except MismatchError as error:
                if part.name in optional:
                    continue
                refusals.append((placed, part, flow, error))
                break
            placed.append(replace(part, wiring=wiring))
            flow = wiring.after(flow)
        else:
            return placed[: len(order)], placed[len(order) :], flow
    # The order that placed the most stages, orienters aside, is the one that was meant.
    placed, part, flow, cause = max(refusals, key=lambda r: sum(p.kind != "orienter" for p in r[0]))
    where = f"follow '{placed[-1].name}'" if placed else "come first"
    where = "be a loss of these stages" if part.kind == "loss" else where
    fitting = ", ".join(_that_fit(part.kind, flow)) or "none"
    raise MismatchError(f"{source}: '{part.name}' cannot {where}: {cause}. Of its kind, these fit: {fitting}.")


def _that_fit(kind: str, flow: Flow) -> Iterator[str]:
    for entry in registry.entries(kind):
        try:
            component = entry.load()
            component.wire(component.Config(), flow)
        except ValueError:
            continue
        yield entry.name
