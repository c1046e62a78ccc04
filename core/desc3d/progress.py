"""Progress on stderr."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)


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
