"""The kinds of stage, and the loss."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from desc3d.errors import MismatchError
from desc3d.geometry import Floats, Patches
from desc3d.interfaces.batch import Batch, Needs
from desc3d.interfaces.component import Stage
from desc3d.interfaces.ports import Flow, Layout, Port, Wiring

_MIN_SUPPORT = 6


class Representation(Stage):
    """Turns each keypoint's surroundings into a tensor. Implement `gives` and `forward`."""

    kind = "representation"
    required: ClassVar[tuple[str, ...]] = ("gives", "forward")
    # Whether it has parameters, so that its output changes during training and must not be cached.
    learns: ClassVar[bool] = False
    # The support radius, in metres, of a spec that names none. None picks it from the data.
    radius: ClassVar[float | None] = None
    # The numbers for each point of its `target`.
    target_channels: ClassVar[int] = 3

    @classmethod
    def gives(cls, config: Any) -> Port:
        raise NotImplementedError

    @classmethod
    def follows_frames(cls, config: Any) -> bool:
        """Whether it sees a patch in its frame alone, so that rotating scan and frame together changes nothing."""
        return True

    def forward(self, patches: Patches) -> Tensor:
        """(K, *shape) for the keypoints of one scan."""
        raise NotImplementedError

    def supported(self, patches: Patches) -> Tensor:
        """(K,): whether each keypoint has enough around it."""
        return torch.as_tensor(patches.within(device=patches.device).counts >= _MIN_SUPPORT)

    def viewpoints(self, patches: Patches) -> Floats | None:
        """(K, views, 3): where the cameras of its first images stand, if it has any. Only pictures use this."""
        return None

    def target(self, patches: Patches, size: int) -> Tensor:
        """(K, size, target_channels): what a decoder should rebuild, in the frame in which it was seen."""
        return torch.as_tensor(patches.within(device=patches.device).sample(size))

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        if flow.latest:
            raise MismatchError("a representation must come before every stage but an orienter")
        port = cls.gives(config)
        if "frames" in flow.ports:
            return Wiring(("frames",), {"signal": replace(port, turns=False)}, target_channels=cls.target_channels)
        return Wiring((), {"signal": port}, target_channels=cls.target_channels)

    def run(self, batch: Batch) -> None:
        batch["signal"] = batch.join([self(patches) for patches in batch.patches])
        batch.valid = batch.valid & batch.join([self.supported(patches) for patches in batch.patches])


def _next_field(flow: Flow) -> str:
    """Stages after a rotation leave the code alone, since a decoder needs it unrotated."""
    return "descriptors" if flow.latest == "descriptors" else "code"


class Encoder(Stage):
    """A network from one tensor to another. Set `takes`; implement `gives` and `forward`."""

    kind = "encoder"
    required: ClassVar[tuple[str, ...]] = ("gives", "forward")
    # Whether its code stays the same when the patch, and with it an equivariant input, is rotated.
    invariant: ClassVar[bool] = False

    @classmethod
    def gives(cls, config: Any, given: Port) -> Port:
        raise NotImplementedError

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        source = flow.port(flow.latest)
        given = cls.accept(next((port for port in source.readings() if port.layout in cls.takes), source))
        return Wiring((str(flow.latest),), {_next_field(flow): cls.gives(config, given)}, given, source)

    def run(self, batch: Batch) -> None:
        assert self.wiring.source is not None
        result = self(self.wiring.source.read_as(self.given, batch[self.wiring.reads[0]]))
        batch.update(zip(self.wiring.writes, result if len(self.wiring.writes) > 1 else [result], strict=True))


class Head(Encoder):
    """The last layers. If it `scores`, `forward` returns the code and (K, 1) scores, higher is better."""

    kind = "head"
    scores: ClassVar[bool] = False

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        wiring = super().wire(config, flow)
        extra = {"scores": Port(Layout.VECTOR, (1,))} if cls.scores else {}
        return replace(wiring, writes=wiring.writes | extra)


