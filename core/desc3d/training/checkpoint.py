"""The folder beside a model file in which its training keeps its state and its log."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from desc3d.compute import ProcessGroup
from desc3d.errors import InputError
from desc3d.pipelines import Pipeline
from desc3d.pipelines.modelfile import read_tensors, write_tensors
from desc3d.training.optimiser import Optimiser


@dataclass
class Run:
    """`identity` holds all that decides the result; a checkpoint resumes only the run that has the same."""

    folder: Path
    identity: dict[str, Any]
    processes: ProcessGroup
    step: int = 0
    best_loss: float = math.inf

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def best(self) -> Path:
        """The best model so far: an ordinary model file."""
        return self.folder / "best.safetensors"

    def verifier_samples(self, kind: str, first: int) -> Path:
        return self.folder / f"verifier-{kind}-{first}.safetensors"

    def discard_state(self) -> None:
        """Only the log stays."""
        for path in self.checkpoint, self.best, *self.folder.glob("verifier-*.safetensors"):
            path.unlink()

    def save(self, pipeline: Pipeline, optimiser: Optimiser) -> None:
        parts = {"model": pipeline.state_dict(), "optimiser": optimiser.state()}
        tensors = {f"{part}/{name}": value for part, state in parts.items() for name, value in state.items()}
        header = {"identity": self.identity, "step": self.step, "best_loss": self.best_loss}
        write_tensors(self.checkpoint, tensors, header, replace=True)

    def resume(self, pipeline: Pipeline, optimiser: Optimiser, discard_other: bool) -> None:
        if not self.checkpoint.exists():
            return
        try:
            tensors, header = read_tensors(self.checkpoint)
        except InputError as error:
            if discard_other:
                return
            raise InputError(f"{error} Start again with --force.") from error
        changed = [key for key, value in self.identity.items() if header.get("identity", {}).get(key) != value]
        if changed and discard_other:
            return
        if changed:
            raise InputError(
                f"{self.folder} holds an unfinished run with other {' and '.join(changed)}. Repeat its command"
                " to finish it, choose another name with --out, or discard it with --force."
            )

        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

        pipeline.load_state_dict(part("model/"))
        optimiser.restore(part("optimiser/"))
        self.step, self.best_loss = header["step"], header["best_loss"] if self.best.exists() else math.inf
