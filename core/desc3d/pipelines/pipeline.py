"""The module that runs a plan's stages over a batch."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from desc3d.compute import has_bfloat16
from desc3d.interfaces import Batch, Detector, Loss, Representation, Solver, Stage
from desc3d.pipelines.plan import Part, Plan
from desc3d.pipelines.spec import Spec


class Pipeline(nn.Module):
    """Stages and losses, built from a plan with weights drawn from its seed.

    `ready` says whether it may describe: it has trained weights, or needs none. Set it yourself after
    training in a loop of your own. `provenance` records how the weights were trained, and `file` where they were read.
    """

    # Empty, and there to follow `.to(device)` when there are no parameters.
    _anchor: Tensor

    def __init__(self, plan: Plan, name: str | None = None) -> None:
        super().__init__()
        self.plan = plan
        self.name = name or plan.name
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(plan.spec.train.seed)
            self.stages = _build(plan.stages)
            self.losses = _build(plan.losses)
        self.detector: Detector = plan.detector.component(plan.detector.config)
        self.solver: Solver = plan.solver.component(plan.solver.config)
        self.file: Path | None = None
        self.provenance: dict[str, Any] = {}
        self.ready = not any(list(stage.parameters()) for stage in self.stages_for(["descriptors"]))
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def spec(self) -> Spec:
        return self.plan.spec

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    def fingerprint(self) -> str:
        """A digest of the stages' settings and of all weights."""
        # Defaults are left out, so that a parameter added by a later release does not change the digest.
        stages = [(part.name, part.config.model_dump_json(exclude_defaults=True)) for part in self.plan.stages]
        digest = hashlib.sha256(repr((stages, self.spec.voxel)).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()

    def components(self) -> Iterator[Stage]:
        """The stages, then the losses."""
        return (cast(Stage, module) for module in (*self.stages.values(), *self.losses.values()))

    def stages_for(self, fields: Iterable[str]) -> list[Stage]:
        """The stages that these fields depend on, in order. So a reconstruction never turns the code."""
        wanted = {self.plan.flow.latest if field == "descriptors" else field for field in fields}
        needed = []
        for stage in reversed([cast(Stage, module) for module in self.stages.values()]):
            if wanted & stage.wiring.writes.keys():
                wanted = (wanted - stage.wiring.writes.keys()) | set(stage.wiring.reads)
                needed.append(stage)
        return needed[::-1]

    def forward(self, batch: Batch, fields: Iterable[str] = ("descriptors",)) -> Batch:
        """Add the given fields to the batch. `descriptors` ends up flat, as (K, D)."""
        fields = set(fields)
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

    def objective(self, batch: Batch) -> dict[str, Tensor]:
        """Each weighted loss and each penalty, by name. Training minimises their sum."""
        losses = {name: cast(Loss, loss) for name, loss in self.losses.items()}
        self(batch, [field for loss in losses.values() for field in loss.reads])
        terms = {name.removesuffix("_0"): loss.config.weight * loss(batch) for name, loss in losses.items()}
        for name, stage in self.stages.items():
            if (penalty := cast(Stage, stage).penalty()) is not None:
                terms[f"{name}_penalty"] = penalty
        return terms

    def _target(self, batch: Batch) -> Tensor:
        if "summary" in batch:  # one code for a whole cloud, so the target is the cloud
            return batch.keypoints.view(len(batch.patches), -1, 3)
        representation = next(stage for stage in self.components() if isinstance(stage, Representation))
        size = batch["decoded"].shape[1]
        return batch.join([representation.target(patches, size) for patches in batch.patches])


def _build(parts: Iterable[Part]) -> nn.ModuleDict:
    """Keyed by name and occurrence, not by place, so that weights still fit when another stage is swapped."""
    modules = nn.ModuleDict()
    names: list[str] = []
    for part in parts:
        modules[f"{part.name.replace('.', '_')}_{names.count(part.name)}"] = part.component(part.config, part.wiring)
        names.append(part.name)
    return modules
