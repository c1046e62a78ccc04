"""`desc import`."""

from pathlib import Path
from typing import Annotated

import typer

from desc3d.cli.common import ForceOption


def import_checkpoint(
    paths: Annotated[list[Path], typer.Argument(help="The checkpoint's files, or their folder.")],
    out: Annotated[Path | None, typer.Option(help="The model to write. Default: its preset's name.")] = None,
    precision: Annotated[str, typer.Option(help="bfloat16 is faster on CPUs that have it.")] = "float32",
    force: ForceOption = False,
) -> None:
    """Convert the checkpoint that a paper's authors released into a model file."""
    from desc3d.files import check_output
    from desc3d.pipelines import import_weights
    from desc3d.pipelines.modelfile import check_model_name

    pipeline = import_weights(paths, precision)
    out = out or Path(f"{pipeline.name}.safetensors")
    check_model_name(out)
    check_output(out, force, inputs=paths)
    pipeline.save(out, force)
    typer.echo(out)
