"""Describe, match and align 3D scans.

Names are imported on first use, so that `desc --help` and `desc plugins` never load torch.
"""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from desc3d import registry
from desc3d.errors import InputError, LossWarning

if TYPE_CHECKING:
    from desc3d.evaluation import evaluate, evaluate_find, evaluate_keypoints, evaluate_map
    from desc3d.features import Features, describe, match
    from desc3d.features.detection import Keypoints, detect
    from desc3d.features.folders import describe_folder
    from desc3d.files import read, write
    from desc3d.geometry import Cloud
    from desc3d.pipelines import Pipeline, compose
    from desc3d.registration import Registration, register
    from desc3d.registration.deviation import deviations
    from desc3d.registration.instances import find
    from desc3d.registration.maps import Map
    from desc3d.registration.multiway import Assembly, register_many
    from desc3d.registration.pose_files import write_poses
    from desc3d.training import batches, train
    from desc3d.viz.drawing import draw
    from desc3d.viz.report import report

_HOMES = {
    "Assembly": "registration.multiway",
    "Cloud": "geometry",
    "Features": "features",
    "Keypoints": "features",
    "Pipeline": "pipelines",
    "Registration": "registration",
    "batches": "training",
    "compose": "pipelines",
    "describe": "features",
    "describe_folder": "features",
    "detect": "features",
    "deviations": "registration.deviation",
    "draw": "viz.drawing",
    "evaluate": "evaluation",
    "evaluate_find": "evaluation",
    "evaluate_keypoints": "evaluation",
    "evaluate_map": "evaluation",
    "find": "registration.instances",
    "Map": "registration.maps",
    "match": "features",
    "read": "files",
    "write": "files",
    "write_poses": "registration.pose_files",
    "register": "registration",
    "register_many": "registration.multiway",
    "report": "viz.report",
    "train": "training",
}

__all__ = [
    "Assembly",
    "Cloud",
    "Features",
    "InputError",
    "Keypoints",
    "LossWarning",
    "Map",
    "Pipeline",
    "Registration",
    "batches",
    "compose",
    "describe",
    "describe_folder",
    "detect",
    "deviations",
    "draw",
    "evaluate",
    "evaluate_find",
    "evaluate_keypoints",
    "evaluate_map",
    "find",
    "match",
    "read",
    "register",
    "register_many",
    "registry",
    "report",
    "train",
    "write",
    "write_poses",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return metadata.version("desc3d")
    if name == "testing":
        return import_module("desc3d.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'desc3d' has no attribute {name!r}")
    return getattr(import_module(f"desc3d.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
