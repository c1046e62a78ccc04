"""What a stage declares about rotation: that its result rotates with the patch, or stays the same."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from desc3d.errors import MismatchError
from desc3d.geometry import Patches, make_pose, random_rotation
from desc3d.harmonics import SO3Transform, grid_rotations, rotate_spectrum, row_weights
from desc3d.interfaces import Batch, Encoder, Layout, Orienter, Port, Representation
from desc3d.pipelines import build
from desc3d.pipelines.plan import resolve
from desc3d.pipelines.samples import landscape, patches_of
from desc3d.testing.assertions import NotCheckedError, require
from desc3d.testing.harness import Harness

# Grids and samples make rotating inexact. A result may move by this share of the distance between unrelated ones.
_MOST_DRIFT = 0.5
_MOST_DEGREES = 15
_ROTATION = random_rotation(np.random.default_rng(3))


def rotation(harness: Harness) -> None:
    """Frames and ports that rotate follow the scan. Patches seen in frames, and invariant codes, stay the same."""
    stage = harness.stage
    if isinstance(stage, Orienter):
        _frames(harness, stage)
    elif isinstance(stage, Representation):
        _signal(stage)
    else:
        _code(_without_frames(harness))


def _upright_and_rotated() -> tuple[Patches, Patches]:
    return patches_of(landscape(0)), patches_of(landscape(0).moved(make_pose(_ROTATION)))


def _both(harness: Harness, name: str) -> list[Tensor]:
    return [harness.results(Batch([patches], harness.pipeline.device))[name] for patches in _upright_and_rotated()]


def _frames(harness: Harness, stage: Orienter) -> None:
    before, after = (frames.double().numpy() for frames in _both(harness, "frames"))
    require(np.allclose(after @ after.transpose(0, 2, 1), np.eye(3), atol=1e-3), "its frames are not orthonormal")
    require(((np.linalg.det(after) > 0) == stage.right_handed).all(), "its frames contradict `right_handed`")
    cosines = np.median(np.sum(_ROTATION @ before * after, 1), axis=0)
    for axis in stage.axes:
        degrees = np.degrees(np.arccos(np.clip(cosines["xyz".index(axis)], -1, 1)))
        require(
            degrees < _MOST_DEGREES, f"its {axis} axis does not rotate with the patch: it is {degrees:.0f} degrees off"
        )


@torch.no_grad()
def _signal(stage: Representation) -> None:
    port, (upright, rotated) = stage.eval().gives(stage.config), _upright_and_rotated()
    if port.turns:
        _require_equivariant(port, stage(upright), stage(rotated))
    if stage.follows_frames(stage.config):
        frames = np.tile(np.eye(3, dtype=np.float32), (len(upright), 1, 1))
        before = stage(replace(upright, frames=frames))
        after = stage(replace(rotated, frames=_ROTATION.astype(np.float32) @ frames))
        if port.turns:  # a set's members may come in another order
            before, after = (_in_axes(port, signal, np.eye(3)) for signal in (before, after))
        _require_invariant(before, after, "it changes when scan and frames rotate together; see `follows_frames`")
    elif not port.turns:
        raise NotCheckedError("it declares that it depends on the pose")


def _without_frames(harness: Harness) -> Harness:
    """The stages up to the component, on patches that no orienter has rotated."""
    plan = harness.pipeline.plan
    if harness.place >= len(plan.stages) or "decoded" in harness.stage.wiring.writes:
        raise NotCheckedError("its kind declares nothing about rotation")
    stages = [part.use for part in plan.stages[: harness.place + 1] if part.kind != "orienter"]
    try:
        bare = resolve(plan.spec.model_copy(update={"stages": stages, "losses": {}}), plan.name, fill=False)
    except MismatchError as error:
        raise NotCheckedError("its input does not rotate") from error
    return Harness(build(bare, None), len(stages) - 1)


def _code(harness: Harness) -> None:
    name, port = next(iter(harness.stage.wiring.writes.items()))
    if port.turns:
        _require_equivariant(port, *_both(harness, name))
    elif isinstance(harness.stage, Encoder) and harness.stage.invariant and harness.stage.given.turns:
        before, after = _both(harness, name)
        _require_invariant(before, after, "it is declared `invariant`, but changes when the patch rotates")
    else:
        raise NotCheckedError("it declares neither that it rotates nor that it is invariant")


def _require_equivariant(port: Port, before: Tensor, after: Tensor) -> None:
    before, after = _in_axes(port, before, np.eye(3)), _in_axes(port, after, _ROTATION)
    _require_invariant(before, after, f"it declares {port}, but does not rotate with the patch")


def _require_invariant(before: Tensor, after: Tensor, otherwise: str) -> None:
    moved, apart = (float((before - other).flatten(1).norm(dim=1).mean()) for other in (after, before.roll(1, 0)))
    require(
        moved <= _MOST_DRIFT * apart, f"{otherwise} (by {moved / max(apart, 1e-12):.2f} of the gap between patches)"
    )


def _in_axes(port: Port, tensor: Tensor, axes: np.ndarray) -> Tensor:
    """(K, D) numbers that stay the same when a tensor that rotates, and the (3, 3) axes, are rotated together."""
    turn = torch.from_numpy(axes).float()
    if port.layout == Layout.SO3:
        spectrum = SO3Transform(port.bandwidth).analyse(tensor.flatten(0, 1))
        return rotate_spectrum(spectrum, turn.expand(len(tensor), 3, 3), port.bandwidth).flatten(1)
    if port.layout == Layout.VECTOR:
        return (tensor.view(len(tensor), -1, 3) @ turn).flatten(1)
    # The first and second moments of each channel over space.
    if port.layout == Layout.SET:
        positions, masses = tensor[:, None, :, :3], torch.ones(len(tensor), 1, port.shape[0])
    elif port.layout == Layout.SPHERE:
        positions = torch.from_numpy(grid_rotations(port.bandwidth)[:, :, 0, :, 2]).float().flatten(0, 1)
        masses = (tensor * torch.from_numpy(row_weights(port.bandwidth)).float()[:, None]).flatten(2)
    else:
        require(port.layout == Layout.VOLUME, f"{port.layout} cannot rotate")
        positions = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in port.shape[1:])).flip(1)
        masses = tensor.flatten(2)
    weighted = masses[..., None] * (positions @ turn)
    return torch.cat([weighted.sum(2).flatten(1), (weighted.mT @ (positions @ turn)).flatten(1)], 1)
