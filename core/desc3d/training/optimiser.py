"""Adam over the spec's settings and over the parameter groups that components bring."""

import math

import torch
from torch import Tensor

from desc3d.interfaces import Group
from desc3d.pipelines import Pipeline

_WARM_UP = 0.03


class Optimiser:
    def __init__(self, pipeline: Pipeline) -> None:
        self.settings = pipeline.spec.train
        own = [group for component in pipeline.components() for group in component.groups()]
        claimed = {id(parameter) for group in own for parameter in group.parameters}
        rest = Group([parameter for parameter in pipeline.parameters() if id(parameter) not in claimed])
        self.groups = [group for group in (rest, *own) if group.parameters]
        self.adam = torch.optim.AdamW(
            [{"params": group.parameters} for group in self.groups], weight_decay=self.settings.weight_decay
        )

    def schedule(self, step: int) -> float:
        """The factor on the learning rate at a step, counted from 0."""
        settings = self.settings
        if settings.schedule == "steps":
            return settings.decay ** (step // settings.decay_every)
        rise = min(1, (step + 1) / (_WARM_UP * settings.steps))
        return rise * (1 + math.cos(math.pi * step / settings.steps)) / 2

    def step(self, loss: Tensor, step: int) -> None:
        for group, state in zip(self.groups, self.adam.param_groups, strict=True):
            state["lr"] = self.settings.learning_rate * group.rate * (group.schedule or self.schedule)(step)
        self.adam.zero_grad()
        moving = [group for group in self.groups if step % group.every == 0]
        if moving:
            loss.backward(inputs=[p for group in moving for p in group.parameters if p.requires_grad])
        for group in moving:
            if self.settings.clip is not None:
                torch.nn.utils.clip_grad_norm_(group.parameters, self.settings.clip)
            if group.clip is not None:
                torch.nn.utils.clip_grad_value_(group.parameters, group.clip)
        self.adam.step()

    def state(self) -> dict[str, Tensor]:
        moments = self.adam.state_dict()["state"]
        return {f"{index}.{name}": value for index, own in moments.items() for name, value in own.items()}

    def restore(self, flat: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in flat.items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = value
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})
