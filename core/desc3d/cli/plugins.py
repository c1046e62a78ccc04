"""`desc plugins`."""

import json
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from desc3d import registry
from desc3d.cli.common import note, print_table


class _ShowByDefault(TyperGroup):
    """`desc plugins NAME` stands for `desc plugins show NAME`."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        return super().resolve_command(ctx, args if args[0] in self.commands else ["show", *args])


plugins = typer.Typer(cls=_ShowByDefault, rich_markup_mode=None, subcommand_metavar="[NAME | COMMAND ...]")


@plugins.callback(invoke_without_command=True)
def list_all(context: typer.Context) -> None:
    """List the installed components and presets, or show, write and check one."""
    if context.invoked_subcommand is None:
        rows = [(entry.kind, entry.name, entry.origin, entry.summary) for entry in registry.entries()]
        print_table([("kind", "name", "from", "summary"), *rows])
        _note_failures()


@plugins.command()
def show(name: Annotated[str, typer.Argument(help="A component or preset.")]) -> None:
    """Show what a component declares, and its parameters; or a preset's spec."""
    from desc3d.cli.reference import declarations, explanation, parameters

    entry = registry.find(name)
    loaded = entry.load()
    typer.echo(f"{entry.name}: {entry.kind} from {entry.origin}. {entry.summary}.\n")
    if entry.kind == "preset":
        typer.echo(loaded.read_text(encoding="utf-8"), nl=False)
        for key, value in entry.changes.items():
            typer.echo(f"# but with {key}: {value}")
        return
    typer.echo(explanation(loaded))
    for line in declarations(entry):
        typer.echo(line)
    if rows := parameters(loaded):
        typer.echo()
        print_table([("parameter", "default", "values", ""), *rows])


@plugins.command()
def new(
    name: Annotated[str, typer.Argument(help="The component's name in specs.")],
    kind: Annotated[str, typer.Option(help=f"One of: {', '.join(registry.KINDS)}.")],
    out: Annotated[Path | None, typer.Option(help="The folder to make. Default: desc3d-NAME.")] = None,
) -> None:
    """Write a package with one working component and its test."""
    from desc3d.cli.scaffold import write_package

    folder = write_package(name, kind, out)
    typer.echo(folder)
    note(f"Install it with: pip install --editable {folder.absolute()}\nThen check it with: desc plugins check {name}")


@plugins.command()
def check(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME...]", help="Default: all.")] = None,
) -> None:
    """Hold components to what they declare. Exits with 1 if a check fails."""
    from desc3d.testing import findings

    failed = not names and _note_failures()
    for entry in [registry.find(name) for name in names] if names else registry.entries():
        for pipeline, found in groupby(findings(entry.name), lambda finding: finding.pipeline):
            typer.echo(f"{entry.name} in {pipeline}" if pipeline else entry.name)
            for finding in found:
                typer.echo(f"  {finding.outcome:<8} {finding.check}{finding.detail and ': '}{finding.detail}")
                failed |= finding.outcome == "failed"
    raise typer.Exit(int(failed))


@plugins.command()
def schema() -> None:
    """Print the JSON Schema of specs, with the installed components, for an editor."""
    from desc3d.cli.reference import spec_schema

    typer.echo(json.dumps(spec_schema(), indent=1))


@plugins.command()
def reference(
    origin: Annotated[str, typer.Option("--from", help="The distribution to document.")] = "desc3d",
) -> None:
    """Print a distribution's components and presets as a Markdown page."""
    from desc3d.cli.reference import markdown

    typer.echo(markdown(origin), nl=False)


def _note_failures() -> bool:
    for origin, error in registry.failures().items():
        note(f"The plugin {origin} failed to load: {error}")
    return bool(registry.failures())
