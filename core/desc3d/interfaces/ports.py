"""What stages declare about the tensors that pass between them."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from desc3d.errors import MismatchError


class Layout(StrEnum):
    """The meaning of a tensor's axes, after the first, which runs over keypoints."""

    SPHERE = "sphere"  # (channel, beta, alpha)
    SO3 = "SO(3)"  # (channel, beta, alpha, gamma)
    VOLUME = "volume"  # (channel, z, y, x)
    IMAGES = "images"  # (view, channel, row, column)
    SET = "set"  # (member, channel)
    VECTOR = "vector"  # (channel,)


@dataclass(frozen=True)
class Port:
    """One field of a batch: its layout, its shape for one keypoint, and whether it turns with the patch."""

    layout: Layout
    shape: tuple[int, ...]
    turns: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bandwidth(self) -> int:
        """Of a sphere or SO(3) grid."""
        return self.shape[-1] // 2

    def __str__(self) -> str:
        return f"{self.layout} {'x'.join(map(str, self.shape))}{', turns' if self.turns else ''}"


@dataclass(frozen=True)
class Flow:
    """The fields that a batch holds at one place in a pipeline. `latest` is the newest per-keypoint one."""

    ports: dict[str, Port] = field(default_factory=dict)
    latest: str | None = None

    def port(self, name: str | None) -> Port:
        if name is None or name not in self.ports:
            raise MismatchError(f"it needs {name or 'a signal'}, which no stage before it gives")
        return self.ports[name]


@dataclass(frozen=True)
class Wiring:
    """The fields that one stage reads and writes, in order. `given` is the port of its main input."""

    reads: tuple[str, ...]
    writes: dict[str, Port]
    given: Port | None = None

    def after(self, flow: Flow) -> Flow:
        described = [name for name in self.writes if name in ("signal", "code", "descriptors")]
        return Flow(flow.ports | self.writes, described[0] if described else flow.latest)
