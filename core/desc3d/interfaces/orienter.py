"""The orienter, which rotates either the patch or an equivariant code."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from desc3d.errors import MismatchError
from desc3d.geometry import Patches
from desc3d.harmonics import SO3Transform, rotate_spectrum, spectrum_size
from desc3d.interfaces.batch import Batch
from desc3d.interfaces.component import Stage
from desc3d.interfaces.ports import Flow, Layout, Port, Wiring


class Orienter(Stage):
    """Gives each keypoint a frame. Before the Representation it rotates the patch; later, an SO(3) code.

    Implement `from_patches`, or set `uses = "code"` and implement `from_code`. Both return (K, 3, 3) frames
    with the axes as columns, and (K,) flags for the frames that can be relied on.
    """

    kind = "orienter"
    takes = (Layout.SO3,)
    uses: ClassVar[Literal["patches", "code"]] = "patches"
    right_handed: ClassVar[bool] = True
    # The axes of its frames that rotate with the patch. The others are arbitrary.
    axes: ClassVar[str] = "xyz"
    fallback: ClassVar[Mapping[str, Any]] = {"output": "grid"}

    class Config(Stage.Config):
        output: Literal["spectrum", "grid"] = Field(
            "spectrum", description="a rotated code as Fourier coefficients, or as samples on the SO(3) grid"
        )

    def __init__(self, config: Any, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        if wiring.given:
            self.transform = SO3Transform(wiring.given.bandwidth)

    @classmethod
    def missing_methods(cls) -> list[str]:
        name = f"from_{cls.uses}"
        return [name] if getattr(cls, name, None) is getattr(Orienter, name, None) and cls.run is Orienter.run else []

    def from_patches(self, patches: Patches) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def from_code(self, spectrum: Tensor) -> tuple[Tensor, Tensor]:
        """`spectrum` is (coefficients, K, channels)."""
        raise NotImplementedError

    @classmethod
    def wire(cls, config: Any, flow: Flow) -> Wiring:
        frames = {"frames": Port(Layout.SET, (3, 3), turns=True)}
        if "frames" in flow.ports:
            raise MismatchError("the keypoints already have frames")
        if flow.latest is None and cls.uses == "patches":
            return Wiring((), frames)
        given = cls.accept(flow.port(flow.latest))
        if not given.turns:
            raise MismatchError(f"it needs an equivariant code, and is given {given}")
        if not cls.right_handed:
            raise MismatchError("its frames are left-handed, so they cannot rotate an SO(3) code")
        rotated = replace(given, turns=False)
        if config.output == "spectrum":
            rotated = Port(Layout.VECTOR, (given.shape[0] * spectrum_size(given.bandwidth),))
        return Wiring((str(flow.latest),), {"descriptors": rotated} | frames, given)

    def run(self, batch: Batch) -> None:
        if not self.wiring.given:
            own, reliable = zip(*map(self.from_patches, batch.patches), strict=True)
            self._keep(batch, batch.join(own), batch.join(reliable))
            oriented = zip(batch.patches, own, strict=True)
            batch.patches = [replace(patches, frames=x.detach().cpu().contiguous().numpy()) for patches, x in oriented]
            return
        frames = None
        if self.uses == "patches":
            own, reliable = zip(*map(self.from_patches, batch.patches), strict=True)
            frames = self._keep(batch, batch.join(own), batch.join(reliable))
        self.rotate_code(batch, frames)

    def rotate_code(self, batch: Batch, frames: Tensor | None) -> None:
        """Into the (K, 3, 3) frames or, for None, into those that it finds in the code itself."""
        code = batch[self.wiring.reads[0]]
        spectrum = self.transform.analyse(code.flatten(0, 1))
        if frames is None:
            frames = self._keep(batch, *self.from_code(spectrum.unflatten(1, code.shape[:2])))
        rotated = rotate_spectrum(spectrum, frames, self.given.bandwidth)
        if self.config.output == "grid":
            rotated = self.transform.synthesise(rotated.transpose(0, 1).flatten(1)).unflatten(0, code.shape[:2])
        batch["descriptors"] = rotated.reshape(code.shape[0], *self.wiring.writes["descriptors"].shape)

    @staticmethod
    def _keep(batch: Batch, frames: Tensor, reliable: Tensor) -> Tensor:
        batch["frames"] = frames
        batch.valid = torch.logical_and(batch.valid, reliable)
        return frames
