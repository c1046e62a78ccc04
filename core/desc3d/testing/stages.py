"""What every stage and loss must do. Each check takes a `Harness`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from desc3d.interfaces import Batch, Loss, Pooler, Representation
from desc3d.pipelines.samples import PER_SCAN, landscape, patches_of
from desc3d.testing.assertions import NotCheckedError, require, require_close, require_gradients
from desc3d.testing.harness import Harness
from desc3d.testing.hybrids import reopened

# Fields that carry no gradient of their own.
_CONSTANT = ("frames", "target")


def shapes(harness: Harness) -> None:
    """Finite float32 of the declared shapes, also for a keypoint with nothing around it."""
    if isinstance(harness.stage, Representation):
        require(
            harness.stage.learns or not list(harness.stage.parameters()), "it has parameters; declare that it `learns`"
        )
    cloud = landscape(0)
    lonely = patches_of(cloud, cloud.points[:PER_SCAN] + 50 * np.eye(PER_SCAN, 3))
    fed = harness.fed()
    for results in harness.results(), harness.results(Batch([lonely, lonely], fed.device, fed.apart)):
        for name, tensor in results.items():
            rows = 2 if _is_for_clouds(harness, name) else 2 * PER_SCAN
            declared = () if isinstance(harness.stage, Loss) else (rows, *harness.stage.wiring.writes[name].shape)
            require(tensor.shape == declared, f"{name} has shape {tuple(tensor.shape)}; declared is {declared}")
            require(tensor.dtype == torch.float32, f"{name} is {tensor.dtype}, not float32")
            require(tensor.isfinite().all(), f"{name} is not finite")


def gradients(harness: Harness) -> None:
    """Each parameter and input gets one, and it predicts a small step."""
    fed, stage, rng = harness.fed(), harness.stage, torch.Generator().manual_seed(0)
    # Noise parts equal values, at which a maximum has no one slope.
    inputs = {
        name: (fed[name] + 0.01 * fed[name].std() * torch.randn(fed[name].shape, generator=rng)).requires_grad_()
        for name in stage.wiring.reads
        if name not in _CONSTANT
    }
    leaves = [(name, leaf) for name, leaf in (*inputs.items(), *stage.named_parameters()) if leaf.requires_grad]
    if not leaves:
        raise NotCheckedError("it has no parameters, and no input that learns")
    fed.update(inputs)
    weights = {name: torch.randn(tensor.shape, generator=rng) for name, tensor in harness.run(fed).items()}

    def value() -> Tensor:
        return torch.stack([(tensor.double() * weights[name]).sum() for name, tensor in harness.run(fed).items()]).sum()

    stage.train()
    total = value()
    require(total.requires_grad, "its result has no gradient")
    total.backward()
    require_gradients(leaves)
    if stage.exact_gradient:
        stage.eval()
        _compare_with_a_step(value, [leaf for _, leaf in leaves])


def _compare_with_a_step(value: Any, leaves: list[Tensor]) -> None:
    slopes = torch.autograd.grad(value(), leaves, materialize_grads=True)
    steepness, size = (torch.cat([x.detach().flatten() for x in group]).norm() for group in (slopes, leaves))
    starts, ratios = [leaf.detach().clone() for leaf in leaves], []

    @torch.no_grad()
    def at(length: Tensor) -> Any:
        for leaf, start, slope in zip(leaves, starts, slopes, strict=True):
            leaf.copy_(start + length * slope / steepness)
        return value()

    # A long step crosses kinks and a short one drowns in rounding, so one of several must agree.
    for length in size * torch.tensor([1e-3, 1e-4, 1e-5]):
        ratios.append(float((at(length) - at(-length)) / (2 * length * steepness)))
    require(
        any(abs(r - 1) < 0.05 for r in ratios), f"a step changes it {ratios[0]:.2f} times as much as its gradient says"
    )


def batch_independence(harness: Harness) -> None:
    """Outside training, a result depends neither on the other keypoints and scans nor on their order."""
    if isinstance(harness.stage, Loss):
        raise NotCheckedError("a loss is over its batch")
    together, second = harness.results(), patches_of(landscape(1))
    for_clouds = any(_is_for_clouds(harness, name) for name in together)
    shuffled = np.random.default_rng(0).permutation(PER_SCAN)
    for rows in [shuffled] if for_clouds else [shuffled, shuffled[:1]]:
        alone = Batch([replace(second, centres=second.centres[rows], _found={})], harness.pipeline.device)
        for name, tensor in harness.results(alone).items():
            expected = together[name][1:] if for_clouds else together[name][PER_SCAN + rows]
            require_close(tensor, expected, f"{name} depends on the rest of the batch")


def point_order(harness: Harness) -> None:
    """Nor on the order of the cloud's points or, unless a pooler is `ordered`, of its members."""
    fed, rng, stage = harness.fed(), np.random.default_rng(0), harness.stage
    clouds = [patches.scan.cloud for patches in fed.patches]
    shuffled = [patches_of(own.subset(rng.permutation(len(own))), own.points[:PER_SCAN]) for own in clouds]
    _require_same(harness.results(Batch(shuffled, fed.device, fed.apart)), harness.results(), "the order of the points")
    if isinstance(stage, Pooler) and not stage.ordered:
        arguments = stage.arguments(fed)
        order = rng.permutation(arguments[0].shape[1])
        with torch.no_grad():
            reordered = stage(*(argument[:, order] for argument in arguments))
            require_close(reordered, stage(*arguments), "it depends on the order of its members; declare it `ordered`")


