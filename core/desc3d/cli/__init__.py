"""The `desc` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import atexit
import gc
import io
import sys
import warnings
from contextlib import redirect_stdout
from typing import Annotated

import typer

import desc3d
from desc3d.cli.common import is_rank_0, note, notes_on_stderr
from desc3d.cli.compose import compose
from desc3d.cli.demo import demo
from desc3d.cli.evaluate import evaluate
from desc3d.cli.find import find
from desc3d.cli.importing import import_checkpoint
from desc3d.cli.maps import make_map
from desc3d.cli.plugins import plugins
from desc3d.cli.register import register
from desc3d.cli.scans import describe, draw, keypoints
from desc3d.errors import InputError, LossWarning

app = typer.Typer(
    help="Describe, match and align 3D scans."
    " Exit status: 0 done, 1 no trustworthy answer, 2 bad input or a failed write.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (register, find, describe, keypoints, draw, compose, evaluate, demo):
    app.command()(command)
app.command("map")(make_map)
app.command("import")(import_checkpoint)
app.add_typer(plugins, name="plugins")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(desc3d.__version__)
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _skip_last_collection() -> None:
    # torch's optimisers import Triton, whose bindings report every object that is left as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # torch and numba bring a million objects that never die. Searching them for garbage took a fifth of a short run.
    gc.set_threshold(300_000)
    atexit.register(_skip_last_collection)
    try:
        with (
            warnings.catch_warnings(action="always", category=LossWarning),
            notes_on_stderr(),
            redirect_stdout(sys.stdout if is_rank_0() else io.StringIO()),
        ):
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            app(prog_name="desc")
    except (InputError, OSError, MemoryError) as error:
        cause = "There is not enough memory." if isinstance(error, MemoryError) else error
        typer.echo(f"desc: {cause}", err=True)
        sys.exit(2)
