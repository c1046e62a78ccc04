"""Launching a kernel on the CPU's threads or on a GPU."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from desc3d.compute.arrays import Resident, Scratch
from desc3d.deadline import check_deadline, has_deadline
from desc3d.threads import distribute, thread_count

# Items differ in cost, so a thread that is done early takes another part.
_PARTS_PER_THREAD = 4


def launch(
    body: Callable[..., None],
    count: int,
    *arguments: Any,
    grain: int = 128,
    device: torch.device | None = None,
    warp: bool = False,
) -> None:
    """Run `body(first, last, *arguments)` over `range(count)`, giving each thread `grain` items or more.

    That is safe under threads and forks, which numba's own `parallel=True` is not. With a `device`, the same body runs
    there, and what it writes must come from `empty` or `zeros`. There a thread takes each item or, with `warp`, the
    32 `lanes` of a warp share it.
    """
    check_deadline()
    if device is not None:
        from desc3d.compute.cuda import launch_on  # its libraries are an extra

        launch_on(device, body, count, arguments, warp)
        return

    arguments = tuple(each.arrays if isinstance(each, Resident) else each for each in arguments)
    threads = max(min(thread_count(), count // grain), 1)
    parts = 1 if threads == 1 and not has_deadline() else max(min(count // grain, _PARTS_PER_THREAD * threads), 1)

    def take(own: Iterator[int]) -> None:
        given = [np.empty(*each) if isinstance(each, Scratch) else each for each in arguments]
        for part in own:
            check_deadline()
            body(count * part // parts, count * (part + 1) // parts, *given)

    distribute(take, parts, threads - 1, thread_count() - 1)
