"""A pipeline with the weights of another program's checkpoint."""

from collections.abc import Iterable
from pathlib import Path

from desc3d import registry
from desc3d.errors import InputError
from desc3d.pipelines.composing import compose
from desc3d.pipelines.pipeline import Pipeline


def import_weights(paths: Iterable[Path], precision: str = "float32") -> Pipeline:
    """`paths` are the checkpoint's files, or folders that hold them."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        files += sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    entries = registry.entries("importer")
    entry = next((entry for entry, kind in registry.loadable("importer") if kind.recognises(files)), None)
    if entry is None:
        raise InputError(f"This is no known checkpoint. Known are: {'; '.join(entry.summary for entry in entries)}.")
    importer = entry.load()()
    pipeline = compose(compose(importer.pipeline).spec.model_dump() | {"precision": precision})
    pipeline.name = importer.pipeline
    try:
        pipeline.stages.load_state_dict(importer.weights(files))
    except RuntimeError as error:
        raise InputError(f"The checkpoint does not fit {pipeline.name}: {' '.join(str(error).split())}") from error
    pipeline.ready, pipeline.provenance = True, {"data": [f"imported: {entry.summary}"]}
    return pipeline.eval()
