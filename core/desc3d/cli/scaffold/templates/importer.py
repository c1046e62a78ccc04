from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from desc3d.interfaces import Importer


class Template(Importer):
    """One `.weights.npz`, whose arrays are named as in the state dict of the pipeline's stages."""

    pipeline = "default"

    @classmethod
    def recognises(cls, files: Sequence[Path]) -> bool:
        return len(files) == 1 and files[0].name.endswith(".weights.npz")

    def weights(self, files: Sequence[Path]) -> dict[str, Tensor]:
        with np.load(files[0]) as arrays:
            return {name: torch.from_numpy(array) for name, array in arrays.items()}
