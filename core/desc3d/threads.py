"""Sharing work among the CPU's threads, which sleep while they wait."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# With more, they would queue for Python's lock.
_MAX_WORKERS = 4
_this_thread = threading.local()
# After `torch.set_num_threads`, MKL ignores OpenMP's limit. It is linked into torch, hidden from threadpoolctl.
_limit_mkl = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)


def thread_count() -> int:
    """Kernels use as many threads as torch does, so one setting governs both."""
    return getattr(_this_thread, "budget", 0) or torch.get_num_threads()


@contextmanager
def own_threads() -> Iterator[None]:
    """Keep torch's operations on the calling thread, and leave its other threads to `launch` and `parallel_map`.

    torch's threads spin while they wait for each other, which beside a busy process took up to 30 times as long. Ours
    sleep.
    """
    with _limited(thread_count(), 1):
        yield


@contextmanager
def _limited(budget: int, for_torch: int) -> Iterator[None]:
    """All of this holds for this thread alone, and is put back."""
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the limits
    with ExitStack() as undo:
        undo.callback(setattr, _this_thread, "budget", getattr(_this_thread, "budget", 0))
        _this_thread.budget = budget
        undo.enter_context(_openmp().limit(limits=for_torch))
        if _limit_mkl:
            undo.callback(_limit_mkl, _limit_mkl(for_torch))
        # A caller's autocast would reach only the work that its own thread happens to take.
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            undo.enter_context(torch.autocast(kind, enabled=False))
        yield


def parallel_map[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Do `work` on each item, on a few threads that split the caller's among them. It raises the first item's error.

    Whole items in parallel keep the cores busier than many short operations that are each split.
    """
    keep_freed_memory()
    threads = thread_count()
    workers = min(threads, len(items), _MAX_WORKERS)
    if workers <= 1:
        return [work(item) for item in items]
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def take(places: Iterator[int]) -> None:
        with _limited(threads // workers, threads // workers):
            for place in places:
                try:
                    results[place] = work(items[place])
                except Exception as error:
                    errors[place] = error
                    deque(places, 0)

    # Once a thread has led others of torch's, they hang in any process that it forks. Only ours never fork.
    here = threads < 2 * workers or hasattr(_this_thread, "is_ours")
    distribute(take, len(items), workers - here, workers - here, here)
    if errors:
        raise errors[min(errors)]
    return [results[place] for place in range(len(items))]


def distribute(take: Callable[[Iterator[int]], None], count: int, helpers: int, of: int, here: bool = True) -> None:
    """Call `take` on `helpers` threads from a pool `of` so many, with one iterator over `range(count)` for them all.

    With `here`, the caller takes part. It then never waits for a thread that has not begun, so calls may nest.
    """
    places = iter(range(count))
    others = [_pool(of).submit(copy_context().run, take, places) for _ in range(helpers)]
    try:
        take(places) if here else wait(others)
    finally:
        deque(places, 0)  # after an error, no more are begun
        wait(others := [other for other in others if not other.cancel()])
    for other in others:
        other.result()


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it keeps smaller ones for reuse in place of faulting them in anew."""
    np.empty(30 * 2**20, np.uint8)


def _pool(size: int) -> ThreadPoolExecutor:
    """The calling thread's own. Lasting threads keep oneDNN's caches, but also their heaps, so none is spare."""
    pools, key = vars(_this_thread), f"pool of {size} in {os.getpid()}"  # a fork inherits no threads
    if key not in pools:
        pools[key] = ThreadPoolExecutor(size, "desc3d", setattr, (_this_thread, "is_ours", True))
    return cast(ThreadPoolExecutor, pools[key])


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")
