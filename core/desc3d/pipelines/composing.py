"""A pipeline from whatever names one: a preset, a shorthand, a YAML file or a model file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import torch
from pydantic import BaseModel

from desc3d import registry
from desc3d.compute import pick_device
from desc3d.errors import InputError
from desc3d.pipelines.memory import check_memory
from desc3d.pipelines.modelfile import Model, read_model
from desc3d.pipelines.pipeline import Pipeline, split_weights
from desc3d.pipelines.plan import Part, Plan, part_for, resolve, same_role
from desc3d.pipelines.spec import Spec, Use, read_spec, validated
from desc3d.registry import REGISTRATION_KINDS, SPEC_KINDS, STAGE_KINDS

Source = str | os.PathLike[str] | dict[str, Any] | Spec | Pipeline
Device = str | torch.device | None


def compose(source: Source = "default", device: Device = None) -> Pipeline:
    """Check, wire and build a pipeline, with its trained weights if it has any.

    Args:
        source: A preset's name, a shorthand such as `a+b+c`, a YAML or model file, or a spec as a dict. Names after a
            preset or file replace its components of the same kind.
        device: Where to put it, by default on the CPU.

    Returns:
        A `Pipeline`, which is a `torch.nn.Module`. It is in eval mode if it has weights.

    Example:
        pipeline = desc3d.compose("default+unrefined")
        result = desc3d.register("source.ply", "target.ply", pipeline)
    """
    if isinstance(source, Pipeline):
        return source if device is None else source.to(pick_device(device))
    if isinstance(source, dict | Spec):
        return build(resolve(validated(Spec, source, "the spec"), "the spec"), device)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A pipeline is a name, a shorthand, a file or a spec, not a {type(source).__name__}.")
    text = os.fspath(source)
    base, names = _split(text)
    if base is None:
        return build(plan_of(names), device, text)
    plan, model = _open(base)
    if names:
        changed = _swapped(plan, names, text)
        plan, model = changed, (model if _learned(changed) == _learned(plan) else None)
    return build(plan, device, text, model)


def composed(source: Source, device: Device = None) -> Pipeline:
    """As `compose`, for a caller that will not change the pipeline. Presets are built once."""
    is_preset = isinstance(source, str) and any(source == entry.name for entry in registry.entries("preset"))
    return _preset(str(source), device) if is_preset else compose(source, device)


def ready(source: Source, device: Device = None) -> Pipeline:
    """A pipeline that may describe."""
    return composed(source, device).checked()


def preset_with(fingerprint: str) -> str | None:
    """The trained preset that has this `Pipeline.fingerprint`, which stored features carry."""
    for entry in registry.entries("preset"):
        with suppress(InputError):  # another's broken preset is not the matter here
            if entry.weights and compose(entry.name).fingerprint() == fingerprint:
                return entry.name
    return None


@lru_cache(maxsize=4)
def _preset(name: str, device: Device) -> Pipeline:
    return compose(name, device)


def build(plan: Plan, device: Device, name: str | None = None, model: Model | None = None) -> Pipeline:
    chosen = pick_device(device)
    for part in plan.parts:
        if absent := part.component.absent():
            raise InputError(f"'{part.name}' needs {' and '.join(absent)}, which is not installed. Add it with pip.")
    check_memory(plan, chosen)
    pipeline = Pipeline(plan, name)
    if model:
        weights = model.weights
        if model.spec.verifier and model.spec.verifier.name != plan.verifier.name:
            weights = split_weights(weights)[0] | split_weights(pipeline.state_dict())[1]
        try:
            pipeline.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"{name}: its weights do not fit its spec: {' '.join(str(error).split())}") from error
        pipeline.ready, pipeline.provenance, pipeline.file = True, model.provenance, model.file
    return pipeline.to(chosen).train(model is None)


def _split(text: str) -> tuple[Path | registry.Entry | None, list[str]]:
    """The file or preset that the text holds, if any, and the component names beside it."""
    words = text.split("+")
    # A file's own name may hold plus signs, so the longest prefix that is a file wins.
    for end in range(len(words), 0, -1):
        path = Path("+".join(words[:end]))
        if (path.suffix or len(path.parts) > 1) and os.path.isfile(path):  # noqa: PTH113 (never raises)
            return path, [word.strip() for word in words[end:]]
    if os.sep in text or Path(text).suffix.lower() in (".yaml", ".yml", ".safetensors"):
        raise InputError(f"{text}: no such file.")
    entries = [registry.find(word.strip(), *SPEC_KINDS, "preset") for word in words]
    presets = [entry for entry in entries if entry.kind == "preset"]
    if len(presets) > 1:
        raise InputError(f"{text}: name at most one preset.")
    return next(iter(presets), None), [entry.name for entry in entries if entry.kind != "preset"]


def _open(base: Path | registry.Entry) -> tuple[Plan, Model | None]:
    if isinstance(base, registry.Entry):
        path = base.load()
        spec = validated(Spec, read_spec(path).model_dump() | dict(base.changes), str(path))
        return resolve(spec, str(path)), read_model(Path(base.weights)) if base.weights else None
    if base.suffix.lower() in (".yaml", ".yml"):
        return resolve(read_spec(base), str(base)), None
    model = read_model(base)
    return resolve(model.spec, str(base), fill=False), model


def _parts(names: Sequence[str], source: str) -> list[Part]:
    parts = [part_for(Use.of(name), SPEC_KINDS, source) for name in names]
    for kind in REGISTRATION_KINDS:
        if sum(part.kind == kind for part in parts) > 1:
            raise InputError(f"{source}: name at most one {kind}.")
    return parts


def _spec_of(parts: list[Part]) -> dict[str, Any]:
    """Parameters that were left out stay out, so that a stage may still take its fallback."""
    uses = [(part.kind, Use.of(part.name, part.config.model_dump(exclude_unset=True))) for part in parts]
    return {
        "stages": [use for kind, use in uses if kind in STAGE_KINDS],
        "losses": {use.name: use.parameters for kind, use in uses if kind == "loss"},
    } | {kind: use for kind, use in uses if kind in REGISTRATION_KINDS}


def plan_of(names: Sequence[str]) -> Plan:
    """The plan of a shorthand's names."""
    source = "+".join(names)
    return resolve(Spec(stages=[]).model_copy(update=_spec_of(_parts(names, source))), source, ordered=False)


