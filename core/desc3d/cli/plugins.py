"""`desc plugins`."""

import inspect
import json
from typing import Annotated

import typer

from desc3d import registry
from desc3d.cli.common import note, print_table


def plugins(
    name: Annotated[str | None, typer.Argument(help="A component or preset to show in full.")] = None,
) -> None:
    """List the installed components and presets, or show one with its parameters."""
    if name is None:
        rows = [(entry.kind, entry.name, entry.origin, entry.summary) for entry in registry.entries()]
        print_table([("kind", "name", "from", "summary"), *rows])
        for origin, error in registry.failures().items():
            note(f"The plugin {origin} failed to load: {error}")
        return
    entry = registry.find(name)
    typer.echo(f"{entry.name}: {entry.kind} from {entry.origin}. {entry.summary}.\n")
    loaded = entry.load()
    if entry.kind == "preset":
        typer.echo(loaded.read_text(encoding="utf-8"), nl=False)
        for key, value in entry.changes.items():
            typer.echo(f"# but with {key}: {value}")
        return
    typer.echo(inspect.getdoc(loaded))
    if loaded.brings:
        typer.echo(f"Brings: {', '.join(loaded.brings)}")
    parameters = [
        (
            key,
            "required"
            if field.is_required()
            else json.dumps(field.get_default(call_default_factory=True), default=str),
            field.description or "",
        )
        for key, field in loaded.Config.model_fields.items()
    ]
    if parameters:
        typer.echo()
        print_table([("parameter", "default", ""), *parameters])
