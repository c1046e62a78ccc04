"""Progress on stderr."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

from desc3d.threads import parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")


def progress_bar(show: bool) -> Progress:
    """A bar whose `console` also prints notes. Names from users' files are never read as markup."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, quiet=not show, markup=False, highlight=False, soft_wrap=True),
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not show,
    )


def map_with_progress[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], bar: Progress, what: str
) -> list[Result]:
    """The results of `parallel_map`, under a bar that is gone when they are done."""
    task = bar.add_task(what, total=len(items))
    if not bar.console.is_terminal:  # where no bar is drawn
        bar.console.print(f"{what.capitalize()}: {len(items)}")

    def counted(item: Item) -> Result:
        result = work(item)
        bar.advance(task)
        return result

    try:
        return parallel_map(counted, items)
    finally:
        bar.remove_task(task)
