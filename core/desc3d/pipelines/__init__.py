"""Specs, and the pipelines built from them."""

from desc3d.pipelines.composing import Device, Source, build, compose, composed, ready
from desc3d.pipelines.importing import import_weights
from desc3d.pipelines.pipeline import Pipeline
from desc3d.pipelines.spec import Spec

__all__ = [
    "Device",
    "Pipeline",
    "Source",
    "Spec",
    "build",
    "compose",
    "composed",
    "import_weights",
    "ready",
]
