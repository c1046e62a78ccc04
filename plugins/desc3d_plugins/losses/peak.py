"""A loss that teaches a code to orient itself."""

import numpy as np
from pydantic import Field
from torch import Tensor

from desc3d.harmonics import SO3Transform, Tables, rotate_spectrum, row_weights
from desc3d.interfaces import Batch, Flow, Layout, Loss, MismatchError, Wiring


class Peak(Loss):
    """Makes the code's first channel peak at the orienter's frame, so that `self` can later replace that orienter.

    The channel is read as the log-density of the frame, and the loss is the frame's negative log-likelihood.
    """

    brings = ("s2cnn",)
    takes = (Layout.SO3,)
    reads = ("code", "frames")

    class Config(Loss.Config):
        sharpness: float = Field(5.0, gt=0, description="the factor from the channel to the log-density")

    config: Config

    @classmethod
    def wire(cls, config: Config, flow: Flow) -> Wiring:
        wiring = super().wire(config, flow)
        if not flow.port("code").turns:
            raise MismatchError(f"it needs an equivariant code, and is given {wiring.given}")
        return wiring

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        bandwidth = self.given.bandwidth
        self.transform = SO3Transform(bandwidth)
        self.tables = Tables()
        self.tables.keep("log_cells", np.log(row_weights(bandwidth) / (2 * bandwidth) ** 2)[:, None, None])
        blocks = [np.sqrt(width) * np.eye(width).ravel() for width in range(1, 2 * bandwidth, 2)]
        self.tables.keep("at_identity", np.concatenate(blocks))

    def forward(self, batch: Batch) -> Tensor:
        logits = self.config.sharpness * batch["code"][:, 0]
        rotated = rotate_spectrum(self.transform.analyse(logits), batch["frames"].detach(), self.given.bandwidth)
        at_frame = rotated[..., 0] @ self.tables.get_buffer("at_identity")
        everywhere = (logits + self.tables.get_buffer("log_cells")).flatten(1).logsumexp(1)
        return ((everywhere - at_frame) * batch.valid).sum() / batch.valid.sum().clamp(min=1)
