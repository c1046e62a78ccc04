"""Choosing a device for a call that names none, so that a GPU is used only where it is faster and right."""

import inspect
import logging
import math
import os
from collections.abc import Callable, Sized
from functools import wraps
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from desc3d import registry
from desc3d.compute import AUTO
from desc3d.errors import InputError
from desc3d.geometry import nearest_rows
from desc3d.pipelines.arguments import KEYPOINTS
from desc3d.pipelines.composing import compose, composed
from desc3d.pipelines.memory import bytes_per_keypoint
from desc3d.pipelines.pipeline import Pipeline
from desc3d.pipelines.samples import two_scans

# Beside the results' own size. It allows for bfloat16.
_TOLERANCE = 0.1
# A call that moves fewer bytes than this through its stages is done on a CPU before CUDA has started.
_SMALL_CALL = 2**32

_log = logging.getLogger("desc3d")
_agreed: set[tuple[str, bool]] = set()
_failed = False


def on_best_device[**Given, Result](call: Callable[Given, Result]) -> Callable[Given, Result]:
    """With no `device`, a large enough `call` gets the GPU, if that gives the CPU's results on a sample.

    If it then fails there, a warning says so and the CPU takes over, except in training and under `torchrun`. A
    pipeline that is given as an object stays where its owner put it.
    """
    signature, is_training = inspect.signature(call), call.__name__ == "train"

    @wraps(call)
    def chosen(*arguments: Given.args, **options: Given.kwargs) -> Result:
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        given = bound.arguments
        if given["device"] not in (None, AUTO):
            return call(*arguments, **options)
        if not _failed and (gpu := _gpu()) and _should_use(gpu, given, is_training):
            given["device"] = gpu
            try:
                return call(*bound.args, **bound.kwargs)
            except (InputError, OSError):
                raise  # it would fail anywhere
            except Exception as error:
                # Training could take days on a CPU, and other processes would not start again with this one.
                if is_training or (torch.distributed.is_available() and torch.distributed.is_initialized()):
                    raise
                _give_up(error)
        given["device"] = None
        return call(*bound.args, **bound.kwargs)

    return chosen


def _gpu() -> str | None:
    return "cuda" if torch.cuda.is_available() else None


def _should_use(gpu: str, given: dict[str, Any], is_training: bool) -> bool:
    if "pipeline" not in given:  # matching, at about one byte's time for each distance
        counts = [len(side) if isinstance(side, Sized) else 0 for side in (given["source"], given["target"])]
        return math.prod(counts) >= _SMALL_CALL
    if not _is_named(given["pipeline"]):
        return False
    detectors = [entry.name for entry in registry.entries("detector")]
    named: tuple[Any, Any] = given["pipeline"], given.get("detector")
    sources = [each for each in named if _is_named(each) and each not in detectors]
    models = [composed(source) for source in sources]
    if sum(_keypoints(given, model) * bytes_per_keypoint(model.plan) for model in models) < _SMALL_CALL:
        return False
    try:
        for source in sources:
            _compare(source, gpu, is_training)
    except Exception as error:
        if is_training:
            raise InputError(
                f"The GPU cannot train this pipeline ({error}). To use the CPU, give --device cpu."
            ) from error
        _give_up(error)
    return not _failed


def _is_named(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | dict)


def _keypoints(given: dict[str, Any], model: Pipeline) -> float:
    """About how many a call describes. The calls that can show their progress work through many scans."""
    if "progress" in given:
        return math.inf
    count = None if model.gives_scores else given.get("keypoints")
    each = int(count) if isinstance(count, Integral) else len(count) if isinstance(count, Sized) else KEYPOINTS
    return 2 * each if "target" in given else each


def _give_up(error: Exception) -> None:
    global _failed
    _failed = True
    _log.warning("The GPU failed, so the CPU is used from here on: %r", error)


def _compare(source: Any, gpu: str, is_training: bool) -> None:
    if (key := (repr(source), is_training)) in _agreed:
        return

    def results(model: Pipeline) -> list[Tensor]:
        fields = ["descriptors", *["scores"] * model.gives_scores]
        with torch.no_grad():
            batch = model.eval()(two_scans(model.device), fields)
        if is_training:
            torch.stack(list(model.train().objective(two_scans(model.device)).values())).sum().backward()
            if not all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None):
                raise ArithmeticError("its gradients are not finite")
        distances = nearest_rows(*batch["descriptors"].chunk(2)).distances[:, None]
        return [each.cpu() for each in (distances, *(batch[name] for name in fields))]

    with torch.random.fork_rng(devices=[]):
        for expected, found in zip(results(compose(source, "cpu")), results(compose(source, gpu)), strict=True):
            # The median, since rounding may tip a frame that hangs in the balance.
            if not (found - expected).norm(dim=1).median() <= _TOLERANCE * expected.norm(dim=1).median() + 1e-4:
                raise ArithmeticError("its results differ from the CPU's")
    _agreed.add(key)
