"""Running an orienter's kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from desc3d.compute import Scratch, empty, launch
from desc3d.geometry import Patches


def fitted_frames(
    body: Callable[..., None], patches: Patches, *given: Any, scratch: tuple[Scratch, ...] = ()
) -> tuple[Tensor, Tensor]:
    """The (K, 3, 3) frames and (K,) flags that `body(first, last, *given, frames, reliable, *scratch)` writes.

    On a GPU, a warp shares each keypoint.
    """
    count, device = len(patches), patches.device
    frames, reliable = empty((count, 3, 3), device=device), empty((count,), np.bool_, device)
    launch(body, count, *given, frames, reliable, *scratch, device=device, warp=True)
    return torch.as_tensor(frames), torch.as_tensor(reliable)
