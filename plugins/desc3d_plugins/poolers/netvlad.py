"""NetVLAD (Arandjelovic et al. 2016)."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from desc3d.interfaces import Layout, MismatchError, Pooler, Port, Wiring


def _channels(member: Port) -> int:
    return member.shape[1] if member.layout == Layout.IMAGES else member.size


class NetVLAD(Pooler):
    """The residuals of all members' pixels from learned centres, summed for each centre."""

    tiny = {"centres": 3}

    class Config(Pooler.Config):
        centres: int = Field(16, ge=1, le=2**16)

    @classmethod
    def gives(cls, config: Config, member: Port) -> Port:
        if _channels(member) < 2:
            raise MismatchError("it scales each pixel to unit length, which leaves nothing of a single channel")
        return Port(Layout.VECTOR, (config.centres * _channels(member),))

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        channels = _channels(self.member(self.given))
        self.assign = nn.Linear(channels, config.centres)
        self.centres = nn.Parameter(normalize(torch.rand(config.centres, channels)))

    def forward(self, members: Tensor) -> Tensor:
        if self.given.layout == Layout.IMAGES:
            members = members.movedim(3, -1).flatten(1, -2)
        vectors = normalize(members, dim=2)
        shares = self.assign(vectors).softmax(2).mT
        residuals = shares @ vectors - shares.sum(2, keepdim=True) * self.centres
        return normalize(normalize(residuals, dim=2).flatten(1))
