"""AdamW or Muon over the spec's settings and over the parameter groups that components bring."""

import math

import torch
from torch import Tensor

from desc3d.compute import ProcessGroup, has_bfloat16
from desc3d.interfaces import Group
from desc3d.pipelines import Pipeline

_WARM_UP = 0.03
_MOMENTUM = 0.95
# The odd polynomial that Muon (Jordan et al. 2024) applies five times to take all singular values near 1.
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Optimiser:
    def __init__(self, pipeline: Pipeline, processes: ProcessGroup | None = None) -> None:
        self.processes = processes or ProcessGroup()
        self.settings = pipeline.spec.train
        own = [group for component in pipeline.components() for group in component.groups()]
        claimed = {id(parameter) for group in own for parameter in group.parameters}
        rest = Group([parameter for parameter in pipeline.parameters() if id(parameter) not in claimed])
        self.groups = [group for group in (rest, *own) if group.parameters] or [rest]
        self.adam = torch.optim.AdamW(
            [{"params": group.parameters} for group in self.groups], weight_decay=self.settings.weight_decay
        )
        matrices = [each for each in pipeline.parameters() if each.dim() >= 2 and self.settings.optimiser == "muon"]
        self._places = {weight: f"muon.{place}" for place, weight in enumerate(matrices)}
        self.momenta = {name: torch.zeros_like(weight) for weight, name in self._places.items()}

    def schedule(self, step: int) -> float:
        """The factor on the learning rate at a step, counted from 0."""
        settings = self.settings
        if settings.schedule == "steps":
            return settings.decay ** (step // settings.decay_every)
        restart = min(settings.restart or settings.steps, settings.steps)
        step, length = (step, restart) if step < restart else (step - restart, settings.steps - restart)
        return min(1, (step + 1) / (_WARM_UP * length)) * (1 + math.cos(math.pi * step / length)) / 2

    def step(self, loss: Tensor, step: int) -> None:
        for group, state in zip(self.groups, self.adam.param_groups, strict=True):
            state["lr"] = self.settings.learning_rate * group.rate * (group.schedule or self.schedule)(step)
        self.adam.zero_grad()
        moving = [group for group in self.groups if group.parameters and step % group.every == 0]
        if moving:
            parameters = [p for group in moving for p in group.parameters if p.requires_grad]
            loss.backward(inputs=parameters)
            # DistributedDataParallel would want every gradient at every step, and a group that rests is spared its own.
            for parameter in parameters if self.processes.size > 1 else ():
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            self.processes.average([p.grad for p in parameters if p.grad is not None])
        for group in moving:
            if self.settings.clip is not None:
                torch.nn.utils.clip_grad_norm_(group.parameters, self.settings.clip)
            if group.clip is not None:
                torch.nn.utils.clip_grad_value_(group.parameters, group.clip)
        if self.settings.optimiser == "muon":
            self._step_matrices()
        self.adam.step()

    @torch.no_grad()
    def _step_matrices(self) -> None:
        """Muon: a matrix moves along its momentum made orthogonal, about as far as under Adam. Adam takes the rest.

        A convolution's kernel counts as a matrix, with a row for each of its first axis.
        """
        for group in self.adam.param_groups:
            for weight in group["params"]:
                if weight.dim() >= 2 and weight.grad is not None:
                    momentum = self.momenta[self._places[weight]].lerp_(weight.grad, 1 - _MOMENTUM)
                    direction = _orthogonal(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(
                        direction.reshape(weight.shape), alpha=group["lr"] * 0.2 * math.sqrt(max(direction.shape))
                    )
                    weight.grad = None

    def state(self) -> dict[str, Tensor]:
        moments = self.adam.state_dict()["state"]
        return self.momenta | {
            f"{index}.{name}": value for index, own in moments.items() for name, value in own.items()
        }

    def restore(self, flat: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in flat.items():
            index, name = key.split(".")
            if key in self.momenta:
                self.momenta[key].copy_(value)
            else:
                moments.setdefault(int(index), {})[name] = value
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    matrix = matrix.bfloat16() if has_bfloat16(matrix.device) else matrix
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix.float()
