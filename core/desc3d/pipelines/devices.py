"""Choosing the best device, in a way that a fault on the GPU cannot spoil a run that did not ask for one."""

import inspect
import logging
import os
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from desc3d import registry
from desc3d.compute import AUTO
from desc3d.geometry.matching import nearest_rows
from desc3d.pipelines import Pipeline, compose

Given = ParamSpec("Given")
Result = TypeVar("Result")

# Beside the results' own size. It allows for bfloat16.
_TOLERANCE = 0.1

_log = logging.getLogger("desc3d")
_agreed: set[tuple[str, bool]] = set()
_failures: list[str] = []


def on_best_device[**Given, Result](call: Callable[Given, Result]) -> Callable[Given, Result]:
    """With no `device`, `call` gets the GPU if that gives the CPU's results on a sample. If it fails there, the CPU.

    A pipeline that is given as an object stays where its owner put it.
    """
    signature = inspect.signature(call)

    @wraps(call)
    def chosen(*arguments: Given.args, **options: Given.kwargs) -> Result:
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        given = bound.arguments
        sources = [given[name] for name in ("pipeline", "detector") if given.get(name) is not None] or ["default"]
        if given["device"] not in (None, AUTO):
            return call(*arguments, **options)
        given["device"], failure = None, None
        if not _failures and isinstance(sources[0], str | os.PathLike | dict) and _has_gpu():
            started = False
            try:
                for source in sources:
                    _compare(source, learning=call.__name__ == "train")
                given["device"], started = AUTO, True
                return call(*bound.args, **bound.kwargs)
            except Exception as error:
                if started and torch.distributed.is_available() and torch.distributed.is_initialized():
                    raise  # the other processes would not start again with this one
                given["device"], failure = None, repr(error)
        result = call(*bound.args, **bound.kwargs)  # bad input raises here too, and so does not count against the GPU
        if failure:
            _failures.append(failure)
            _log.warning("The GPU failed, so the CPU was used: %s", failure)
        return result

    return chosen


def _has_gpu() -> bool:
    return torch.cuda.is_available()


def _compare(source: Any, learning: bool) -> None:
    from desc3d.testing.samples import two_scans  # that package needs the public calls, which need this module

    key, is_detector = (repr(source), learning), any(source == entry.name for entry in registry.entries("detector"))
    if key in _agreed or is_detector or not isinstance(source, str | os.PathLike | dict):
        return

    def results(model: Pipeline) -> list[Tensor]:
        fields = ["descriptors", *["scores"] * model.gives_scores]
        with torch.no_grad():
            batch = model.eval()(two_scans(model.device), fields)
        if learning:
            torch.stack(list(model.train().objective(two_scans(model.device)).values())).sum().backward()
            if not all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None):
                raise ArithmeticError("its gradients are not finite")
        distances = nearest_rows(*batch["descriptors"].chunk(2)).distances[:, None]
        return [each.cpu() for each in (distances, *(batch[name] for name in fields))]

    with torch.random.fork_rng(devices=[]):
        for expected, found in zip(results(compose(source, "cpu")), results(compose(source, AUTO)), strict=True):
            # The median, since rounding may tip a frame that hangs in the balance.
            if not (found - expected).norm(dim=1).median() <= _TOLERANCE * expected.norm(dim=1).median() + 1e-4:
                raise ArithmeticError("its results differ from the CPU's")
    _agreed.add(key)