def _swapped(plan: Plan, names: list[str], source: str) -> Plan:
    parts, named, in_place = list(plan.parts), _parts(names, source), True
    # A step that is only the default gives way to what a new solver brings.
    brought = {registry.find(name).kind for new in named if new.kind == "solver" for name in new.component.brings}
    parts = [part for part in parts if not (part.kind in brought & {*REGISTRATION_KINDS} and part.entry.default)]
    for new in named:
        place = next((i for i, old in enumerate(parts) if same_role(new, old)), None)
        if place is None:
            parts.append(new)
            in_place = in_place and new.kind not in STAGE_KINDS
        elif parts[place].name != new.name:
            parts[place] = _inheriting(new, parts[place])
    spec = plan.spec.model_copy(update=dict.fromkeys(REGISTRATION_KINDS) | _spec_of(parts))
    inherited = {loss.name for loss in plan.losses} - set(names)
    try:
        return resolve(spec, source, ordered=in_place, optional=inherited)
    except InputError:
        return resolve(spec, source, ordered=False, optional=inherited)


def _inheriting(new: Part, old: Part) -> Part:
    """The new component with the old one's values for the parameters that both inherit, such as a loss's weight."""
    base = next(config for config in type(new.config).__mro__ if isinstance(old.config, config))
    shared = {name: getattr(old.config, name) for name in cast(BaseModel, base).model_fields}
    return replace(new, config=new.config.model_copy(update=shared))


def _learned(plan: Plan) -> list[Part]:
    """What weights depend on: the representation, and each component that has some, with what it is given."""
    with torch.device("meta"):
        return [
            part
            for part in (*plan.stages, *plan.losses)
            if part.kind == "representation" or part.component(part.config, part.wiring).state_dict()
        ]
