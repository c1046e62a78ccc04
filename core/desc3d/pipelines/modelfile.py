"""The model file: one `.safetensors` whose metadata holds its format version, resolved spec and provenance."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from desc3d import registry
from desc3d.errors import InputError
from desc3d.files import write_atomically
from desc3d.pipelines.plan import Plan, resolve
from desc3d.pipelines.spec import Spec, validated

FORMAT = 2
# One key, because safetensors orders several at random and equal models should be equal files.
_KEY = "desc3d"


@dataclass(frozen=True)
class Model:
    spec: Spec
    weights: dict[str, Tensor]
    provenance: dict[str, Any]
    file: Path


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, Any], replace: bool) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {_KEY: json.dumps({"format": FORMAT} | header)}
    write_atomically(path, safetensors.torch.save(dense, metadata), replace)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            if header["format"] > FORMAT:
                raise InputError(f"{path} has format {header['format']}, from a newer desc3d; upgrade to open it.")
            names = file.keys()
            # Cloned, since a mapped tensor would change, or crash, if the file did.
            return {name: file.get_tensor(name).clone() for name in names}, header
    except SafetensorError as error:
        with path.open("rb") as raw:
            began_well = raw.read(9)[8:] in (b"{", b"")
        cause = "is truncated or damaged" if began_well else "is not a desc3d model: it is no safetensors file"
        raise InputError(f"{path} {cause} ({error}).") from error
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not a desc3d model: it holds another program's tensors.") from error


def check_model_name(path: Path) -> None:
    if path.suffix != ".safetensors":
        raise InputError(f"{path}: the name of a model file must end in .safetensors.")


def write_model(path: Path, plan: Plan, weights: dict[str, Tensor], provenance: dict[str, Any], replace: bool) -> None:
    header = {
        "spec": plan.spec.model_dump(mode="json"),
        "provenance": provenance,
        "plugins": {part.name: part.entry.origin for part in plan.parts},
    }
    write_tensors(path, weights, header, replace)


def read_model(path: Path) -> Model:
    weights, header = read_tensors(path)
    if "spec" not in header:
        raise InputError(f"{path} is not a desc3d model: it holds no spec.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{path} is damaged: some of its weights are not finite.")
    installed = {entry.name for entry in registry.entries()}
    for name, origin in header.get("plugins", {}).items():
        if name not in installed:
            remedy = "register it with desc3d.registry.add" if origin == registry.SCRIPT else f"install {origin}"
            raise InputError(f"{path} needs the component '{name}'; {registry.failures().get(origin, remedy)}.")
    spec = validated(Spec, header["spec"], str(path))
    if header["format"] == 1:
        spec, weights = _from_format_1(spec, weights, path)
    return Model(spec, weights, header.get("provenance", {}), path)


def _from_format_1(spec: Spec, weights: dict[str, Tensor], path: Path) -> tuple[Spec, dict[str, Tensor]]:
    """Format 1 named no refiner or verifier, and kept a learned verifier's weights in the solver that brings it."""
    renamed = {
        re.sub(r"^solver\.", "verifier.", re.sub(r"^solver\.judge\.", "verifier.network.", name)): tensor
        for name, tensor in weights.items()
    }
    return resolve(spec, str(path), fill=False).spec, renamed
