"""How torch's threads wait for each other during training, whose backward pass needs them."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

import torch

# The slower way is tried again once the faster has run this many times as long as that takes.
_PATIENCE = 20
_WARM_UP, _REMEMBERED = 2, 3


class WaitPolicy(ExitStack):
    """Spinning threads train half again as fast as sleeping ones, but up to 30 times slower beside a busy process.

    So steps are timed, and take whichever way is faster now. The results are the same.
    """

    def __init__(self) -> None:
        super().__init__()
        self.spinning = False
        self._times = {way: deque[float](maxlen=_REMEMBERED) for way in (False, True)}
        self._steps, self._untried = 0, 0.0
        self.enter_context(_parked())

    @contextmanager
    def step(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.record(time.perf_counter() - start)

    def record(self, seconds: float) -> None:
        """Choose the way for the next step, after one that took this long."""
        self._steps += 1
        if self._steps <= _WARM_UP:
            return
        self._times[self.spinning].append(seconds)
        self._untried += seconds
        typical = {way: median(times) for way, times in self._times.items() if times}
        way = min(typical, key=typical.__getitem__)
        if self._untried > _PATIENCE * max(typical.values()):
            way, self._untried = not way, 0.0
            self._times[way].clear()
        if way != self.spinning:
            self.spinning = way
            self.close() if way else self.enter_context(_parked())


@contextmanager
def _parked() -> Iterator[None]:
    """GNU OpenMP reads its wait policy only when it is loaded, but stops spinning whenever it has more threads than
    cores. So a second set of them is parked for the while.
    """
    started, done = threading.Event(), threading.Event()

    def park() -> None:
        try:
            torch.ones(2**20)  # large enough to start them
        finally:
            started.set()
        done.wait()

    parker = threading.Thread(target=park, daemon=True)
    parker.start()
    try:
        started.wait()
        yield
    finally:
        done.set()
        parker.join()
