"""The one batch that every stage reads and adds to."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from desc3d.geometry import Patches


class Needs(StrEnum):
    """What a training batch must be, from the least demanding to the most."""

    PATCHES = "patches"  # any keypoints
    PAIRS = "pairs"  # keypoint i of the first half is the same place as keypoint i of the second
    SHAPES = "shapes"  # equally many points of each whole cloud


class Batch(dict[str, Tensor]):
    """Named tensors for K keypoints of one or more scans, in the order of `patches`.

    | field | written by | |
    |---|---|---|
    | frames | Orienter | (K, 3, 3), axes as columns |
    | signal | Representation | |
    | code | Encoder, Pooler, Head | what a Decoder reads |
    | descriptors | an Orienter that rotates the code, and stages after it | |
    | scores | Head | (K, 1) |
    | summary | a Pooler over keypoints | one row for each cloud; a Decoder reads it in place of the code |
    | decoded, target | Decoder, Representation | (rows, points, 3), or the representation's `target_channels` |

    `valid` is (K,), false where a keypoint has too little support. In a batch of pairs, `apart` is
    (K/2, K/2), true where two pairs are far enough from each other to serve as negatives.
    """

    def __init__(self, patches: Sequence[Patches], device: torch.device, apart: Tensor | None = None) -> None:
        super().__init__()
        self.patches = list(patches)
        self.device = device
        self.apart = None if apart is None else apart.to(device)
        self.valid = torch.ones(sum(self.sizes), dtype=torch.bool, device=device)

    @property
    def sizes(self) -> list[int]:
        """How many keypoints each scan has."""
        return [len(patches) for patches in self.patches]

    @property
    def keypoints(self) -> Tensor:
        """(K, 3), each in the units of its scan."""
        return self.join([torch.from_numpy(patches.centres) for patches in self.patches])

    @property
    def owner(self) -> Tensor:
        """(K,): the index in `patches` of each keypoint's scan."""
        return torch.from_numpy(np.repeat(np.arange(len(self.patches)), self.sizes)).to(self.device)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """One tensor on the batch's device, from one for each scan."""
        return (parts[0] if len(parts) == 1 else torch.cat(list(parts))).to(self.device)
