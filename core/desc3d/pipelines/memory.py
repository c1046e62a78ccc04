"""How much memory a plan needs, worked out before anything is allocated."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from desc3d.errors import InputError
from desc3d.interfaces import Needs
from desc3d.pipelines.plan import Plan

_FLOAT = 4
# Weights, gradients, Adam's two moments, and the copy that a checkpoint makes of three of them.
_COPIES_IN_TRAINING = 7


def bytes_per_keypoint(plan: Plan) -> int:
    """While training. Describing keeps no activations, and needs less."""
    return _FLOAT * sum(footprint for _, footprint in _footprints(plan))


def check_memory(plan: Plan, device: torch.device, training: bool = False) -> None:
    """Refuse a plan that cannot describe one keypoint, or take one training step, on this device."""
    keypoints = 1
    if training:
        per_item = {Needs.PATCHES: 1, Needs.PAIRS: 2, Needs.SHAPES: plan.spec.train.points}[plan.needs]
        keypoints = per_item * (plan.spec.train.batch or 1)
    limit = capacity(device)
    needed = _FLOAT * sum(once for once, _ in _footprints(plan)) + keypoints * bytes_per_keypoint(plan)
    # Counting parameters runs the constructors, which is safe only once their tables are known to fit.
    if needed <= limit:
        needed += _FLOAT * count_parameters(plan) * (_COPIES_IN_TRAINING if training else 1)
    if needed > limit:
        job = f"to train on batches of {plan.spec.train.batch}" if training else "to run"
        raise InputError(
            f"{plan.name} needs about {needed / 1e9:,.1f} GB of memory {job}, and {device} has"
            f" {limit / 1e9:,.1f} GB. Lower its sizes{' or its batch' if training else ''}."
        )


def count_parameters(plan: Plan) -> int:
    with torch.device("meta"), _Unfilled():
        modules = [part.component(part.config, part.wiring) for part in (*plan.stages, *plan.losses)]
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


class _Unfilled(TorchFunctionMode):
    """Leaves out initialisers. On the `meta` device some import torch's compiler, which takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").endswith(("normal_", "uniform_", "mul_", "__imul__")):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def _footprints(plan: Plan) -> list[tuple[int, int]]:
    return [part.component.footprint(part.config, part.wiring) for part in (*plan.stages, *plan.losses)]


@cache
def capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container may be allowed less than its host has
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
