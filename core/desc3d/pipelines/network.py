"""A pipeline's network alone, from tensors to tensors, as `torch.export` and ONNX need it."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from desc3d.errors import InputError
from desc3d.interfaces import Batch, Orienter, Representation, Stage


class Network(nn.Module):
    """A copy of the stages after the representation: (K, *shape) `signal` in, and (K, D) descriptors out.

    It also gives (K, 1) scores if the pipeline does. An orienter that rotates the code by the patch's frame takes those
    (K, 3, 3) `frames` as a second input. `inputs` names them.
    """

    def __init__(self, stages: Sequence[Stage], descriptors: str, gives_scores: bool) -> None:
        super().__init__()
        first = next(place for place, stage in enumerate(stages) if isinstance(stage, Representation)) + 1
        if first == len(stages):
            raise InputError("This pipeline has no network after its representation.")
        self.stages = nn.ModuleList(deepcopy(stage) for stage in stages[first:])
        self.outputs = (descriptors, "scores") if gives_scores else (descriptors,)
        self.inputs = ("signal", "frames") if any(map(_takes_frames, stages[first:])) else ("signal",)

    def forward(self, signal: Tensor, frames: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        batch = Batch([], signal.device)
        batch["signal"], batch.valid = signal, signal.new_ones((), dtype=torch.bool)
        for stage in self.stages:
            assert isinstance(stage, Stage)
            if isinstance(stage, Orienter) and _takes_frames(stage):
                stage.rotate_code(batch, frames)
            else:
                stage.run(batch)
        descriptors = batch[self.outputs[0]].flatten(1)
        return (descriptors, batch["scores"]) if len(self.outputs) > 1 else descriptors


def _takes_frames(stage: Stage) -> bool:
    return isinstance(stage, Orienter) and stage.uses == "patches"
