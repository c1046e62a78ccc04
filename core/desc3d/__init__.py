"""Describe, match and align 3D scans.

Names are imported on first use, so that `desc --help` and `desc plugins` never load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from desc3d import registry
from desc3d.errors import InputError

if TYPE_CHECKING:
    from desc3d.alignment import Registration, register
    from desc3d.detection import Keypoints, detect
    from desc3d.evaluation import evaluate, evaluate_keypoints
    from desc3d.features import Features, describe, match
    from desc3d.files import read
    from desc3d.geometry import Cloud
    from desc3d.pipelines import Pipeline, compose
    from desc3d.training import train

_HOMES = {
    "Cloud": "geometry",
    "Features": "features",
    "Keypoints": "detection",
    "Pipeline": "pipelines",
    "Registration": "alignment",
    "compose": "pipelines",
    "describe": "features",
    "detect": "detection",
    "evaluate": "evaluation",
    "evaluate_keypoints": "evaluation",
    "match": "features",
    "read": "files",
    "register": "alignment",
    "train": "training",
}

__all__ = [
    "Cloud",
    "Features",
    "InputError",
    "Keypoints",
    "Pipeline",
    "Registration",
    "compose",
    "describe",
    "detect",
    "evaluate",
    "evaluate_keypoints",
    "match",
    "read",
    "register",
    "registry",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("desc3d.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'desc3d' has no attribute {name!r}")
    return getattr(import_module(f"desc3d.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
