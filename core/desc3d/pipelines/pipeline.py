"""The module that runs a plan's stages over a batch."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from desc3d.compute import has_bfloat16, kernel_device
from desc3d.deadline import has_deadline
from desc3d.errors import InputError
from desc3d.files import check_output
from desc3d.geometry import Cloud, Floats, Patches, Scan, has_attribute
from desc3d.interfaces import Batch, Detector, Loss, Refiner, Representation, Solver, Stage, Verifier
from desc3d.pipelines.memory import bytes_per_keypoint, capacity
from desc3d.pipelines.modelfile import check_model_name, write_model
from desc3d.pipelines.network import Network
from desc3d.pipelines.plan import Part, Plan, places_for
from desc3d.pipelines.spec import Spec
from desc3d.threads import keep_freed_memory, parallel_map, thread_count

# Outside training: the most keypoints in a batch, and the bytes and the share of memory that it would take in training.
# A GPU needs thousands of warps in one launch to be busy.
_CHUNK, _GPU_CHUNK = (256, 2**28, 1 / 8), (8192, 2**35, 1 / 2)
# A deadline is checked only between chunks.
_TIMED_CHUNK = 64
_GRAIN = 16
# For what threads share: torch's generator, and a pipeline's mode.
_lock = threading.RLock()


class Pipeline(nn.Module):
    """What `compose` returns: a `torch.nn.Module` of stages and losses, with the steps of registration.

    Attributes:
        stages: The stages in order, as a `ModuleDict`. Fresh weights are drawn from the spec's seed.
        losses: Likewise.
        spec: The resolved spec.
        ready: Whether it may describe: it has trained weights, or needs none. Set it after a loop of your own.
        provenance: How the weights were trained.
        file: Where they were read.
    """

    # Empty, and there to follow `.to(device)` when there are no parameters.
    _anchor: Tensor

    def __init__(self, plan: Plan, name: str | None = None) -> None:
        super().__init__()
        self.plan = plan
        self.name = name or plan.name
        with _lock, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(plan.spec.train.seed)
            self.stages = _build(plan.stages)
            self.losses = _build(plan.losses)
        self.detector: Detector = plan.detector.component(plan.detector.config)
        self.detector.host = self
        self.solver: Solver = plan.solver.component(plan.solver.config)
        self.refiner: Refiner = plan.refiner.component(plan.refiner.config)
        self.verifier: Verifier = plan.verifier.component(plan.verifier.config)
        self._modes: list[bool] = []
        self.file: Path | None = None
        self.provenance: dict[str, Any] = {}
        self.ready = not any(stage.needs_training for stage in self.stages_for(["descriptors"]))
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def spec(self) -> Spec:
        return self.plan.spec

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def kernel_device(self) -> torch.device | None:
        """Where its kernels run, or None for the CPU's threads."""
        return kernel_device(self.device)

    @property
    def gives_scores(self) -> bool:
        return "scores" in self.plan.flow.ports

    def checked(self) -> "Pipeline":
        """Itself, if it is `ready`."""
        if not self.ready:
            raise InputError(
                f"{self.name} has no trained weights. Train it with `desc compose {self.name} --train"
                " --out model.safetensors`, then give that file as the pipeline."
            )
        return self

    def fingerprint(self) -> str:
        """A digest of the stages' settings and of all weights but the verifier's."""
        # Defaults are left out, so that a parameter added by a later release does not change the digest.
        stages = [(part.name, part.config.model_dump_json(exclude_defaults=True)) for part in self.plan.stages]
        return _digest((stages, self.spec.voxel), split_weights(self.state_dict())[0].values())

    def registration_fingerprint(self) -> str:
        """A digest of the steps that follow matching."""
        steps = self.spec.solver, self.spec.refiner, self.spec.verifier
        return _digest(steps, split_weights(self.state_dict())[1].values())

    def save(self, path: str | os.PathLike[str], replace: bool = False) -> None:
        """Write its spec and weights as a model file, which any `pipeline` argument takes.

        Args:
            path: A name that ends in `.safetensors`.
            replace: Whether an existing file may be replaced.

        Example:
            desc3d.compose("default+unrefined").save("mine.safetensors")
        """
        check_model_name(Path(path))
        check_output(Path(path), replace)
        if not self.ready:
            raise InputError(
                f"{self.name} has no trained weights. If you trained it yourself, set its `ready` to True."
            )
        write_model(Path(path), self.plan, self.state_dict(), self.provenance, replace)

    def network(self) -> Network:
        """A copy of the stages after the representation, in eval mode, for `torch.export` and ONNX.

        Returns:
            A module from a (K, ...) `signal` to (K, D) descriptors, and (K, 1) scores if the pipeline gives them. Its
            `inputs` name the fields of a batch that it takes: also (K, 3, 3) `frames`, if it rotates its code by them.

        Example:
            pipeline = desc3d.compose("default")
            network = pipeline.network()
            batch = pipeline(next(desc3d.batches(pipeline)), network.inputs)
            program = torch.export.export(network, tuple(batch[name][:8] for name in network.inputs))
        """
        stages = self.stages_for(["descriptors", "scores"])
        return Network(stages, str(self.plan.flow.latest), self.gives_scores).eval()

    def scan(self, cloud: Cloud, radius: float) -> Scan:
        """The cloud as its components see it, once it is known to have the attributes that they need."""
        for part in self.plan.parts:
            for name in part.component.attributes:
                if not has_attribute(cloud, name):
                    raise InputError(f"'{part.name}' needs {name}, and {cloud.name} has none.")
        return Scan(cloud, radius, self.spec.voxel)

    def components(self) -> Iterator[Stage]:
        """The stages, then the losses."""
        return (cast(Stage, module) for module in (*self.stages.values(), *self.losses.values()))

    def stages_for(self, fields: Iterable[str]) -> list[Stage]:
        """The stages that these fields depend on, in order. So a reconstruction never rotates the code."""
        stages = list(self.components())
        return [stages[place] for place in places_for(fields, self.plan.stages, self.plan.flow)]

    def forward(self, batch: Batch, fields: Iterable[str] = ("descriptors",)) -> Batch:
        """Add the given fields to the batch. `descriptors` ends up flat, as (K, D)."""
        fields = set(fields)
        if kernels := self.kernel_device:
            batch.patches = [replace(patches, device=kernels) for patches in batch.patches]
        mixed = self.spec.precision == "bfloat16" and has_bfloat16(self.device)
        for stage in self.stages_for(fields):
            if mixed and stage.takes_bfloat16:
                with torch.autocast(self.device.type, torch.bfloat16):
                    stage.run(batch)
            else:
                batch.update({name: batch[name].float() for name in stage.wiring.reads})
                stage.run(batch)
        batch.update({name: batch[name].float() for name in fields & batch.keys()})
        if "descriptors" in fields:
            batch["descriptors"] = batch[str(self.plan.flow.latest)].flatten(1).float()
        if "target" in fields:
            batch["target"] = self._target(batch)
        return batch

    def infer(self, scan: Scan, centres: Floats, fields: Iterable[str]) -> dict[str, Any]:
        """Arrays of `valid`, and of those per-keypoint fields that it has, at (K, 3) positions in the scan's units."""
        count, ports = len(centres), self.plan.flow.ports
        shapes = {name: port.shape for name, port in ports.items()} | {"descriptors": (self.plan.descriptor.size,)}
        arrays = {name: np.empty((count, *shapes[name]), np.float32) for name in fields if name in shapes}
        valid = np.empty(count, np.bool_)
        on_cpu = self.device.type == "cpu"
        most, room, part = _CHUNK if on_cpu else _GPU_CHUNK
        most = _TIMED_CHUNK if on_cpu and has_deadline() else most
        each = max(bytes_per_keypoint(self.plan), scan.grid.search_bytes)  # a scan that is not downsampled may be dense
        chunk = min(most, max(1, min(room, int(part * capacity(self.device))) // each))
        grain, workers = max(1, min(chunk // 16, _GRAIN)), thread_count() if on_cpu else 1

        @torch.no_grad()
        def fill(rows: slice) -> None:
            own = centres[rows]
            # oneDNN compiles its products anew for each size, so the last batch is padded to one of a few.
            padded = np.resize(own, (-(-len(own) // grain) * grain, 3))
            batch = self(Batch([Patches(scan, padded)], self.device), arrays)
            valid[rows] = batch.valid[: len(own)].cpu().numpy()
            for name, array in arrays.items():
                array[rows] = batch[name][: len(own)].cpu().numpy()

        with self._evaluating():
            ahead = grain if count and workers > 1 else 0
            if ahead:
                fill(slice(0, ahead))  # alone, since it makes the stages prepare the scan, with all threads
            share = min(chunk, max(-(-(count - ahead) // (workers * grain)), 1) * grain)  # so that none is idle
            parts = [slice(start, start + share) for start in range(ahead, count, share)]
            if workers > 1:
                parallel_map(fill, parts)
            else:
                keep_freed_memory()
                for rows in parts:
                    fill(rows)
        return {**arrays, "valid": valid}

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """In eval mode, until the last thread that uses it is done."""
        with _lock:
            self._modes.append(self._modes[0] if self._modes else self.training)
            self.eval()
        try:
            yield
        finally:
            with _lock:
                was_training = self._modes.pop()
                if was_training and not self._modes:
                    self.train()

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        """Each weighted loss and each penalty, by name. Training minimises their sum."""
        losses = {name: cast(Loss, loss) for name, loss in self.losses.items()}
        observed = [field for stage in self.components() if stage.keeps_statistics for field in stage.wiring.writes]
        self(batch, [*observed, *(field for loss in losses.values() for field in loss.reads)])
        terms = {name.removesuffix("_0"): loss.config.weight * loss(batch) for name, loss in losses.items()}
        for name, stage in self.stages.items():
            if (penalty := cast(Stage, stage).penalty()) is not None:
                terms[f"{name}_penalty"] = penalty
        return terms

    def _target(self, batch: Batch) -> Tensor:
        if "summary" in batch:  # one code for a whole cloud, so the target is the cloud, with a diagonal of 1
            points = batch.keypoints.view(len(batch.patches), -1, 3)
            low, high = points.aminmax(dim=1, keepdim=True)
            target: Tensor = (points - (low + high) / 2) / (high - low).norm(dim=2, keepdim=True)
            return target
        representation = next(stage for stage in self.components() if isinstance(stage, Representation))
        size = batch["decoded"].shape[1]
        return batch.join([representation.target(patches, size) for patches in batch.patches])


def split_weights(weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """A state dict's tensors of the stages and losses, and those of the verifier."""
    verifier = {name: tensor for name, tensor in weights.items() if name.startswith("verifier.")}
    return {name: tensor for name, tensor in weights.items() if name not in verifier}, verifier


def _digest(settings: object, tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for tensor in tensors:
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _build(parts: Iterable[Part]) -> nn.ModuleDict:
    """Keyed by name and occurrence, not by place, so that weights still fit when another stage is swapped."""
    modules = nn.ModuleDict()
    names: list[str] = []
    for part in parts:
        modules[f"{part.name.replace('.', '_')}_{names.count(part.name)}"] = part.component(part.config, part.wiring)
        names.append(part.name)
    return modules