class Pooler(Stage):
    """Removes an axis. `forward` takes (groups, members, *member shape), then the fields in `also`, likewise.

    The members are the views of images, the elements of a set, or the cells of a grid. With
    `removes = "keypoints"` they are the keypoints of each cloud, and the result is that cloud's summary.
    """

    kind = "pooler"
    required: ClassVar[tuple[str, ...]] = ("forward",)
    removes: ClassVar[Literal["members", "keypoints"]] = "members"
    also: ClassVar[tuple[str, ...]] = ()
    # Whether its result depends on the order of the members.
    ordered: ClassVar[bool] = False

    @classmethod
    def role(cls) -> Hashable:
        return cls.removes

    @classmethod
    def gives(cls, config: Any, member: Port) -> Port:
        return member

    @classmethod
    def member(cls, given: Port) -> Port:
        """The port of one member of `given`."""
        if cls.removes == "keypoints":
            return given
        if given.layout == Layout.VECTOR:
            raise MismatchError("a vector has no axis left to pool")
        if given.layout == Layout.IMAGES:
            return Port(Layout.IMAGES, (1, *given.shape[1:]))
        return Port(Layout.VECTOR, (given.shape[-1 if given.layout == Layout.SET else 0],))

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        given = cls.accept(flow.port(flow.latest))
        for name in cls.also:
            flow.port(name)
        result = "summary" if cls.removes == "keypoints" else _next_field(flow)
        pooled = cls.gives(config, cls.member(given))
        if cls.member(given).size < 2:
            raise MismatchError(f"each member of {given} is a single number; give the stage before it more channels")
        return Wiring((str(flow.latest), *cls.also), {result: pooled}, given)

    def run(self, batch: Batch) -> None:
        (name,) = self.wiring.writes
        batch[name] = self(*self.arguments(batch))

    def arguments(self, batch: Batch) -> list[Tensor]:
        """What `forward` is called with."""
        members, *others = (batch[name] for name in self.wiring.reads)
        if self.removes == "keypoints":
            members, *others = (x.unflatten(0, (len(batch.patches), -1)) for x in (members, *others))
        elif self.given.layout == Layout.IMAGES:
            members = members.unsqueeze(2)
        elif self.given.layout != Layout.SET:
            members = members.flatten(2).mT
        return [members, *others]


class Decoder(Stage):
    """Rebuilds points from a code. Its config has `points`; `forward` returns (rows, points, 3)."""

    kind = "decoder"
    required: ClassVar[tuple[str, ...]] = ("forward",)
    tiny: ClassVar[Mapping[str, Any]] = {"points": 16}
    # Whether it gives `channels` numbers for each point, for representations whose target is not in space.
    any_channels: ClassVar[bool] = False

    class Config(Stage.Config):
        points: int = Field(256, ge=1, le=2**16, description="points decoded, and points in the target")

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        if "decoded" in flow.ports:
            raise MismatchError("the code already has a decoder")
        source = "summary" if "summary" in flow.ports else "code"
        given = cls.accept(flow.port(source))
        points = Port(Layout.SET, (config.points, 3 if source == "summary" else flow.target_channels))
        if points.shape[1] != 3 and not cls.any_channels:
            raise MismatchError(f"it gives points in space, and the representation's have {points.shape[1]} channels")
        return Wiring((source,), {"decoded": points, "target": points}, given)

    @property
    def channels(self) -> int:
        return self.wiring.writes["decoded"].shape[1]

    def run(self, batch: Batch) -> None:
        batch["decoded"] = self(batch[self.wiring.reads[0]])


class Loss(Stage):
    """A term of the training objective. Set `needs` and `reads`; `forward(batch)` returns a scalar.

    `descriptors` may always be read: it is the pipeline's last per-keypoint field, as (K, D).
    """

    kind = "loss"
    required: ClassVar[tuple[str, ...]] = ("forward",)
    needs: ClassVar[Needs] = Needs.PATCHES
    reads: ClassVar[tuple[str, ...]] = ("descriptors",)

    class Config(Stage.Config):
        weight: float = Field(1.0, ge=0, description="its factor in the sum of losses")

    @classmethod
    def role(cls) -> Hashable:
        return cls.reads

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        ports = [flow.port(flow.latest if name == "descriptors" else name) for name in cls.reads]
        return Wiring(cls.reads, {}, cls.accept(ports[0]) if ports else None)
