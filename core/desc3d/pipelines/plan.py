"""From a spec to a plan: filled in, ordered and wired from the components' declarations alone."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, permutations
from typing import Any

from desc3d import registry
from desc3d.errors import InputError, MismatchError
from desc3d.interfaces import Flow, Needs, Port, Wiring
from desc3d.pipelines.spec import Spec, Use, validated
from desc3d.registry import REGISTRATION_KINDS, SPEC_KINDS, STAGE_KINDS

_DEFAULT_BATCH = {Needs.PATCHES: 32, Needs.PAIRS: 64, Needs.SHAPES: 1}
_NETWORKS = ("encoder", "pooler", "head")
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
    refiner: Part
    verifier: Part
    flow: Flow
    needs: Needs

    @property
    def name(self) -> str:
        return "+".join(part.name for part in (*self.stages, *self.losses))

    @property
    def parts(self) -> tuple[Part, ...]:
        return *self.stages, *self.losses, self.detector, self.solver, self.refiner, self.verifier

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


@lru_cache(maxsize=256)
def _offered(entry: registry.Entry) -> Part:
    """At its defaults. Trying every combination of the components asks for these a million times."""
    return part_for(Use.of(entry.name), SPEC_KINDS, entry.origin)


def resolve(spec: Spec, source: str, ordered: bool = True, fill: bool = True, optional: Collection[str] = ()) -> Plan:
    """Check and wire a spec. `source` names it in errors.

    Unless `ordered`, the stages may run in any order that fits. Unless `fill`, no stage or loss is added.
    The losses named in `optional` are left out if they do not fit.
    """
    written = [part_for(use, STAGE_KINDS, source, "stages", index) for index, use in enumerate(spec.stages)]
    losses = [part_for(Use.of(*loss), ["loss"], source, "losses") for loss in spec.losses.items()]
    added = _missing(written + losses) if fill else []
    brought = [part for part in added if part.kind in REGISTRATION_KINDS]
    # A loss on descriptors alone is brought only for stages that no other loss would train.
    general = [part for part in added if part.kind == "loss" and part.component.reads == ("descriptors",)]
    losses += [part for part in added if part.kind == "loss" and part not in general]
    added = [part for part in added if part.kind in STAGE_KINDS]
    orders = _orders(written, added) if ordered else _orders([], written + added)
    stages, losses, flow = _first_that_fits(_with_fallbacks(orders), losses, source, optional)
    if general and (not losses or (not ordered and _leaves_untrained(stages, losses, flow))):
        losses.append(replace(general[0], wiring=general[0].component.wire(general[0].config, flow)))

    if flow.port(flow.latest).size < 2 and "scores" not in flow.ports:
        raise MismatchError(f"{source}: its descriptor is a single number. Give the stages more channels, in YAML.")
    needs = _needs(losses, flow, source)
    steps = _registration_steps(spec, brought, source)
    representation = next(part for part in stages if part.kind == "representation")
    resolved = spec.model_copy(
        update={
            "stages": [part.use for part in stages],
            "losses": {part.name: part.use.parameters for part in losses},
            "radius": spec.radius or representation.component.radius or "auto",
            **{kind: part.use for kind, part in steps.items()},
            "train": spec.train.model_copy(update={"batch": spec.train.batch or _DEFAULT_BATCH[needs]}),
        }
    )
    return Plan(resolved, tuple(stages), tuple(losses), **steps, flow=flow, needs=needs)


def _registration_steps(spec: Spec, brought: list[Part], source: str) -> dict[str, Part]:
    """Of each kind, the one that the spec names, or else that a stage or an earlier step brings, or the default."""
    offers, steps = {part.kind: part.name for part in brought}, {}
    for kind in REGISTRATION_KINDS:
        use = getattr(spec, kind) or Use.of(offers.get(kind) or registry.default(kind).name)
        steps[kind] = part_for(use, [kind], source, kind)
        offers = {registry.find(name).kind: name for name in steps[kind].component.brings} | offers
    return steps


def places_for(fields: Iterable[str], stages: Sequence[Part], flow: Flow) -> list[int]:
    """The places, in order, of the wired stages that these fields depend on."""
    wanted, places = {flow.latest if field == "descriptors" else field for field in fields}, []
    for place, part in reversed(list(enumerate(stages))):
        assert part.wiring is not None
        if wanted & part.wiring.writes.keys():
            wanted = (wanted - part.wiring.writes.keys()) | set(part.wiring.reads)
            places.append(place)
    return places[::-1]


def _leaves_untrained(stages: list[Part], losses: list[Part], flow: Flow) -> bool:
    reached = places_for((field for loss in losses for field in loss.component.reads), stages, flow)
    left = (part for place, part in enumerate(stages) if place not in reached)
    return any(part.kind in _NETWORKS and not part.component.keeps_statistics for part in left)


def _needs(losses: list[Part], flow: Flow, source: str) -> Needs:
    wanted = {part.component.needs: part.name for part in losses if part.component.needs != Needs.PATCHES}
    if "summary" in flow.ports:
        wanted.setdefault(Needs.SHAPES, "pooling over keypoints")
    if len(wanted) > 1:
        fitting = [entry.name for entry, loss in registry.loadable("loss") if loss.needs != Needs.PAIRS]
        raise MismatchError(
            f"{source}: it needs batches of both pairs and shapes, for {wanted[Needs.PAIRS]} and for"
            f" {wanted[Needs.SHAPES]}. Of the losses, these fit with shapes: {', '.join(fitting)}."
        )
    return next(iter(wanted), Needs.PATCHES)


def _missing(named: list[Part]) -> list[Part]:
    """What the named components bring, then the default representation and loss if there is none in their role."""
    # The earlier a stage runs, the more say it has, however the names were ordered.
    parts = sorted(named, key=lambda part: (registry.KINDS.index(part.kind), part.name))

    def offer(name: str) -> None:
        if any(name == other.name for other in parts):
            return
        part = _offered(registry.find(name))
        if not any(same_role(part, other) for other in parts):
            parts.append(part)

    visited = 0
    for kind in ("representation", "loss", None):
        while visited < len(parts):
            for name in parts[visited].component.brings:
                offer(name)
            visited += 1
        if kind:
            offer(registry.default(kind).name)
    return parts[len(named) :]


def same_role(one: Part, other: Part) -> bool:
    """Whether one would stand in for the other."""
    return one.kind == other.kind and one.component.role() == other.component.role()


def _orders(fixed: list[Part], free: list[Part]) -> Iterator[list[Part]]:
    """The ways to put the free stages among the fixed ones, the preferred first."""

    def rank(part: Part) -> int:
        return STAGE_KINDS.index(part.kind)

    order = list(fixed)
    for part in sorted(free, key=lambda part: (rank(part), part.name)):
        earlier = [i + 1 for i, other in enumerate(order) if rank(other) <= rank(part)]
        order.insert(max(earlier, default=0), part)
    slots = [i for i, part in enumerate(order) if part.kind in _NETWORKS][-_MAX_PERMUTED:]
    orienter = next((i for i, part in enumerate(order) if part.kind == "orienter"), None)
    written = list(map(id, fixed))
    for shuffled in permutations(slots):
        moved = dict(zip(slots, shuffled, strict=True))
        candidates = [[order[moved.get(i, i)] for i in range(len(order))]]
        if orienter is not None:
            # An orienter rotates the finished code where it can, otherwise the patch, and failing that an earlier code.
            others = candidates[0][:orienter] + candidates[0][orienter + 1 :]
            candidates += [[*others[:i], order[orienter], *others[i:]] for i in (0, *range(orienter - 1, 0, -1))]
        for each in candidates:
            if not written or [id(part) for part in each if id(part) in written] == written:
                yield each


def _with_fallbacks(first: Iterator[list[Part]]) -> Iterator[list[Part]]:
    """The orders as they are, then with the `fallback` of one stage, then with those of two."""
    orders, others = [], {}
    for order in first:
        orders.append(order)
        yield order
    for part in orders[0]:
        given = part.config.model_dump(exclude_unset=True)
        if part.component.fallback.keys() - given.keys():
            others[id(part)] = replace(part, config=part.component.Config(**{**part.component.fallback, **given}))
    for changed in (chosen for count in (1, 2) for chosen in combinations(others, count)):
        for order in orders:
            yield [others[id(part)] if id(part) in changed else part for part in order]


def _first_that_fits(
    orders: Iterable[list[Part]], losses: list[Part], source: str, optional: Collection[str]
) -> tuple[list[Part], list[Part], Flow]:
    refusals = []
    # Orders share their beginnings, so each is wired once, in a tree. None marks one that does not fit.
    tree: dict[int, Any] = {}
    for order in orders:
        placed, flow, branches = list[Part](), Flow(), tree
        for part in order + losses:
            if id(part) not in branches:
                try:
                    wiring = part.component.wire(part.config, flow)
                    branches[id(part)] = [*placed, replace(part, wiring=wiring)], wiring.after(flow), {}
                except MismatchError as error:
                    branches[id(part)] = (placed, flow, {}) if part.name in optional else None
                    refusals += [] if part.name in optional else [(placed, part, flow, str(error))]
            if (state := branches[id(part)]) is None:
                break
            placed, flow, branches = state
        else:
            return placed[: len(order)], placed[len(order) :], flow
    # The order that placed the most stages, orienters aside, is the one that was meant.
    placed, part, flow, cause = max(refusals, key=lambda r: sum(p.kind != "orienter" for p in r[0]))
    where = f"follow '{placed[-1].name}'" if placed else "come first"
    where = "be a loss of these stages" if part.kind == "loss" else where
    here, first = (", ".join(_that_fit(part.kind, place)) for place in (flow, Flow()))
    fitting = f"these fit at the start: {first}" if first and not here else f"these fit: {here or 'none'}"
    raise MismatchError(f"{source}: '{part.name}' cannot {where}: {cause}. Of its kind, {fitting}.")


def _that_fit(kind: str, flow: Flow) -> Iterator[str]:
    for entry, component in registry.loadable(kind):
        try:
            component.wire(component.Config(), flow)
        except Exception:  # a stranger's fault must not hide this refusal
            continue
        yield entry.name
