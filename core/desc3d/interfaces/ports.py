"""What stages declare about the tensors that pass between them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from torch import Tensor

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
    """One field of a batch: its layout, its shape for one keypoint, and whether it is equivariant."""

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

    def readings(self) -> Iterator["Port"]:
        """Itself, then what else an encoder may take it for: shells stack to a volume, whose slices are views."""
        yield self
        if self.layout == Layout.SPHERE:
            yield from Port(Layout.VOLUME, (1, *self.shape)).readings()
        if self.layout == Layout.VOLUME:
            channels, slices, *sides = self.shape
            yield Port(Layout.IMAGES, (slices, channels, *sides))

    def read_as(self, reading: "Port", tensor: Tensor) -> Tensor:
        """A (K, *shape) tensor of this port as one of its `readings`."""
        if reading == self:
            return tensor
        volumes = tensor.view(tensor.shape[0], -1, *self.shape[-3:])
        return volumes.transpose(1, 2) if reading.layout == Layout.IMAGES else volumes

    def __str__(self) -> str:
        return f"{self.layout} {'x'.join(map(str, self.shape))}{', equivariant' if self.turns else ''}"


@dataclass(frozen=True)
class Flow:
    """The fields that a batch holds at one place in a pipeline. `latest` is the newest per-keypoint one.

    `target_channels` is the representation's.
    """

    ports: dict[str, Port] = field(default_factory=dict)
    latest: str | None = None
    target_channels: int = 3

    def port(self, name: str | None) -> Port:
        if name is None or name not in self.ports:
            raise MismatchError(f"it needs {name or 'a signal'}, which no stage before it gives")
        return self.ports[name]


@dataclass(frozen=True)
class Wiring:
    """The fields that one stage reads and writes, in order.

    `given` is the port of its main input as the stage sees it. For an encoder, `source` is that field's own.
    """

    reads: tuple[str, ...]
    writes: dict[str, Port]
    given: Port | None = None
    source: Port | None = None
    target_channels: int | None = None

    def after(self, flow: Flow) -> Flow:
        described = [name for name in self.writes if name in ("signal", "code", "descriptors")]
        return Flow(
            flow.ports | self.writes,
            described[0] if described else flow.latest,
            self.target_channels or flow.target_channels,
        )
