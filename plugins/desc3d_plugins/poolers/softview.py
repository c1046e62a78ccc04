"""Soft-view pooling (Li et al. 2020)."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from desc3d.interfaces import Layout, Pooler, Wiring

# With fewer, all of them may start below ReLU's threshold, and never learn.
_LEAST_HIDDEN = 8


class SoftView(Pooler):
    """A weighted mean of the members, with a learned softmax over them at every channel and pixel."""

    takes_bfloat16 = True

    class Config(Pooler.Config):
        attention: Literal["spatial", "pointwise"] = Field(
            "spatial", description="a strided convolution and its transpose, or two 1x1 ones; vectors take the latter"
        )

    def __init__(self, config: Config, wiring: Wiring) -> None:
        super().__init__(config, wiring)
        member = self.member(self.given)
        _, channels, *sides = member.shape if member.layout == Layout.IMAGES else (1, member.size, 1, 1)
        self.image_shape, hidden = (channels, *sides), max(channels // 2, _LEAST_HIDDEN)
        down: nn.Module = nn.Conv2d(channels, hidden, 1)
        up: nn.Module = nn.Conv2d(hidden, channels, 1)
        if config.attention == "spatial" and max(sides) > 1:
            down = nn.Conv2d(channels, hidden, 3, 2, 1)
            # Odd sides are cut from even ones afterwards, which oneDNN computes up to ten times as fast.
            up = nn.ConvTranspose2d(hidden, channels, 3, 2, 1, 1)
        self.attention = nn.Sequential(down, nn.ReLU(inplace=True), up)

    def forward(self, members: Tensor) -> Tensor:
        images = members.reshape(-1, *self.image_shape)
        attention = self.attention(images)[..., : images.shape[2], : images.shape[3]]
        # With channels last, as convolutions leave them, nothing is copied.
        features, scores = (x.permute(0, 2, 3, 1).reshape(*members.shape[:2], -1) for x in (images, attention))
        fused: Tensor = (scores.softmax(1) * features).sum(1).view(-1, *self.image_shape[1:], self.image_shape[0])
        return fused.permute(0, 3, 1, 2).reshape(members.shape[0], *members.shape[2:])
