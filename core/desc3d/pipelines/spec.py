"""Specs: the names and parameters of a pipeline's components, and nothing that can run."""

import reprlib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, Field, ValidationError, model_serializer, model_validator

from desc3d.errors import InputError, nearest_names
from desc3d.interfaces.component import Settings

Model = TypeVar("Model", bound=BaseModel)
Radius = Annotated[float, Field(gt=0)] | Literal["auto"]

_MAX_BYTES, _MAX_DEPTH, _MAX_VALUES = 2**16, 20, 50_000


class Use(Settings):
    """One component, written `name` or `name: {parameter: value}`."""

    name: str
    parameters: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def of(cls, name: str, parameters: dict[str, Any] | None = None) -> "Use":
        return cls.model_validate({name: parameters})

    @model_validator(mode="before")
    @classmethod
    def _read(cls, written: Any) -> Any:
        if isinstance(written, str):
            return {"name": written}
        if isinstance(written, dict) and len(written) == 1:
            ((name, parameters),) = written.items()
            if parameters is None or isinstance(parameters, dict):
                return {"name": name, "parameters": parameters or {}}
        raise ValueError("write a component as `name` or as `name: {parameter: value}`")

    @model_serializer
    def _write(self) -> Any:
        return {self.name: self.parameters} if self.parameters else self.name


class FineTuning(Settings):
    """What differs when training starts from trained weights."""

    steps: int | None = Field(None, ge=1)
    learning_rate: float | None = Field(None, gt=0)
    validate_every: int | None = Field(None, ge=1)


class Training(Settings):
    steps: int = Field(3000, ge=1)
    batch: int | None = Field(None, ge=1, description="patches, pairs or shapes, as the losses need")
    sources: int = Field(4, ge=1, le=16, description="the scans, or pairs of scans, that a batch draws on")
    points: int = Field(2048, ge=32, le=2**16, description="the keypoints drawn from each whole shape")
    crop: float = Field(0.0, ge=0, le=1, description="the chance that a scan of a pair has a side cut off")
    scale_jitter: float = Field(0.0, ge=0, le=1, description="the spread of the log of a pair's ratio of scales")
    draws: int = Field(512, ge=1, description="the keypoints drawn, on average, for each scan or pair that is prepared")
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = Field(3e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    clip: float | None = Field(None, gt=0, description="the longest that a parameter group's gradient may be")
    schedule: Literal["cosine", "steps"] = "cosine"
    restart: int | None = Field(None, ge=1, description="the step at which the `cosine` schedule begins a second time")
    decay: float = Field(0.7, gt=0, le=1, description="the factor of the `steps` schedule")
    decay_every: int = Field(4000, ge=1)
    solver_pairs: float = Field(
        0.05, ge=0, le=100, description="pairs that a learned verifier is fitted on, for each step"
    )
    verifier_data: list[str] = Field(
        [], max_length=64, description="the generated datasets that those pairs come from, in place of the training's"
    )
    instance_data: str | None = Field(
        None, description="the generated dataset of models in scenes on which it learns to verify for `find`"
    )
    refit_verifier: bool = Field(False, description="whether fine-tuning fits a learned verifier anew")
    validate_every: int = Field(250, ge=1)
    fine_tuning: FineTuning = FineTuning()
    seed: int = Field(0, ge=0, lt=2**63)


class Spec(Settings):
    """A pipeline as it is written. `None` stands for what `resolve` will fill in."""

    stages: list[Use] = Field(max_length=32)
    losses: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    radius: Radius | None = None
    voxel: float = Field(1 / 15, ge=0, le=1, description="denser clouds are downsampled to this, in radii")
    precision: Literal["float32", "bfloat16"] = "float32"
    detector: Use | None = None
    solver: Use | None = None
    refiner: Use | None = None
    verifier: Use | None = None
    train: Training = Training()

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, default_flow_style=None, width=110)


def validated[Model: BaseModel](model: type[Model], written: Any, source: str, *place: str | int) -> Model:
    """`written` as a `model`, or an error that names the source and the first bad key."""
    try:
        return model.model_validate(written)
    except ValidationError as error:
        # A mistyped key also leaves the right one missing, and is the better thing to report.
        # Of a union's branches, the one that got deepest is the one that was meant.
        problem = min(error.errors(), key=lambda each: (each["type"] != "extra_forbidden", -len(each["loc"])))
        keys: list[str | int] = []
        holder: Any = model
        # pydantic adds the names of a union's branches, which are no keys of the user's.
        for key in problem["loc"]:
            known = getattr(holder, "model_fields", {})
            if isinstance(key, int) or known or not keys or (holder and "dict" in str(holder)):
                keys.append(key)
            holder = known[key].annotation if key in known else None
        cause = f"{problem['msg'].removeprefix('Value error, ')} (got {reprlib.repr(problem['input'])})."
        if problem["type"] == "extra_forbidden":
            cause = f"unknown key. {nearest_names(str(keys[-1]), known)}"
        elif problem["type"] == "missing":
            cause = "this key is required."
        where = ".".join(map(str, (*place, *keys)))
        raise InputError(f"{source}: {where}: {cause}" if where else f"{source}: {cause}") from error


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth, self._values, self._sizes = 0, 0, dict[int, int]()

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Refuses deep nesting, and aliases that would expand a short file into a huge spec."""
        before, self._depth = self._values, self._depth + 1
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index) if self._depth <= _MAX_DEPTH else None
        self._values += self._sizes.get(id(node), _MAX_VALUES) if is_alias else 1
        if node is None or self._values > _MAX_VALUES:
            raise ValueError(f"a spec may be nested {_MAX_DEPTH} deep, and hold {_MAX_VALUES} values")
        self._sizes.setdefault(id(node), self._values - before)
        self._depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, whose first value PyYAML would silently drop."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Leaves out merge keys (`<<`), with which a short file can expand without bound."""


def read_spec(path: Path) -> Spec:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path}: a spec may be at most {_MAX_BYTES // 1024} kB.")
    try:
        with path.open("rb") as file:
            written = yaml.load(file, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(written, dict):
        raise InputError(f"{path}: a spec is a mapping with the key `stages`.")
    return validated(Spec, written, str(path))
