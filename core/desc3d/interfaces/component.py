"""What all components share: a config, a declaration, and a say in how they are trained."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidatorFunctionWrapHandler, field_validator
from torch import Tensor, nn

from desc3d.errors import MismatchError
from desc3d.geometry import Attribute
from desc3d.interfaces.batch import Batch
from desc3d.interfaces.ports import Flow, Layout, Port, Wiring


class Settings(BaseModel):
    """Values that a user writes: fixed once read, with no unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_truth_as_number(cls, value: Any, read: ValidatorFunctionWrapHandler) -> Any:
        """YAML reads `yes` and `on` as true, which pydantic would take for 1."""
        result = read(value)
        if isinstance(value, bool) and not isinstance(result, bool):
            raise ValueError("Input should be a number")
        return result


class Component:
    """Anything that a spec can name. Its parameters are the fields of its `Config`."""

    class Config(Settings):
        pass

    kind: ClassVar[str]
    # Names of the components that complete this one, when a spec has none of their kind.
    brings: ClassVar[tuple[str, ...]] = ()
    # Modules that it imports when it runs, and that its distribution does not install by default.
    requires: ClassVar[tuple[str, ...]] = ()
    # What it needs the scans' points to have. It reads them by `scan.attribute(name)`.
    attributes: ClassVar[tuple[Attribute, ...]] = ()
    # The methods that subclasses must implement.
    required: ClassVar[tuple[str, ...]] = ()
    # Parameters with which it runs in milliseconds, for tests.
    tiny: ClassVar[Mapping[str, Any]] = {}
    config: Any

    @classmethod
    def absent(cls) -> list[str]:
        """Those of the modules that it `requires` which are not installed."""
        return [module for module in cls.requires if find_spec(module) is None]

    @classmethod
    def missing_methods(cls) -> list[str]:
        """Those that a base class requires and it lacks."""
        missing, below = [], set[str]()
        for base in cls.__mro__:
            missing += [name for name in vars(base).get("required", ()) if name not in below]
            below |= vars(base).keys()
        return missing

    @classmethod
    def role(cls) -> Hashable:
        """Components of one kind and role stand in for each other, in shorthand and in `brings`."""
        return None


@dataclass(frozen=True)
class Group:
    """Parameters with optimiser settings of their own.

    `rate` multiplies the spec's learning rate, `schedule` replaces its schedule with a factor for each
    step, they move only on `every`-th step, and `clip` bounds each entry of their gradient.
    """

    parameters: Sequence[nn.Parameter]
    rate: float = 1.0
    schedule: Callable[[int], float] | None = None
    every: int = 1
    clip: float | None = None


class Stage(Component, nn.Module):
    """A step of a pipeline. Each kind implements `wire` and `run`; a plugin fills in that kind's methods."""

    # The layouts that it accepts as its main input.
    takes: ClassVar[tuple[Layout, ...]] = tuple(Layout)
    # Whether it may run under autocast, when the spec's precision is bfloat16.
    takes_bfloat16: ClassVar[bool] = False
    # Whether it learns from what passes through it, and so must run in training even if no loss depends on it.
    keeps_statistics: ClassVar[bool] = False
    # Other defaults, used for parameters that a spec leaves out if the pipeline fits only with them.
    fallback: ClassVar[Mapping[str, Any]] = {}
    # False if its backward pass is that of a stand-in, such as a soft image for a hard one.
    exact_gradient: ClassVar[bool] = True

    def __init__(self, config: Any, wiring: Wiring) -> None:
        nn.Module.__init__(self)
        self.config = config
        self.wiring = wiring

    @property
    def given(self) -> Port:
        """The port of its main input."""
        assert self.wiring.given is not None
        return self.wiring.given

    @property
    def needs_training(self) -> bool:
        return self.keeps_statistics or bool(list(self.parameters()))

    @classmethod
    def missing_methods(cls) -> list[str]:
        """A stage that replaces its kind's `wire` or `run` need not have the method which that would call."""
        own = {name for base in cls.__mro__ if not base.__module__.startswith("desc3d.") for name in vars(base)}
        return [name for name in super().missing_methods() if {"gives": "wire", "forward": "run"}.get(name) not in own]

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        """What it would read and write at this place, without allocating. Raises `MismatchError`."""
        raise NotImplementedError

    @classmethod
    def accept(cls, port: Port) -> Port:
        if port.layout not in cls.takes:
            raise MismatchError(f"it takes {' or '.join(cls.takes)}, and is given {port}")
        return port

    @classmethod
    def footprint(cls, config: Any, wiring: Wiring) -> tuple[int, int]:
        """Floats that it needs beside its parameters: once, and for each keypoint while training."""
        return 0, 2 * sum(port.size for port in wiring.writes.values())

    def run(self, batch: Batch) -> None:
        """Add the fields that it declared to the batch."""
        raise NotImplementedError

    def groups(self) -> list[Group]:
        """Those of its parameters that do not train with the spec's settings."""
        return []

    def penalty(self) -> Tensor | None:
        """A term of its own that training adds to the losses."""
        return None
