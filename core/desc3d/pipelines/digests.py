"""Keys for results that are kept between runs."""

import hashlib
import secrets
import sys
from pathlib import Path
from typing import Any

import numpy as np

from desc3d.interfaces import Detector
from desc3d.pipelines.pipeline import Pipeline


def digest(*parts: Any) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(hashlib.sha256(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()).digest())
    return hashed.hexdigest()[:32]


def code_digest(pipeline: Pipeline | None, detector: Detector) -> str:
    """Of the source of the core and of the pipeline's plugins, so that an edit never meets stale results."""
    components = [
        detector,
        *([] if pipeline is None else [*pipeline.components(), pipeline.solver, pipeline.refiner, pipeline.verifier]),
    ]
    sources: list[Any] = []
    for package in sorted({type(component).__module__.partition(".")[0] for component in components} | {"desc3d"}):
        file = getattr(sys.modules.get(package), "__file__", None)
        if file is None:  # a notebook has no source to compare
            return secrets.token_hex()
        files = sorted(Path(file).parent.rglob("*.py")) if Path(file).stem == "__init__" else [Path(file)]
        sources += [path.read_bytes() for path in files]
    return digest(*sources)
