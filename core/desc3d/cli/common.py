"""Options and output that commands share."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import desc3d
from desc3d.errors import InputError

if TYPE_CHECKING:
    from desc3d import Cloud

SPEC_HELP = "A preset, a shorthand like a+b+c, a YAML spec or a model file."

SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help=SPEC_HELP)]
PipelineOption = Annotated[str, typer.Option(help=SPEC_HELP)]
DetectorOption = Annotated[
    str | None, typer.Option(help="What picks the keypoints: a detector, such as iss, or a pipeline that gives scores.")
]
RadiusOption = Annotated[str | None, typer.Option(help="Support radius in the scans' unit, or 'auto'.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:1, ... Default: a GPU that works, else the CPU.")
]
SeedOption = Annotated[int, typer.Option(min=0, help="Seeds every random choice.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
COLUMNS_HELP = "What a table's columns are, in order, such as id,y,x,z. Use _ to leave one as it is."
ColumnsOption = Annotated[str | None, typer.Option(metavar="NAMES", help=COLUMNS_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def is_rank_0() -> bool:
    """Of the processes that `torchrun` starts, only the first speaks."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("RANK", "0") == "0"


def note(text: str) -> None:
    if is_rank_0():
        typer.echo(text, err=True)


@contextmanager
def notes_on_stderr() -> Iterator[None]:
    """Print what the library logs."""
    log, handler = logging.getLogger("desc3d"), logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def note_dropped(name: str, count: int) -> None:
    if count:
        note(f"{name}: dropped {count} points that are not finite.")


def read_scan(path: Path, columns: str | None = None) -> "Cloud":
    cloud = desc3d.read(path, columns)
    note_dropped(str(path), cloud.dropped)
    return cloud


def check_distinct(written: Iterable[Path]) -> None:
    # Some file systems ignore case.
    repeated = [path for path, count in Counter(str(path.resolve()).lower() for path in written).items() if count > 1]
    if repeated:
        raise InputError(f"Two of --out, --pose and --report would write the same file, {Path(repeated[0]).name}.")


def print_table(rows: Iterable[Sequence[str]], numbers: bool = False) -> None:
    """Plain aligned columns, never wrapped or cut. With `numbers`, all but the first align right."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *rest in table:
        cells = (cell.rjust(w) if numbers else cell.ljust(w) for cell, w in zip(rest, widths[1:], strict=True))
        typer.echo("  ".join([first.ljust(widths[0]), *cells]).rstrip())