def device(harness: Harness) -> None:
    """On a GPU, the CPU's results. Without one, torch's `meta` device shows any tensor that is left on the CPU."""
    expected, fed = harness.results(), harness.fed()
    other = torch.device("cuda" if torch.cuda.is_available() else "meta")
    kernels = harness.pipeline.to(other).kernel_device
    moved = Batch([replace(patches, device=kernels) for patches in fed.patches], other, fed.apart)
    moved.update({name: tensor.to(other) for name, tensor in fed.items()})
    try:
        with torch.no_grad(), _OneDevice():
            results = harness.run(moved)
    except RuntimeError as error:
        # Complaints about devices would be a GPU's too. The others come from wanting values that are not there.
        if other.type == "meta" and (isinstance(error, NotImplementedError) or "device" not in str(error)):
            raise NotCheckedError("it reads tensors' values, so this needs a GPU") from error
        raise
    for name, tensor in results.items():
        require(tensor.device.type == other.type, f"{name} is on {tensor.device}, not on {other}")
    if other.type != "meta":
        _require_same(results, expected, "the device", tolerance=0.02)


class _OneDevice(TorchFunctionMode):
    """The `meta` device lets products and convolutions take CPU tensors, which a GPU refuses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        devices = {x.device.type for x in args if isinstance(x, Tensor) and x.dim() and x.is_floating_point()}
        require(len(devices) < 2 or name in ("to", "copy_", "type_as", "new_tensor"), f"{name} is given a CPU tensor")
        return func(*args, **(kwargs or {}))


def bfloat16(harness: Harness) -> None:
    """Nearly the same results under autocast."""
    if not harness.stage.takes_bfloat16:
        raise NotCheckedError("it does not declare `takes_bfloat16`")
    fed = harness.fed()
    with torch.no_grad():
        expected = harness.run(fed)
        with torch.autocast("cpu", torch.bfloat16):
            _require_same(harness.run(fed), expected, "the precision", tolerance=0.05)


def saving(harness: Harness) -> None:
    """Its parameters, statistics and config come back from a model file."""
    fed, rng = harness.fed(), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in harness.stage.parameters():
            parameter.add_(0.01 * torch.randn(parameter.shape, generator=rng))
        harness.stage.train()
        harness.run(fed)
    loaded = Harness(reopened(harness.pipeline), harness.place)
    require(loaded.stage.config == harness.stage.config, "its config does not survive being written as JSON")
    _require_same(loaded.results(), harness.results(), "being saved and loaded", tolerance=1e-6)


def _is_for_clouds(harness: Harness, name: str) -> bool:
    return "summary" in (name, *harness.stage.wiring.reads)


def _require_same(found: dict[str, Tensor], expected: dict[str, Tensor], cause: str, tolerance: float = 1e-3) -> None:
    for name, tensor in found.items():
        require_close(tensor, expected[name], f"{name} changes with {cause}", tolerance)
